#include "storage/rounding.h"

#include "storage/storage.h"

#include <math.h>

static void share_one_step(const ptq_problem *problem, const ptq_rounded *rounded)
{
    const size_t columns = problem->columns;
    ptq_grid_step step =
        ptq_grid_fit(&problem->grid, problem->weights, NULL, problem->rows * columns);

    for (size_t row = 0; row < problem->rows; row++) {
        /* Pairs start anew in each row. */
        if (problem->grid.pair_limit)
            step.scale = fmaxf(step.scale, rounded->steps[row].scale);
        if (problem->least_scales)
            step.scale = fmaxf(step.scale, problem->least_scales[row]);
    }
    for (size_t row = 0; row < problem->rows; row++)
        rounded->steps[row] = step;
}

static void share_steps_in_tiles(const ptq_problem *problem, const ptq_rounded *rounded)
{
    for (size_t first = 0; first < problem->rows; first += problem->tile_rows)
        for (size_t block = 0; block < rounded->blocks; block++) {
            const size_t rows = PTQ_MIN(problem->tile_rows, problem->rows - first);
            ptq_grid_step *steps = rounded->steps + first * rounded->blocks + block;

            for (size_t row = 1; row < rows; row++)
                steps->scale = fmaxf(steps->scale, steps[row * rounded->blocks].scale);
            for (size_t row = 1; row < rows; row++)
                steps[row * rounded->blocks] = *steps;
        }
}

ptq_status ptq_rounded_alloc(const ptq_problem *problem, ptq_arena *arena, ptq_rounded *rounded,
                             ptq_error *err)
{
    rounded->blocks = ptq_divide_up(problem->columns, problem->grid.block);
    PTQ_NEW(rounded->steps, arena, problem->rows * rounded->blocks, err);
    PTQ_NEW(rounded->codes, arena, problem->rows * problem->columns, err);
    return PTQ_OK;
}

static const float *importance_of(const ptq_problem *problem, size_t row)
{
    return problem->importance ? problem->importance + row / problem->group_rows * problem->columns
                               : NULL;
}

static void refine_joint_steps(const ptq_problem *problem, const ptq_rounded *rounded)
{
    const ptq_grid *grid = &problem->grid;

    for (size_t row = 0; row < problem->rows; row++)
        for (size_t first = 0; first < problem->columns; first += grid->joint->length)
            ptq_grid_refine_joint(grid, problem->weights + row * problem->columns + first,
                                  importance_of(problem, row) + first,
                                  rounded->steps + row * rounded->blocks + first / grid->block);
}

ptq_status ptq_fit_steps(const ptq_problem *problem, ptq_arena *arena, ptq_rounded *rounded,
                         ptq_error *err)
{
    const ptq_grid *grid = &problem->grid;
    const size_t columns = problem->columns;

    PTQ_TRY(ptq_rounded_alloc(problem, arena, rounded, err));
    for (size_t row = 0; row < problem->rows; row++) {
        const float least = problem->least_scales ? problem->least_scales[row] : 0;
        ptq_grid_step *steps = rounded->steps + row * rounded->blocks;

        PTQ_TRY(ptq_pool_poll(problem->pool, err));
        ptq_grid_fit_row(grid, problem->weights + row * columns, importance_of(problem, row),
                         columns, problem->kernels, steps);
        for (size_t block = 0; least > 0 && block < rounded->blocks; block++)
            steps[block].scale = ptq_grid_storable(grid, steps[block].scale, least);
    }
    ptq_grid_join(grid, rounded->steps, problem->rows * rounded->blocks);
    if (grid->searches_finely && grid->joint && grid->joint->length > grid->block)
        refine_joint_steps(problem, rounded);
    if (problem->one_scale)
        (problem->tile_rows ? share_steps_in_tiles : share_one_step)(problem, rounded);
    return PTQ_OK;
}

static bool passes_pair_limit(int8_t first, int8_t second)
{
    return (uint16_t)(first + second + PTQ_PAIR_LIMIT) > 2 * PTQ_PAIR_LIMIT;
}

