/* The loops around the product kernels. Each sum adds its terms in the order of the depth, however
 * the work is cut, so a row's result does not depend on the other rows. */
#include "ops/dense/matrix.h"

#include <math.h>

enum {
    /* A block of rows meets every panel in turn, and should stay in the second-level cache. */
    MOST_ROWS = 240,
    ROW_UNIT = 24, /* whole tiles for most kernels */
    MOST_STEPS = 512,
};

typedef struct workspace {
    ptrdiff_t rows[MOST_ROWS], steps[MOST_STEPS];
    int32_t sums[]; /* a panel's, before they are requantized */
} workspace;

void ptq_depth_place_run(const ptq_depth *depth, size_t run, size_t start, ptrdiff_t *steps)
{
    const size_t count = ptq_run_steps(depth);

    for (size_t i = 0; i < count; i++)
        steps[run * count + i] =
            (ptrdiff_t)(start + i * PTQ_STEP_BYTES) - (ptrdiff_t)ptq_run_lead(depth, run);
}

ptq_status ptq_rows_plain(const ptq_depth *depth, size_t count, size_t stride, ptq_arena *arena,
                          ptq_rows *rows, ptq_error *err)
{
    ptrdiff_t *steps;

    PTQ_NEW(steps, arena, ptq_run_steps(depth), err);
    ptq_depth_place_run(depth, 0, 0, steps);
    *rows = (ptq_rows){
        .counts = {1, 1, 1, count}, .strides = {0, 0, 0, stride}, .steps = steps, .in_fours = true};
    return PTQ_OK;
}

void ptq_multiply_reserve(ptq_call *call)
{
    const size_t sums = MOST_ROWS * call->kernels->dense.gemm_u8s8.columns;

    call->scratch_bytes = ptq_round_up(sizeof(workspace) + sums * sizeof(int32_t), PTQ_ALIGNMENT);
}

static void place_rows(const ptq_rows *rows, size_t first, size_t count, ptrdiff_t *offsets)
{
    enum { LAST = PTQ_ROW_AXES - 1 };

    for (size_t done = 0; done < count;) {
        size_t index = first + done, offset = 0;
        const size_t end = PTQ_MIN(count, done + rows->counts[LAST] - index % rows->counts[LAST]);

        for (int axis = LAST; axis >= 0; index /= rows->counts[axis--])
            offset += index % rows->counts[axis] * rows->strides[axis];
        for (; done < end; offset += rows->strides[LAST])
            offsets[done++] = (ptrdiff_t)offset;
    }
}

/* Takes a block, which says where its sums go and how they are clamped, through the whole depth. */
static void sum_panel(const ptq_matrix *matrix, size_t index, const ptrdiff_t *steps,
                      ptq_gemm_block block, workspace *work)
{
    const ptq_panel *panel = &matrix->panels[index];
    const ptq_panel *next = &matrix->panels[(index + 1) % matrix->panel_count];
    const size_t step_bytes = ptq_panel_step_bytes(matrix->kernel, panel->columns);
    const size_t part =
        ptq_even_part(panel->step_count, PTQ_MIN(matrix->kernel->steps, MOST_STEPS), 4);
    const float min = block.min, max = block.max;
    size_t done = 0;

    block.input += panel->input_offset;
    block.columns = panel->columns;
    block.start = (const int32_t *)matrix->bias + panel->first_column;
    do {
        block.step_count = PTQ_MIN(part, panel->step_count - done);
        block.steps = panel->order ? work->steps : steps + done;
        for (size_t i = 0; panel->order && i < block.step_count; i++)
            work->steps[i] = steps[panel->order[done + i]];
        block.weights = panel->weights + done * step_bytes;

        done += block.step_count;
        const bool last = done == panel->step_count;
        block.upcoming = last ? next->weights : panel->weights + done * step_bytes;
        block.min = last ? min : -INFINITY;
        block.max = last ? max : INFINITY;
        matrix->kernel->run(&block);
        block.start = block.sums;
        block.start_stride = block.sums_stride;
    } while (done < panel->step_count);
}

void ptq_multiply(const ptq_matrix *matrix, const ptq_finish *finish, const ptq_rows *rows,
                  const void *input, void *out, void *scratch)
{
    const size_t total = rows->counts[0] * rows->counts[1] * rows->counts[2] * rows->counts[3];
    const size_t part = ptq_even_part(total, MOST_ROWS, ROW_UNIT);
    const bool requantizes = finish && finish->integer;
    const size_t out_size = finish ? finish->out_size : sizeof(int32_t);
    workspace *work = scratch;
    ptq_gemm_block block = {
        .input = input,
        .rows = work->rows,
        .in_fours = rows->in_fours,
        .sums_stride = requantizes ? matrix->kernel->columns : matrix->columns,
        .min = finish ? finish->min : -INFINITY,
        .max = finish ? finish->max : INFINITY,
    };

    for (size_t first = 0; first < total; first += part) {
        block.row_count = PTQ_MIN(part, total - first);
        place_rows(rows, first, block.row_count, work->rows);
        for (size_t i = 0; i < matrix->panel_count; i++) {
            const ptq_panel *panel = &matrix->panels[i];
            void *to = (uint8_t *)out + (first * matrix->columns + panel->first_column) * out_size;
            const ptq_sums sums = {work->sums, block.row_count, panel->first_column, panel->columns,
                                   block.sums_stride};

            block.sums = requantizes ? work->sums : to;
            sum_panel(matrix, i, rows->steps, block, work);
            if (requantizes)
                ptq_requantize(finish, sums, to, matrix->columns);
        }
        ptq_hand_over(rows->follower, (first + block.row_count) * matrix->columns);
    }
}
