/* The search around GPTQ: a refit, several dampings and several scales, among which the held-out
 * rows choose. */
#include "methods/gptq/fit.h"

#include "base/blas.h"
#include "config/tuning.h"
#include "exec/tasks.h"
#include "methods/gptq/low_rank.h"

#include <math.h>
#include <string.h>

/* Multiples of the usual damping to try. A brief search with one try takes a middle way. */
typedef struct dampings {
    size_t count;
    float multiples[3];
} dampings;
static const dampings thorough_dampings = {2, {0.7F, 5}}, narrow_dampings = {2, {1, 8}},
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

    PTQ_RESERVE(errors, scratch, held * rows, err);
    PTQ_RESERVE(misses, scratch, rows * columns, err);
    for (size_t row = 0; row < rows; row++)
        ptq_rounding_errors(&s->problem, candidate, row, misses + row * columns);
    PTQ_TRY(ptq_multiply_rows(g, g->held_inputs, held, misses, rows, errors, err));
    cblas_saxpy((int)(held * rows), 1, s->held_drift, 1, errors, 1);

    const double error = ptq_dot(errors, errors, held * rows);
    if (candidate != &s->best) {
        s->last_error = error;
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

static bool takes_first_try(const ptq_rounding_task *task)
{
    return task->breadth == PTQ_SEARCH_BRIEF &&
           task->inputs->fitted >= PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * task->fits->problem.columns;
}

/* Whether the tries only choose the damping, for a last rounding of all the rows together. */
static bool ends_two_sided(const ptq_rounding_task *task, const ptq_problem *problem)
{
    return task->breadth == PTQ_SEARCH_THOROUGH && !problem->one_scale;
}

static ptq_status improve_slice(const void *context, size_t index, ptq_arena *scratch,
                                ptq_error *err)
{
    const ptq_group_fit *g = context;
    ptq_slice *s = &g->slices.items[index];
    ptq_problem problem = s->problem;
    float widenings[PTQ_MOST_WIDENINGS];
    const ptq_search search =
        ptq_search_for(&problem, g->task, !ends_two_sided(g->task, &problem), widenings);
    ptq_rounded candidate;
    double removed = s->removed;

    if (s->refitted)
        problem.weights = s->refitted;
    else if (s->correlation)
        PTQ_TRY(ptq_drift_refit(g, s, scratch, &problem.weights, &removed, err));
    if (!s->started) {
        if (g->task->inputs->has_shortcut && !(removed > ptq_least_refit_gain)) {
            s->correlation = s->refitted = NULL;
            memset(s->mean_drift, 0, problem.rows * sizeof(float));
            memset(s->held_drift, 0, g->task->inputs->held * problem.rows * sizeof(float));
            problem.weights = s->problem.weights;
        }
        if (s->has_best)
            PTQ_TRY(offer(g, s, &s->best, scratch, err));
        s->started = true;
    }
    PTQ_TRY(ptq_list_importance(g, scratch, &problem, err));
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

static ptq_status factor_and_run(ptq_group_fit *g, float damping, ptq_tasks tasks, ptq_error *err)
{
    bool definite;

    PTQ_TRY(ptq_factor_damped(g, damping, &definite, err));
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

/* Taller slices are quicker to solve, and shorter ones keep more threads busy. */
static size_t slice_rows(const ptq_rounding_task *task, size_t rows)
{
    if (rows > 2 * PTQ_TALLEST_SLICE)
        return PTQ_TALLEST_SLICE;
    return PTQ_TALLEST_SLICE /
           (rows <= PTQ_TALLEST_SLICE && task->breadth == PTQ_SEARCH_LIGHT ? 4 : 2);
}

static ptq_status cut_slices(ptq_group_fit *g, size_t index, size_t group, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_fit *fit = &g->task->fits[index];
    const ptq_problem *whole = &fit->problem;
    const size_t most = slice_rows(g->task, whole->group_rows), blocks = fit->rounded.blocks;

    for (size_t done = 0; done < whole->group_rows; done += most) {
        const size_t first = group * whole->group_rows + done;
        ptq_slice s = {.problem = *whole,
                       .best = {blocks, fit->rounded.steps + first * blocks,
                                fit->rounded.codes + first * whole->columns},
                       .fit = index,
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
    if (task->breadth == PTQ_SEARCH_LIGHT)
        return usual_dampings;
    if (task->fits->problem.columns <= PTQ_NARROW_LAYER && !takes_first_try(task))
        return narrow_dampings;
    return task->breadth == PTQ_SEARCH_BRIEF ? brief_dampings : usual_dampings;
}

/* Each layer goes by its own errors, since an earlier run may have finished the others. */
static ptq_status try_dampings(ptq_group_fit *g, float usual, ptq_arena *arena, ptq_error *err)
{
    const ptq_rounding_task *task = g->task;
    const dampings tries = dampings_for(task);
    double *errors;

    PTQ_NEW(errors, arena, task->count * tries.count, err);
    for (size_t i = 0; i < tries.count; i++) {
        PTQ_TRY(factor_and_run(g, usual * tries.multiples[i], (ptq_tasks){improve_slice, g}, err));
        for (const ptq_slice *s = g->slices.items; s < g->slices.items + g->slices.count; s++)
            errors[s->fit * tries.count + i] += s->last_error;
    }
    for (size_t i = 0; i < g->slices.count; i++)
        PTQ_TRY(adopt_nearest(&g->slices.items[i], arena, err));
    for (size_t fit = 0; fit < task->count; fit++, errors += tries.count) {
        size_t best = 0;

        for (size_t i = 1; i < tries.count; i++)
            best = errors[i] < errors[best] ? i : best;
        if (ends_two_sided(task, &task->fits[fit].problem) && isfinite(errors[best]))
            PTQ_TRY(ptq_round_last(g, fit, usual * tries.multiples[best], arena, err));
    }
    return PTQ_OK;
}

static ptq_status build_hessian(ptq_group_fit *g, ptq_arena *arena, ptq_error *err)
{
    const ptq_rounding_task *task = g->task;
    const ptq_layer_inputs *inputs = task->inputs;
    const size_t columns = task->fits->problem.columns;
    const ptq_runs runs = ptq_gptq_runs(&task->fits->problem.grid, columns);

    g->hessian = (ptq_hessian){task->kernels, .size = columns};
    if (inputs->low_rank)
        return ptq_low_rank_build(&g->hessian, g->inputs, inputs->fitted, runs, arena, err);
    /* The damping of these is large beside the errors of 8 bits. */
    if (inputs->has_outliers ||
        (task->breadth == PTQ_SEARCH_LIGHT && columns >= PTQ_NARROWEST_INTEGER_HESSIAN)) {
        g->rounded = (ptq_rounded_columns){&task->kernels->blocks, .count = columns};
        PTQ_TRY(ptq_round_columns(&g->rounded, g->inputs, inputs->fitted, true, task->pool, arena,
                                  err));
        g->hessian.rounded = &g->rounded;
    }
    return ptq_hessian_build(&g->hessian, g->inputs, inputs->fitted, runs, task->pool, arena, err);
}

static ptq_status solve_slices(ptq_group_fit *g, ptq_arena *arena, ptq_error *err)
{
    const ptq_rounding_task *task = g->task;
    const ptq_layer_inputs *inputs = task->inputs;
    const size_t columns = task->fits->problem.columns;
    const dampings refits =
        task->breadth == PTQ_SEARCH_THOROUGH ? thorough_refit_dampings : usual_dampings;
    const bool refits_first = inputs->has_outliers || task->breadth == PTQ_SEARCH_THOROUGH;
    float damping =
        ptq_least_damping + ptq_damping_per_input * (float)columns / (float)inputs->fitted;

    if (inputs->has_outliers)
        damping *= g->hessian.typical_energy / g->hessian.mean_energy;
    PTQ_TRY(ptq_run_tasks(task->pool, g->slices.count, (ptq_tasks){start_slice, g}, err));
    for (size_t i = 0; refits_first && g->slices.items->correlation && i < refits.count; i++)
        PTQ_TRY(factor_and_run(g, damping * ptq_refit_damping * refits.multiples[i],
                               (ptq_tasks){refit_slice, g}, err));
    return try_dampings(g, damping, arena, err);
}

static ptq_status solve_group(ptq_group_fit *g, size_t group, ptq_arena *arena, ptq_error *err)
{
    for (size_t i = 0; i < g->task->count; i++)
        PTQ_TRY(cut_slices(g, i, group, arena, err));
    PTQ_TRY(ptq_drift_find_cross(g, arena, err));
    return ptq_share_slices(g, solve_slices, arena, err);
}

ptq_status ptq_fit_to_hessian(ptq_group_fit *g, size_t group, ptq_arena *arena, ptq_error *err)
{
    const ptq_status status = solve_group(g, group, arena, err);

    for (size_t i = 0; i < g->slices.count; i++)
        ptq_arena_free(&g->slices.items[i].arena);
    return status;
}

ptq_status ptq_fit_group(const void *task, size_t group, ptq_arena *scratch, ptq_error *err)
{
    ptq_group_fit g = {.task = task};
    const ptq_layer_inputs *inputs = g.task->inputs;
    const size_t columns = g.task->fits->problem.columns;
    const size_t offset = group * (inputs->fitted + inputs->held) * columns;

    g.inputs = inputs->inputs + offset;
    g.held_inputs = g.inputs + inputs->fitted * columns;
    g.drift = inputs->drift ? inputs->drift + offset : NULL;
    PTQ_TRY(ptq_centre_inputs(inputs, inputs->inputs + offset, columns, g.task->pool, scratch,
                              &g.means, err));
    PTQ_TRY(build_hessian(&g, scratch, err));
    return ptq_fit_to_hessian(&g, group, scratch, err);
}

/* Each slice makes its own first solution, unless they or the parts must agree on scales. */
static ptq_status make_room(ptq_fit *fit, bool in_parts, ptq_arena *arena, ptq_error *err)
{
    const ptq_problem *problem = &fit->problem;

    PTQ_NEW(fit->shifts, arena, problem->rows, err);
    return (problem->one_scale || in_parts ? ptq_round_to_grid
                                           : ptq_rounded_alloc)(problem, arena, &fit->rounded, err);
}

ptq_status ptq_round_gptq(const ptq_rounding_task *task, ptq_arena *arena, ptq_error *err)
{
    const size_t groups = task->fits->problem.rows / task->fits->problem.group_rows;
    ptq_rounding_task each = *task;

    each.pool = NULL;
    each.team = NULL;
    ptq_blas_use_one_thread();
    for (size_t i = 0; i < task->count; i++)
        PTQ_TRY(make_room(&task->fits[i], task->inputs->parts > 1, arena, err));
    if (task->inputs->parts > 1)
        return ptq_fit_parts(task, err);
    if (task->inputs->is_depthwise)
        return ptq_fit_depthwise(&each, task->pool, err);
    return ptq_run_tasks(groups == 1 ? NULL : task->pool, groups,
                         (ptq_tasks){ptq_fit_group, groups == 1 ? task : &each}, err);
}
