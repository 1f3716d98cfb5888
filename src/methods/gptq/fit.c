/* The search around GPTQ: a refit, several dampings and several scales, among which the held-out
 * rows choose. */
#include "methods/gptq/fit.h"

#include "base/blas.h"
#include "config/tuning.h"
#include "exec/tasks.h"

#include <math.h>
#include <string.h>

/* A row tries `count` scales, from `narrowest` to `widest` times that of nearest rounding. int4
 * needs wider ones, to leave room for making up errors. A short row is cheap to round many times,
 * and some scale will happen to suit its weights. */
typedef struct scale_span {
    size_t longest_row, count;
    float narrowest, widest;
} scale_span;

/* In columns. Sweeps and a second damping are cheap up to the latter. */
enum { SHORT_ROW = 64, NARROW_LAYER = 640 };
enum { THOROUGH_FACTOR = 4, MOST_WIDENINGS = 24 * THOROUGH_FACTOR };
static const scale_span int8_spans[] = {
    {SHORT_ROW, 24, 0.94F, 1.12F}, {NARROW_LAYER, 4, 0.9F, 1.02F}, {SIZE_MAX, 1, 0.9F, 1}};
static const scale_span int4_spans[] = {
    {SHORT_ROW, 24, 0.75F, 1.45F}, {NARROW_LAYER, 8, 0.95F, 1.45F}, {SIZE_MAX, 4, 1, 1.4F}};
static const scale_span block_spans[] = {{SIZE_MAX, 1, 1.06F, 1}};

/* Multiples of the usual damping to try. A brief search with one try takes a middle way. */
typedef struct dampings {
    size_t count;
    float multiples[5];
} dampings;
static const dampings thorough_dampings = {5, {1, 8, 0.2F, 3, 40}}, narrow_dampings = {2, {1, 8}},
                      usual_dampings = {1, {1}}, brief_dampings = {1, {5}};

static const dampings thorough_refit_dampings = {3, {1, 0.2F, 0.04F}};

static void adopt(ptq_slice *s, const ptq_rounded *solution)
{
    s->has_best = true;
    memcpy(s->best.codes, solution->codes, s->problem.rows * s->problem.columns);
    memcpy(s->best.steps, solution->steps,
           s->problem.rows * solution->blocks * sizeof *solution->steps);
}

/* Makes `candidate` the slice's best if it has the least error on the held rows so far. */
static ptq_status offer(const ptq_group_fit *g, ptq_slice *s, const ptq_rounded *candidate,
                        ptq_arena *scratch, ptq_error *err)
{
    const size_t rows = s->problem.rows, columns = s->problem.columns, held = g->task->inputs->held;
    float *misses, *errors;

    PTQ_NEW(errors, scratch, held * rows, err);
    PTQ_NEW(misses, scratch, rows * columns, err);
    for (size_t row = 0; row < rows; row++)
        ptq_rounding_errors(&s->problem, candidate, row, misses + row * columns);
    PTQ_TRY(ptq_multiply_rows(g, g->held_inputs, held, misses, rows, errors, err));
    cblas_saxpy((int)(held * rows), 1, s->held_drift, 1, errors, 1);

    const double error = ptq_dot(errors, errors, held * rows);
    if (candidate != &s->best) {
        if (!(error < s->error))
            return PTQ_OK;
        adopt(s, candidate);
    }
    s->error = error;
    for (size_t row = 0; row < rows; row++)
        s->shifts[row] =
            s->mean_drift[row] + (float)ptq_dot(misses + row * columns, g->means, columns);
    return PTQ_OK;
}

