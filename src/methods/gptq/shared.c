/* A group's slices as tasks for a team. Each member sums and factors the Hessian for itself. */
#include "methods/gptq/fit.h"

#include "storage/storage.h"

/* A smaller solve takes less time than passing its result on. */
static const double least_shared_products = 3e7;

typedef struct sharing {
    const ptq_group_fit *group;
    ptq_slices_solver *solve;
    ptq_arena *arena;
} sharing;

static ptq_status run_slices(void *context, size_t first, size_t end, ptq_error *err)
{
    const sharing *s = context;
    ptq_group_fit some = *s->group;

    some.slices.items += first;
    some.slices.count = end - first;
    return s->solve(&some, s->arena, err);
}

static ptq_task_results results_of(void *context, size_t index)
{
    const ptq_slice *s = &((const sharing *)context)->group->slices.items[index];
    const size_t rows = s->problem.rows;

    return (ptq_task_results){{{s->best.codes, rows * s->problem.columns},
                               {s->best.steps, rows * s->best.blocks * sizeof *s->best.steps},
                               {s->shifts, rows * sizeof *s->shifts}}};
}

static void add_floats(ptq_digest *key, const float *values, size_t count)
{
    ptq_digest_add(key, values, values ? count * sizeof *values : 0);
}

static void add_slice(ptq_digest *key, const ptq_slice *s)
{
    const ptq_problem *p = &s->problem;
    const ptq_grid *grid = &p->grid;
    const int64_t form[] = {grid->min,
                            grid->max,
                            (int64_t)grid->block,
                            grid->asymmetric,
                            grid->pair_limit,
                            grid->scale_type,
                            p->one_scale,
                            grid->joint ? grid->joint->ggml_type : 0};

    ptq_digest_add(key, form, sizeof form);
    add_floats(key, grid->levels, (size_t)(grid->max - grid->min) + 1);
    add_floats(key, &grid->matrix_scale, 1);
    add_floats(key, p->weights, p->rows * p->columns);
    add_floats(key, p->importance, p->columns);
    add_floats(key, p->least_scales, p->rows);
}

/* By content, since members may have come apart: one has resumed, or has another kind of CPU. */
static ptq_digest key_of(void *context)
{
    const ptq_group_fit *g = ((const sharing *)context)->group;
    const ptq_layer_inputs *inputs = g->task->inputs;
    const size_t rows = inputs->fitted + inputs->held, columns = g->hessian.size;
    const size_t settings[] = {inputs->fitted,   g->task->breadth,     inputs->is_fine,
                               inputs->low_rank, inputs->has_shortcut, inputs->has_bias};
    ptq_digest key = {0};

    ptq_digest_add(&key, settings, sizeof settings);
    add_floats(&key, g->inputs, rows * columns);
    add_floats(&key, g->means, columns);
    add_floats(&key, g->drift, rows * columns);
    add_floats(&key, inputs->targets, rows * g->task->fits->problem.rows);
    for (size_t i = 0; i < g->slices.count; i++)
        add_slice(&key, &g->slices.items[i]);
    return key;
}

ptq_status ptq_share_slices(const ptq_group_fit *g, ptq_slices_solver *solve, ptq_arena *arena,
                            ptq_error *err)
{
    const double columns = (double)g->hessian.size;
    const ptq_team_tasks tasks = {g->slices.count, run_slices, results_of, key_of,
                                  &(sharing){g, solve, arena}};
    double products = 0;

    for (size_t i = 0; i < g->slices.count; i++)
        products += (double)g->slices.items[i].problem.rows * columns * columns;

    /* A thorough search ends by rounding all of a layer's rows together. */
    const bool is_shared =
        products >= least_shared_products && g->task->breadth != PTQ_SEARCH_THOROUGH;
    return ptq_team_run(is_shared ? g->task->team : NULL, g->task->pool, &tasks, err);
}
