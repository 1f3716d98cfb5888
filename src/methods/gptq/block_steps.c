#include "methods/gptq/block_steps.h"

#include "methods/gptq/fit.h"

#include <math.h>
#include <string.h>

enum { SHORTEST_BLOCK = 16, USUAL_BLOCK = 32 };

bool ptq_can_choose_steps(const ptq_grid *grid, size_t columns)
{
    return grid->block < columns && grid->block <= PTQ_LONGEST_TRIED_BLOCK &&
           grid->block % SHORTEST_BLOCK == 0 && columns % grid->block == 0 && !grid->vectors &&
           !grid->pair_limit && !grid->is_e4m3;
}

/* Blocks of 16 go in pairs, so that they can share an order with blocks of 32. */
ptq_runs ptq_gptq_runs(const ptq_grid *grid, size_t columns)
{
    const size_t run = ptq_grid_run(grid);

    if (!ptq_can_choose_steps(grid, columns))
        return (ptq_runs){{run, run, run}};
    if (grid->block > USUAL_BLOCK || columns % USUAL_BLOCK)
        return (ptq_runs){{grid->block, 1, 1}};
    return (ptq_runs){{USUAL_BLOCK, SHORTEST_BLOCK, 1}};
}

bool ptq_can_share_hessian(const ptq_grid *a, const ptq_grid *b, size_t columns)
{
    const ptq_runs runs[] = {ptq_gptq_runs(a, columns), ptq_gptq_runs(b, columns)};

    return memcmp(runs, runs + 1, sizeof *runs) == 0;
}

static ptq_status find_factors(ptq_step_chooser *c, ptq_arena *arena, ptq_error *err)
{
    const ptq_problem *problem = c->problem;
    const size_t rows = problem->rows, blocks = problem->columns / problem->grid.block;
    ptq_affine *of_row;

    PTQ_NEW(c->factors, arena, blocks * rows, err);
    PTQ_NEW(of_row, arena, blocks, err);
    for (size_t row = 0; problem->grid.most_multiple && row < rows; row++) {
        ptq_grid_factors(&problem->grid, problem->weights + row * problem->columns,
                         problem->columns, of_row);
        for (size_t block = 0; block < blocks; block++)
            c->factors[block * rows + row] = of_row[block];
    }
    return PTQ_OK;
}

ptq_status ptq_step_chooser_create(const ptq_problem *problem, const ptq_hessian *hessian,
                                   bool thorough, ptq_arena *arena, ptq_step_chooser *c,
                                   ptq_error *err)
{
    const size_t rows = problem->rows, length = problem->grid.block;

    *c = (ptq_step_chooser){problem, hessian, .choices = {rows, .thorough = thorough}};
    PTQ_NEW(c->shares, arena, length * length, err);
    PTQ_NEW(c->pivots, arena, length, err);
    PTQ_NEW(c->mins, arena, rows, err);
    PTQ_NEW(c->maxes, arena, rows, err);
    PTQ_NEW(c->losses, arena, PTQ_MOST_STEP_CHOICES * rows, err);
    PTQ_NEW(c->choices.scales, arena, PTQ_MOST_STEP_CHOICES * rows, err);
    PTQ_NEW(c->choices.offsets, arena, PTQ_MOST_STEP_CHOICES * rows, err);
    c->choices.mins = c->mins;
    c->choices.maxes = c->maxes;
    return find_factors(c, arena, err);
}

static void find_extremes(const float *restrict targets, size_t length, size_t rows,
                          float *restrict mins, float *restrict maxes)
{
    for (size_t row = 0; row < rows; row++)
        mins[row] = maxes[row] = 0;
    for (size_t place = 0; place < length; place++, targets += rows)
        for (size_t row = 0; row < rows; row++) {
            mins[row] = PTQ_MIN(mins[row], targets[row]);
            maxes[row] = PTQ_MAX(maxes[row], targets[row]);
        }
}

void ptq_choose_steps(ptq_step_chooser *c, size_t first, const float *targets, float *scales,
                      float *zeros)
{
    const ptq_grid *grid = &c->problem->grid;
    const ptq_hessian *h = c->hessian;
    const size_t rows = c->problem->rows, length = grid->block;
    const float *lower = h->lower + first * h->stride + first;

    c->choices.factors = c->factors + h->column_at[first] / length * rows;
    for (size_t place = 0; place < length; place++) {
        const float root = lower[place * h->stride + place];

        c->pivots[place] = root * root / h->mean_energy;
        for (size_t later = place + 1; later < length; later++)
            c->shares[place * length + later] = lower[later * h->stride + place] / root;
    }
    find_extremes(targets, length, rows, c->mins, c->maxes);

    const size_t count = ptq_list_step_choices(grid, &c->choices);
    h->kernels->dense.try_steps(&(ptq_step_trials){
        length, rows, count, c->shares, c->pivots, targets, c->choices.scales, c->choices.offsets,
        (float)grid->min, (float)grid->max, grid->levels, c->losses});
    for (size_t row = 0; row < rows; row++) {
        size_t best = row;

        for (size_t trial = row + rows; trial < count * rows; trial += rows)
            best = c->losses[trial] < c->losses[best] ? trial : best;
        scales[row] = c->choices.scales[best];
        zeros[row] = -c->choices.offsets[best] / scales[row];
        zeros[row] = grid->joint ? zeros[row] : rintf(zeros[row]);
    }
}
