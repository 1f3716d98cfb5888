/* The end of a thorough search: one layer's refitted rows, rounded together. */
#include "methods/gptq/fit.h"

#include "config/tuning.h"

#include <string.h>

enum { FEWEST_CHANNELS = 5 }; /* for a filter's prior; an image's own have enough rows */

static ptq_status round_rows(const ptq_group_fit *g, const ptq_slice *first, const ptq_slice *end,
                             ptq_arena *arena, ptq_error *err)
{
    const ptq_fit *fit = &g->task->fits[first->fit];
    const size_t rows = fit->problem.group_rows, columns = fit->problem.columns;
    float widenings[PTQ_MOST_WIDENINGS], *targets, *misses;
    ptq_two_sided solving = {
        first->problem, &g->hessian,
        fit->outputs,   ptq_search_for(&first->problem, g->task, true, widenings),
        first->best,    g->task->pool};

    PTQ_NEW(targets, arena, rows * columns, err);
    PTQ_NEW(misses, arena, columns, err);
    for (const ptq_slice *s = first; s < end; s++)
        memcpy(targets + (s->first_row - first->first_row) * columns,
               s->refitted ? s->refitted : s->problem.weights,
               s->problem.rows * columns * sizeof *targets);
    solving.problem.weights = targets;
    solving.problem.rows = solving.problem.group_rows = rows;
    PTQ_TRY(ptq_list_importance(g, arena, &solving.problem, err));
    PTQ_TRY(ptq_two_sided_solve(&solving, arena, err));
    for (const ptq_slice *s = first; s < end; s++)
        for (size_t row = 0; row < s->problem.rows; row++) {
            ptq_rounding_errors(&s->problem, &s->best, row, misses);
            s->shifts[row] = s->mean_drift[row] + (float)ptq_dot(misses, g->means, columns);
        }
    return PTQ_OK;
}

ptq_status ptq_round_last(ptq_group_fit *g, size_t fit, float damping, ptq_arena *arena,
                          ptq_error *err)
{
    const size_t taps = g->task->fits[fit].problem.taps;
    const ptq_slice *first = g->slices.items, *end = first + g->slices.count;
    bool definite;

    while (first->fit != fit)
        first++;
    while (end[-1].fit != fit)
        end--;
    if (taps > 1 && !g->hessian.low_rank && g->hessian.size / taps >= FEWEST_CHANNELS) {
        PTQ_TRY(
            ptq_hessian_add_filter_prior(&g->hessian, taps, g->task->inputs->fitted, arena, err));
        damping *= ptq_damping_beside_prior;
    }
    PTQ_TRY(ptq_factor_damped(g, damping, &definite, err));
    return definite ? round_rows(g, first, end, arena, err) : PTQ_OK;
}
