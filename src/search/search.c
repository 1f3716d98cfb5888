#include "search/search.h"

#include "search/allocation.h"

#include <math.h>
#include <string.h>

typedef struct search {
    const ptq_search_task *task;
    ptq_arena arena;
    size_t measures, mix_bytes;
    ptq_mix *mix, *failed, *best, *latest; /* the one at hand, and three that were tried */
    bool has_best, best_passes;
    ptq_try result;
    bool *rounded;
    ptq_mix_totals totals;
    /* By each measure: the noise that is taken to be allowed, and that of a mix that failed. */
    double *limits, *too_much, *between;
    double *best_excess;
} search;

static double total_up(search *s, const ptq_mix *mix)
{
    ptq_mix_total(s->task->problem, mix, s->rounded, &s->totals);
    return ptq_mix_cost(s->task->problem, &s->totals);
}

static bool is_same(const search *s, const ptq_mix *a, const ptq_mix *b)
{
    return memcmp(a, b, s->mix_bytes) == 0;
}

static ptq_status try_mix(search *s, const ptq_mix *mix, ptq_error *err)
{
    s->result = (ptq_try){.excess = s->result.excess};
    memset(s->result.excess, 0, s->measures * sizeof *s->result.excess);
    memcpy(s->latest, mix, s->mix_bytes);
    return s->task->try_mix(s->task->context, mix, &s->result, err);
}

static void keep_result(search *s, const ptq_mix *mix, const ptq_try *result)
{
    if (result->passes || (result->meets && !s->has_best)) {
        memcpy(s->best, mix, s->mix_bytes);
        memcpy(s->best_excess, result->excess, s->measures * sizeof *s->best_excess);
        s->has_best = true;
        s->best_passes = result->passes;
    }
    if (result->passes)
        return;
    memcpy(s->failed, mix, s->mix_bytes);
    total_up(s, mix);
    memcpy(s->too_much, s->totals.noise, s->measures * sizeof *s->too_much);
}

/* Each limit becomes the predicted noise at which the latest failure would just have passed. Those
 * that it missed get `caution` times less, and a failure without a cause lowers them all. */
static void learn_limits(const search *s, const ptq_try *failure, double caution)
{
    bool any_missed = false;

    for (size_t m = 0; m < s->measures; m++)
        any_missed |= failure->excess[m] > 1;
    for (size_t m = 0; m < s->measures; m++) {
        const double excess = any_missed ? failure->excess[m] : 2;

        if (excess > 0 && s->too_much[m] > 0)
            s->limits[m] = fmin(s->limits[m], s->too_much[m] / excess / (excess > 1 ? caution : 1));
    }
}

static ptq_status find_passing(search *s, ptq_error *err)
{
    static const double cautions[] = {1.2, 1.5, 2, 4, 16, 256, 1e12};
    const ptq_try *failure = s->task->first_try;

    for (size_t i = 0; i < PTQ_COUNT(cautions) && !s->best_passes; i++) {
        learn_limits(s, failure, cautions[i]);
        PTQ_TRY(ptq_allocate_within(s->task->problem, s->limits, s->mix, err));
        if (is_same(s, s->mix, s->failed))
            continue;
        PTQ_TRY(try_mix(s, s->mix, err));
        keep_result(s, s->mix, failure = &s->result);
    }
    return PTQ_OK;
}

/* Halves the gap between the best mix and the last that failed, in decibels of predicted noise.
 * The first step goes by the margin that the best had, where that is known. */
static ptq_status find_cheaper(search *s, ptq_error *err)
{
    enum { MOST_TRIES = 4, MOST_HALVINGS = 8 };

    for (size_t tries = 0, i = 0; tries < MOST_TRIES && i < MOST_HALVINGS; i++) {
        const double best_cost = total_up(s, s->best), best_bytes = s->totals.bytes;

        for (size_t m = 0; m < s->measures; m++) {
            s->limits[m] = fmax(s->limits[m], s->totals.noise[m]);
            s->between[m] = sqrt(s->limits[m] * fmax(s->limits[m], s->too_much[m]));
            if (i == 0 && s->best_excess[m] > 0)
                s->between[m] = fmax(
                    s->limits[m], fmin(s->totals.noise[m] / s->best_excess[m], s->too_much[m]) / 2);
        }
        PTQ_TRY(ptq_allocate_within(s->task->problem, s->between, s->mix, err));

        const double saving = best_cost - total_up(s, s->mix), least = s->task->least_saving;
        const bool saves =
            saving > least || (saving > 0 && s->totals.bytes < (1 - least) * best_bytes);
        if (!saves && s->task->least_saving > 0)
            break;
        if (is_same(s, s->mix, s->failed)) {
            memcpy(s->too_much, s->between, s->measures * sizeof *s->between);
            continue;
        }
        if (saves) {
            PTQ_TRY(try_mix(s, s->mix, err));
            keep_result(s, s->mix, &s->result);
            tries++;
        }
        if (!saves || s->result.passes)
            memcpy(s->limits, s->between, s->measures * sizeof *s->between);
    }
    return PTQ_OK;
}

static ptq_status run(search *s, ptq_error *err)
{
    const ptq_mix_problem *problem = s->task->problem;
    ptq_mix **mixes[] = {&s->mix, &s->failed, &s->best, &s->latest};
    double **lists[] = {&s->limits,      &s->too_much,      &s->between,
                        &s->best_excess, &s->result.excess, &s->totals.noise};

    for (size_t i = 0; i < PTQ_COUNT(mixes); i++)
        PTQ_TRY_MEMORY(*mixes[i] = ptq_arena_copy(&s->arena, problem->tried, s->mix_bytes), err);
    for (size_t i = 0; i < PTQ_COUNT(lists); i++)
        PTQ_NEW(*lists[i], &s->arena, s->measures, err);
    PTQ_NEW(s->rounded, &s->arena, problem->tensors.count, err);
    for (size_t m = 0; m < s->measures; m++)
        s->limits[m] = INFINITY;
    keep_result(s, problem->tried, s->task->first_try);
    PTQ_TRY(find_passing(s, err));
    if (s->best_passes)
        PTQ_TRY(find_cheaper(s, err));
    if (is_same(s, s->best, s->latest))
        return PTQ_OK;
    return try_mix(s, is_same(s, s->best, problem->tried) ? problem->tried : s->best, err);
}

ptq_status ptq_search_precision(const ptq_search_task *task, ptq_error *err)
{
    search s = {task, .measures = task->problem->measure_count,
                .mix_bytes = task->problem->units.count * sizeof(ptq_mix)};
    const ptq_status status = run(&s, err);

    ptq_arena_free(&s.arena);
    return status;
}