static ptq_search search_for(const ptq_problem *problem, const ptq_rounding_task *task,
                             float *widenings)
{
    const ptq_breadth breadth = task->breadth;
    const bool few_codes = problem->grid.max - problem->grid.min < 16;
    const bool in_blocks = problem->grid.block < problem->columns;
    const bool thorough = breadth == PTQ_SEARCH_THOROUGH;
    /* Weights in blocks gain only 0.1 dB from sweeps. */
    const bool sweeps = (few_codes || problem->columns <= NARROW_LAYER) &&
                        !(in_blocks && breadth == PTQ_SEARCH_BRIEF);
    const scale_span *s = in_blocks ? block_spans : (few_codes ? int4_spans : int8_spans);

    while (problem->columns > s->longest_row)
        s++;
    const bool chooses = ptq_can_choose_steps(&problem->grid, problem->columns);
    const size_t count = problem->one_scale || problem->grid.joint || chooses
                             ? 1
                             : s->count * (thorough ? THOROUGH_FACTOR : 1);
    for (size_t i = 0; i < count; i++)
        widenings[i] =
            count == 1 ? 1
                       : s->narrowest + (s->widest - s->narrowest) * (float)i / (float)(count - 1);
    const bool polishes = thorough || (chooses && task->inputs->is_fine);
    return (ptq_search){widenings, count, 2 * (sweeps + polishes), chooses, polishes};
}

static bool takes_first_try(const ptq_rounding_task *task)
{
    return task->breadth == PTQ_SEARCH_BRIEF &&
           task->inputs->fitted >= PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * task->fits->problem.columns;
}

/* What a column's error weighs in the choice of its step. Later columns make up for much of an
 * outlier's error, and its pivot is what they leave, so there both count alike. */
static float importance_of(const ptq_group_fit *g, size_t column)
{
    const ptq_hessian *h = &g->hessian;
    const float least_share = ptq_importance_floor + g->task->inputs->own_error_share;
    const float energy = h->energy[column] + least_share * h->mean_energy;
    const float root_of_pivot = h->lower[h->place_of[column] * (h->size + 1)];

    return g->task->inputs->has_outliers ? sqrtf(energy) * root_of_pivot : energy;
}

static ptq_status improve_slice(const void *context, size_t index, ptq_arena *scratch,
                                ptq_error *err)
{
    const ptq_group_fit *g = context;
    ptq_slice *s = &g->slices.items[index];
    ptq_problem problem = s->problem;
    float widenings[MOST_WIDENINGS], *importance;
    const ptq_search search = search_for(&problem, g->task, widenings);
    ptq_rounded candidate;
    double removed = 0;

    if (s->refitted)
        problem.weights = s->refitted;
    else if (s->correlation)
        PTQ_TRY(ptq_drift_refit(g, s, scratch, &problem.weights, &removed, err));
    if (!s->started) {
        if (g->task->inputs->has_shortcut && !(removed > ptq_least_refit_gain)) {
            s->correlation = NULL;
            memset(s->mean_drift, 0, problem.rows * sizeof(float));
            memset(s->held_drift, 0, g->task->inputs->held * problem.rows * sizeof(float));
            problem.weights = s->problem.weights;
        }
        if (s->has_best)
            PTQ_TRY(offer(g, s, &s->best, scratch, err));
        s->started = true;
    }
    PTQ_NEW(importance, scratch, problem.columns, err);
    for (size_t column = 0; column < problem.columns; column++)
        importance[column] = importance_of(g, column);
    problem.importance = importance;
    PTQ_TRY((search.chooses_steps ? ptq_rounded_alloc : ptq_fit_steps)(&problem, scratch,
                                                                       &candidate, err));
    if (problem.one_scale) /* the other slices have it too */
        memcpy(candidate.steps, s->best.steps,
               problem.rows * candidate.blocks * sizeof *candidate.steps);
    PTQ_TRY(ptq_gptq_solve(&problem, &g->hessian, &search, scratch, &candidate, err));
    if (s->has_best || !takes_first_try(g->task) || g->task->inputs->has_bias)
        return offer(g, s, &candidate, scratch, err);
    adopt(s, &candidate);
    return PTQ_OK;
}

