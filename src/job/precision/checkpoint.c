/* A checkpoint's noise under a budget. Running the model once for each of its matrices would take
 * hours, so one backward pass gives their sensitivity. */
#include "job/precision/precision.h"
#include "search/checkpoints/type_noise.h"
#include "search/mix_rules.h"

#include <math.h>

typedef struct measuring {
    const ptq_budget *budget;
    ptq_arena arena;
    ptq_choice choice;
} measuring;

/* The folded scales depend a little on the types, so those are each matrix's nearest to the mean
 * size that the budget allows. */
static ptq_status plan_even_mix(measuring *m, ptq_error *err)
{
    const ptq_budget *b = m->budget;
    const ptq_mix_problem *problem = b->problem;
    ptq_job job = *b->job;
    ptq_options *options;
    ptq_mix *mix;

    PTQ_NEW(mix, &m->arena, problem->units.count, err);
    for (size_t u = 0; u < problem->units.count; u++) {
        const ptq_mix_unit *unit = &problem->units.items[u];
        const double wanted = b->capacity * unit->weights * sizeof(float) / problem->float_bytes;

        for (size_t i = 1; i < unit->options.count; i++)
            if (unit->options.items[i].storage &&
                fabs(unit->options.items[i].bytes - wanted) <=
                    fabs(ptq_mix_option_of(problem, mix, u)->bytes - wanted))
                mix[u] = i;
    }
    PTQ_TRY(ptq_options_for_mix(job.options, problem, mix, b->start->graph, b->data->model->target,
                                &m->arena, &options, err));
    job.options = options;
    return ptq_candidate_plan(&job, b->data, b->start, 0, &m->choice, &m->choice.best, err);
}

static ptq_status measure(measuring *m, ptq_error *err)
{
    static const size_t with_gradients[] = {
        [PTQ_EFFORT_FAST] = 2, [PTQ_EFFORT_STANDARD] = 6, [PTQ_EFFORT_BEST] = 32};
    enum { FOR_HESSIANS = 7 };
    const ptq_budget *b = m->budget;
    const ptq_data *data = b->data;
    const ptq_plan *plan = &m->choice.best.plan;
    const size_t count = with_gradients[b->job->options->effort];
    ptq_split few = {data->trial.samples, data->trial.chosen,
                     .fitted = PTQ_MIN(data->trial.chosen_count, count)};
    ptq_fisher fisher;

    PTQ_TRY(plan_even_mix(m, err));
    if (data->fits_once)
        PTQ_TRY(ptq_data_pick(data, count, 0, &m->arena, &few, err));
    PTQ_TRY(ptq_fisher_measure(plan, &few, b->job->engine, &m->arena, &fisher, err));
    PTQ_TRY(ptq_data_pick(data, data->fits_once ? FOR_HESSIANS : 0, 1, &m->arena, &few, err));
    return ptq_measure_types(b->problem, plan, &few, fisher, b->job->engine, err);
}

ptq_status ptq_measure_checkpoint(const ptq_budget *budget, ptq_error *err)
{
    measuring m = {.budget = budget};
    const ptq_status status = measure(&m, err);

    ptq_choice_free(&m.choice);
    ptq_arena_free(&m.arena);
    return status;
}