/* Rounds the columns from `first` to `end` onto a uniform grid. */
static void round_uniform(const ptq_grid *grid, const float *steps, size_t first, size_t end,
                          int8_t *restrict codes)
{
    const float least = (float)grid->min, most = (float)grid->max;
    uint8_t passed = 0;

    for (size_t i = first; i < end; i++) {
        const float above = PTQ_MAX(steps[i], least);

        codes[i] = (int8_t)(int32_t)ptq_round_small(PTQ_MIN(above, most));
    }
    /* Few rows have such a pair, and looking for one vectorizes. */
    for (size_t pair = first / 2; grid->pair_limit && pair < end / 2; pair++)
        passed |= passes_pair_limit(codes[2 * pair], codes[2 * pair + 1]);
    for (size_t i = first | 1; passed && i < end; i += 2)
        if (passes_pair_limit(codes[i - 1], codes[i]))
            codes[i] = (int8_t)ptq_grid_round(grid, steps[i], codes[i - 1]);
}

/* How alike neighbouring pixels are taken to be. */
static const float correlation = 0.6F;

/* `steps` holds the exact codes, and `misses` gets what rounding them left over. */
static void diffuse_row(const ptq_problem *problem, float *steps, float *misses, int8_t *codes)
{
    const ptq_grid grid = problem->grid;
    const size_t channels = problem->columns / problem->taps, width = problem->kernel_width;
    const size_t left = channels, up = width * channels;

    for (size_t tap = 0; tap < problem->taps; tap++) {
        const size_t first = tap * channels, end = first + channels;

        for (size_t i = first; tap % width && i < end; i++)
            steps[i] += correlation * misses[i - left];
        for (size_t i = first; tap >= width && i < end; i++)
            steps[i] += correlation * misses[i - up];
        for (size_t i = first; tap % width && tap >= width && i < end; i++)
            steps[i] -= correlation * correlation * misses[i - up - left];

        for (size_t i = first; grid.levels && i < end; i++)
            codes[i] = (int8_t)ptq_grid_search(&grid, steps[i]);
        if (!grid.levels)
            round_uniform(&grid, steps, first, end, codes);
        for (size_t i = first; tap + 1 < problem->taps && i < end; i++)
            misses[i] = steps[i] - ptq_grid_level(&grid, codes[i]);
    }
}

ptq_status ptq_round_to_grid(const ptq_problem *problem, ptq_arena *arena, ptq_rounded *rounded,
                             ptq_error *err)
{
    const size_t columns = problem->columns, block = problem->grid.block;
    float *steps, *misses;

    PTQ_TRY(ptq_fit_steps(problem, arena, rounded, err));
    PTQ_NEW(steps, arena, columns, err);
    PTQ_NEW(misses, arena, columns, err);
    for (size_t row = 0; row < problem->rows; row++) {
        const float *weights = problem->weights + row * columns;
        const ptq_grid_step *step = rounded->steps + row * rounded->blocks;

        for (size_t first = 0; first < columns; first += block, step++) {
            const float per_scale = 1 / step->scale, zero = step->zero;
            const size_t end = PTQ_MIN(first + block, columns);

            for (size_t i = first; i < end; i++)
                steps[i] = weights[i] * per_scale + zero;
        }
        int8_t *codes = rounded->codes + row * columns;
        if (problem->grid.vectors)
            ptq_grid_round_vectors(&problem->grid, steps, importance_of(problem, row), columns,
                                   codes);
        else
            diffuse_row(problem, steps, misses, codes);
    }
    return PTQ_OK;
}

void ptq_decode_row(const ptq_problem *problem, const ptq_rounded *rounded, size_t row, float *out)
{
    const ptq_grid grid = problem->grid;
    const size_t columns = problem->columns;
    const ptq_grid_step *steps = rounded->steps + row * rounded->blocks;
    const int8_t *codes = rounded->codes + row * columns;

    for (size_t first = 0; first < columns; first += grid.block) {
        const ptq_grid_step step = steps[first / grid.block];
        const size_t end = PTQ_MIN(first + grid.block, columns);

        for (size_t i = first; i < end; i++)
            out[i] = (ptq_grid_level(&grid, codes[i]) - step.zero) * step.scale;
    }
}

void ptq_rounding_errors(const ptq_problem *problem, const ptq_rounded *rounded, size_t row,
                         float *errors)
{
    const float *weights = problem->weights + row * problem->columns;

    ptq_decode_row(problem, rounded, row, errors);
    for (size_t i = 0; i < problem->columns; i++)
        errors[i] = weights[i] - errors[i];
}

float ptq_row_dot(const float *a, const float *b, size_t count)
{
    enum { LANES = 16 }; /* partial sums, so that the loop vectorizes */
    float partial[LANES] = {0}, total = 0;
    size_t i = 0;

    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            partial[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        total += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++)
        total += partial[lane];
    return total;
}