static ptq_status refit_slice(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const ptq_group_fit *g = context;
    ptq_slice *s = &g->slices.items[index];
    const size_t count = s->problem.rows * s->problem.columns;
    const float *weights;
    double removed;

    PTQ_TRY(ptq_drift_refit(g, s, scratch, &weights, &removed, err));
    if (s->refitted && !(removed > s->removed))
        return PTQ_OK;
    if (g->task->breadth != PTQ_SEARCH_THOROUGH) /* with one try, that is no longer needed */
        s->refitted = s->correlation;
    else if (!s->refitted)
        PTQ_NEW(s->refitted, &s->arena, count, err);
    memcpy(s->refitted, weights, count * sizeof *weights);
    s->removed = removed;
    return PTQ_OK;
}

/* Float errors can leave a singular matrix indefinite, which more damping mends. */
static ptq_status factor_and_run(ptq_group_fit *g, float damping, ptq_tasks tasks, ptq_error *err)
{
    const float least = g->task->inputs->own_error_share;
    bool definite = false;

    for (int attempt = 0; !definite && attempt < 6; attempt++)
        PTQ_TRY(ptq_hessian_factor(&g->hessian, least + damping * powf(10, (float)attempt),
                                   g->task->pool, &definite, err));
    return definite ? ptq_run_tasks(g->task->pool, g->slices.count, tasks, err) : PTQ_OK;
}

static ptq_status adopt_nearest(ptq_slice *s, ptq_arena *scratch, ptq_error *err)
{
    ptq_rounded nearest;

    if (s->has_best)
        return PTQ_OK;
    PTQ_TRY(ptq_round_to_grid(&s->problem, scratch, &nearest, err));
    adopt(s, &nearest);
    return PTQ_OK;
}

static ptq_status start_slice(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const ptq_group_fit *g = context;

    if (!takes_first_try(g->task))
        PTQ_TRY(adopt_nearest(&g->slices.items[index], scratch, err));
    return ptq_drift_measure(g, &g->slices.items[index], scratch, err);
}

static ptq_status cut_slices(ptq_group_fit *g, const ptq_fit *fit, size_t group, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_problem *whole = &fit->problem;
    const size_t most = whole->group_rows > 256 ? 128 : 64, blocks = fit->rounded.blocks;

    for (size_t done = 0; done < whole->group_rows; done += most) {
        const size_t first = group * whole->group_rows + done;
        ptq_slice s = {.problem = *whole,
                       .best = {blocks, fit->rounded.steps + first * blocks,
                                fit->rounded.codes + first * whole->columns},
                       .first_row = first,
                       .shifts = fit->shifts + first,
                       .has_best = whole->one_scale,
                       .error = INFINITY};

        s.problem.pool = g->task->pool;
        s.problem.weights += first * whole->columns;
        s.problem.rows = s.problem.group_rows = PTQ_MIN(most, whole->group_rows - done);
        s.problem.least_scales = whole->least_scales ? whole->least_scales + first : NULL;
        s.problem.importance =
            whole->importance ? whole->importance + group * whole->columns : NULL;
        PTQ_PUSH(g->slices, arena, err, s);
    }
    return PTQ_OK;
}

static dampings dampings_for(const ptq_rounding_task *task)
{
    if (task->breadth == PTQ_SEARCH_THOROUGH)
        return thorough_dampings;
    if (task->fits->problem.columns <= NARROW_LAYER && !takes_first_try(task))
        return narrow_dampings;
    return task->breadth == PTQ_SEARCH_BRIEF ? brief_dampings : usual_dampings;
}

