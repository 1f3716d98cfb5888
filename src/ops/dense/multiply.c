/* The loops around the float product kernels. Each sum adds its terms in the order of the depth,
 * however the work is cut, so a row's result does not depend on the other rows. */
#include "ops/dense/code_matrix.h"

#include <math.h>

enum {
    /* A block of rows meets every panel in turn, and should stay in the second-level cache. */
    MOST_ROWS = 240,
    ROW_UNIT = 24, /* whole tiles for most kernels */
};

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
    call->scratch_bytes =
        call->node->fusion.inputs ? ptq_code_multiply_bytes() : MOST_ROWS * sizeof(ptrdiff_t);
}

static bool are_evenly_spaced(const ptq_rows *rows)
{
    size_t span = rows->strides[PTQ_ROW_AXES - 1];

    for (int axis = PTQ_ROW_AXES - 1; axis >= 0; span *= rows->counts[axis--])
        if (rows->counts[axis] > 1 && rows->strides[axis] != span)
            return false;
    return true;
}

size_t ptq_rows_place_next(const ptq_rows *rows, ptq_row_cursor *at, size_t count,
                           ptrdiff_t *offsets)
{
    enum { LAST = PTQ_ROW_AXES - 1 };
    const size_t stride = rows->strides[LAST], before = at->placed;

    at->placed += count;
    if (before && are_evenly_spaced(rows))
        return before * stride;
    while (count) {
        const size_t run = PTQ_MIN(count, rows->counts[LAST] - at->index[LAST]);
        size_t offset = at->offset;

        for (size_t i = 0; i < run; i++, offset += stride)
            *offsets++ = (ptrdiff_t)offset;
        count -= run;
        at->offset = offset;
        at->index[LAST] += run;
        for (int axis = LAST; axis > 0 && at->index[axis] == rows->counts[axis]; axis--) {
            at->offset += rows->strides[axis - 1] - at->index[axis] * rows->strides[axis];
            at->index[axis] = 0;
            at->index[axis - 1]++;
        }
    }
    return 0;
}

/* Takes a block, which says where its sums go and how they are clamped, through the whole depth. */
static void sum_panel(const ptq_matrix *matrix, size_t index, const ptrdiff_t *steps, size_t part,
                      ptq_gemm_block *block)
{
    const ptq_panel *panel = &matrix->panels[index];
    const ptq_panel *next = index + 1 < matrix->panel_count ? panel + 1 : matrix->panels;
    const size_t step_bytes = (panel->columns == matrix->kernel->columns
                                   ? panel->columns
                                   : ptq_round_up(panel->columns, matrix->kernel->lanes)) *
                              PTQ_STEP_BYTES;
    const uint8_t *input = block->input;
    const float min = block->min, max = block->max;
    size_t done = 0;

    block->input += panel->input_offset;
    block->start_stride = 0;
    block->columns = panel->columns;
    block->start = matrix->bias + panel->first_column;
    do {
        block->step_count = PTQ_MIN(part, matrix->step_count - done);
        block->steps = steps + done;
        block->weights = panel->weights + done * step_bytes;

        done += block->step_count;
        const bool last = done == matrix->step_count;
        block->upcoming = last ? next->weights : panel->weights + done * step_bytes;
        block->min = last ? min : -INFINITY;
        block->max = last ? max : INFINITY;
        matrix->kernel->run(block);
        block->start = block->sums;
        block->start_stride = block->sums_stride;
    } while (done < matrix->step_count);
    block->input = input;
}

void ptq_multiply(const ptq_matrix *matrix, const ptq_finish *finish, const ptq_rows *rows,
                  const void *input, void *out, void *scratch)
{
    const size_t total = rows->counts[0] * rows->counts[1] * rows->counts[2] * rows->counts[3];
    const size_t part = ptq_even_part(total, MOST_ROWS, ROW_UNIT);
    ptq_row_cursor at = {0};
    ptq_gemm_block block = {
        .rows = scratch,
        .in_fours = rows->in_fours,
        .sums_stride = matrix->columns,
        .min = finish ? finish->min : -INFINITY,
        .max = finish ? finish->max : INFINITY,
    };

    if (matrix->codes) {
        ptq_code_multiply(matrix->codes, finish, rows, input, out, scratch);
        return;
    }
    const size_t depth_part = ptq_even_part(matrix->step_count, matrix->kernel->steps, 4);
    for (size_t first = 0; first < total; first += part) {
        block.row_count = PTQ_MIN(part, total - first);
        block.input =
            (const uint8_t *)input + ptq_rows_place_next(rows, &at, block.row_count, scratch);
        for (size_t i = 0; i < matrix->panel_count; i++) {
            block.sums = (float *)out + first * matrix->columns + matrix->panels[i].first_column;
            sum_panel(matrix, i, rows->steps, depth_part, &block);
        }
        ptq_hand_over(rows->follower, (first + block.row_count) * matrix->columns);
    }
}
