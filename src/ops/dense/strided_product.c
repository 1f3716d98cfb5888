#include "ops/dense/strided_product.h"

#include "ops/dense/matrix.h"
#include "tensor/strided.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A block of the left matrix meets every panel of the right, and both stay in the second-level
 * cache. */
enum { MOST_ROWS = 384, ROW_UNIT = 24, MOST_STEPS = 256, WIDEST_PANEL = 64 };

typedef struct workspace {
    float panel[MOST_STEPS * WIDEST_PANEL], zeros[WIDEST_PANEL];
    ptrdiff_t rows[MOST_ROWS], steps[MOST_STEPS];
    float left[]; /* a copy; of a transposed matrix, in groups of ROW_UNIT rows, each by step */
} workspace;

/* The CPU does not foresee reads that are a page apart. */
enum { FETCHED_AHEAD = 6 };
static inline void fetch(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i += PTQ_ALIGNMENT / sizeof *values)
        __builtin_prefetch(values + i);
}

/* Lines that lie a power of two apart would evict each other from the cache, so they are copied. */
static bool copies_left(ptq_operand left)
{
    enum { PAGE_FLOATS = 1024 };

    return left.transposed || left.stride % PAGE_FLOATS == 0;
}

static void place_left(ptq_operand left, size_t row, size_t step, workspace *w,
                       ptq_gemm_block *block)
{
    const size_t rows = block->row_count, steps = block->step_count;
    const bool copies = copies_left(left);

    for (size_t r = 0; copies && !left.transposed && r < rows; r++) {
        const float *from = left.data + (row + r) * left.stride + step;

        if (r + 1 < rows)
            fetch(from + left.stride, steps);
        memcpy(w->left + r * steps, from, steps * sizeof *from);
    }
    for (size_t s = 0; left.transposed && s < steps; s++) {
        const float *from = left.data + (step + s) * left.stride + row;
        float *to = w->left + s * ROW_UNIT;
        size_t r = 0;

        if (s + FETCHED_AHEAD < steps)
            fetch(from + FETCHED_AHEAD * left.stride, rows);
        for (; r + ROW_UNIT <= rows; r += ROW_UNIT)
            memcpy(to + r * steps, from + r, ROW_UNIT * sizeof *to);
        if (r < rows)
            ptq_copy_run(to + r * steps, from + r, (rows - r) * sizeof *to);
    }
    for (size_t r = 0; r < rows; r++)
        w->rows[r] =
            (ptrdiff_t)(sizeof(float) * (left.transposed ? (r - r % ROW_UNIT) * steps + r % ROW_UNIT
                                                         : r * (copies ? steps : left.stride)));
    for (size_t s = 0; s < steps; s++)
        w->steps[s] = (ptrdiff_t)(sizeof(float) * s * (left.transposed ? ROW_UNIT : 1));
    block->input = (const uint8_t *)(copies ? w->left : left.data + row * left.stride + step);
    block->in_fours = !left.transposed;
}

static void pack_right(const ptq_strided_product *p, size_t step, size_t column, size_t width,
                       const ptq_gemm_block *block, float *panel)
{
    const ptq_operand right = p->right;
    const size_t steps = block->step_count, columns = block->columns;

    if (columns < width)
        memset(panel, 0, steps * width * sizeof *panel);
    if (right.transposed)
        ptq_copy_strided(panel, &(ptq_strides){{(int64_t)width, 1}},
                         right.data + column * right.stride + step,
                         &(ptq_strides){{1, (int64_t)right.stride}},
                         &(ptq_shape){2, {(int64_t)steps, (int64_t)columns}}, sizeof *panel);
    for (size_t s = 0; !right.transposed && s < steps; s++) {
        const float *from = right.data + (step + s) * right.stride + column;

        if (s + FETCHED_AHEAD < steps)
            fetch(from + FETCHED_AHEAD * right.stride, columns);
        ptq_copy_run(panel + s * width, from, columns * sizeof *from);
    }
    for (size_t i = 0; p->accumulation == PTQ_SUBTRACT_FROM && i < steps * width; i++)
        panel[i] = -panel[i];
}

static void multiply_block(const ptq_gemm_kernel *kernel, const ptq_strided_product *p, size_t row,
                           size_t step, ptq_gemm_block block, workspace *w)
{
    const size_t rows = block.row_count, most = PTQ_MIN(kernel->columns, (size_t)WIDEST_PANEL);
    const size_t end = p->lower_only ? PTQ_MIN(p->columns, row + rows) : p->columns;
    const bool starts = !step && p->accumulation == PTQ_OVERWRITE;

    place_left(p->left, row, step, w, &block);
    for (size_t column = 0; column < end; column += most) {
        const size_t skipped = p->lower_only && column > row ? column - row : 0;

        block.columns = PTQ_MIN(most, end - column);
        block.rows = w->rows + skipped;
        block.row_count = rows - skipped;
        block.sums = p->out + (row + skipped) * p->out_stride + column;
        block.start = starts ? w->zeros : block.sums;
        block.start_stride = starts ? 0 : p->out_stride;
        pack_right(p, step, column, ptq_round_up(block.columns, kernel->lanes), &block, w->panel);
        kernel->run(&block);
    }
}

ptq_status ptq_multiply_strided(const ptq_kernels *kernels, ptq_strided_product p, ptq_error *err)
{
    const size_t rows = ptq_even_part(p.rows, MOST_ROWS, ROW_UNIT);
    const size_t steps = ptq_even_part(p.depth, MOST_STEPS, 4);
    const size_t bytes =
        sizeof(workspace) + (copies_left(p.left) ? rows * steps * sizeof(float) : 0);
    char *memory = malloc(bytes + PTQ_ALIGNMENT); /* an arena would zero it */

    PTQ_TRY_MEMORY(memory, err);

    workspace *w = (workspace *)(memory + -(uintptr_t)memory % PTQ_ALIGNMENT);
    memset(w->zeros, 0, sizeof w->zeros);
    p.out_stride = p.out_stride ? p.out_stride : p.columns;
    for (size_t row = 0; !p.depth && p.accumulation == PTQ_OVERWRITE && row < p.rows; row++)
        memset(p.out + row * p.out_stride, 0, p.columns * sizeof(float));
    for (size_t row = 0; row < p.rows; row += rows)
        for (size_t step = 0; step < p.depth; step += steps)
            multiply_block(&kernels->dense.gemm_f32, &p, row, step,
                           (ptq_gemm_block){.steps = w->steps,
                                            .row_count = PTQ_MIN(rows, p.rows - row),
                                            .step_count = PTQ_MIN(steps, p.depth - step),
                                            .weights = w->panel,
                                            .upcoming = w->panel,
                                            .sums_stride = p.out_stride,
                                            .min = -INFINITY,
                                            .max = INFINITY},
                           w);
    free(memory);
    return PTQ_OK;
}