static ptq_status solve_group(ptq_group_fit *g, size_t group, ptq_arena *arena, ptq_error *err)
{
    const ptq_rounding_task *task = g->task;
    const ptq_layer_inputs *inputs = task->inputs;
    const size_t columns = task->fits->problem.columns;
    const size_t offset = group * (inputs->fitted + inputs->held) * columns;
    const dampings tries = dampings_for(task);
    const dampings refits =
        task->breadth == PTQ_SEARCH_THOROUGH ? thorough_refit_dampings : usual_dampings;
    float damping =
        ptq_least_damping + ptq_damping_per_input * (float)columns / (float)inputs->fitted;

    g->inputs = inputs->inputs + offset;
    g->held_inputs = g->inputs + inputs->fitted * columns;
    g->drift = inputs->drift ? inputs->drift + offset : NULL;
    PTQ_TRY(ptq_centre_inputs(inputs, inputs->inputs + offset, columns, task->pool, arena,
                              &g->means, err));
    g->hessian = (ptq_hessian){task->kernels, .size = columns};
    if (inputs->has_outliers) { /* its damping is large beside the errors of 8 bits */
        g->rounded = (ptq_rounded_columns){&task->kernels->blocks, .count = columns};
        PTQ_TRY(ptq_round_columns(&g->rounded, g->inputs, inputs->fitted, true, task->pool, arena,
                                  err));
        g->hessian.rounded = &g->rounded;
    }
    PTQ_TRY(ptq_hessian_build(&g->hessian, g->inputs, inputs->fitted,
                              ptq_gptq_runs(&task->fits->problem.grid, columns), task->pool, arena,
                              err));
    if (inputs->has_outliers)
        damping *= g->hessian.typical_energy / g->hessian.mean_energy;
    for (size_t i = 0; i < task->count; i++)
        PTQ_TRY(cut_slices(g, &task->fits[i], group, arena, err));
    PTQ_TRY(ptq_drift_find_cross(g, arena, err));
    PTQ_TRY(ptq_run_tasks(task->pool, g->slices.count, (ptq_tasks){start_slice, g}, err));
    for (size_t i = 0; inputs->has_outliers && g->slices.items->correlation && i < refits.count;
         i++)
        PTQ_TRY(factor_and_run(g, damping * ptq_refit_damping * refits.multiples[i],
                               (ptq_tasks){refit_slice, g}, err));
    for (size_t i = 0; i < tries.count; i++)
        PTQ_TRY(
            factor_and_run(g, damping * tries.multiples[i], (ptq_tasks){improve_slice, g}, err));
    for (size_t i = 0; i < g->slices.count; i++)
        PTQ_TRY(adopt_nearest(&g->slices.items[i], arena, err));
    return PTQ_OK;
}

static ptq_status fit_group(const void *context, size_t group, ptq_arena *scratch, ptq_error *err)
{
    ptq_group_fit g = {.task = context};
    const ptq_status status = solve_group(&g, group, scratch, err);

    for (size_t i = 0; i < g.slices.count; i++)
        ptq_arena_free(&g.slices.items[i].arena);
    return status;
}

/* Each slice makes its own first solution, unless they must all agree on one scale. */
static ptq_status make_room(ptq_fit *fit, ptq_arena *arena, ptq_error *err)
{
    const ptq_problem *problem = &fit->problem;

    PTQ_NEW(fit->shifts, arena, problem->rows, err);
    return (problem->one_scale ? ptq_round_to_grid : ptq_rounded_alloc)(problem, arena,
                                                                        &fit->rounded, err);
}

ptq_status ptq_round_gptq(const ptq_rounding_task *task, ptq_arena *arena, ptq_error *err)
{
    const size_t groups = task->fits->problem.rows / task->fits->problem.group_rows;
    ptq_rounding_task each = *task;

    each.pool = groups == 1 ? task->pool : NULL;
    ptq_blas_use_one_thread();
    for (size_t i = 0; i < task->count; i++)
        PTQ_TRY(make_room(&task->fits[i], arena, err));
    return ptq_run_tasks(groups == 1 ? NULL : task->pool, groups, (ptq_tasks){fit_group, &each},
                         err);
}
