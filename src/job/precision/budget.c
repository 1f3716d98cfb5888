/* The most accurate mix within a budget. The weights' bytes are known, and the rest of a file is
 * found by writing it. */
#include "job/precision/precision.h"
#include "methods/layer_rounding.h"
#include "report/text.h"
#include "search/knapsack.h"
#include "search/mix_rules.h"

#include <math.h>
#include <string.h>

double ptq_bytes_to_spare(const ptq_options *options, const ptq_loaded *file)
{
    const double for_weights = options->budget.bits_per_weight * (double)file->totals.weights / 8;

    return fmin(options->budget.size > 0
                    ? options->budget.size - (double)ptq_model_bytes(file->model)
                    : INFINITY,
                for_weights > 0 ? for_weights - (double)file->totals.bytes : INFINITY);
}

typedef struct sketch {
    ptq_arena arena;
    ptq_choice choice;
    ptq_staging staging;
    ptq_loaded file;
} sketch;

/* Rounding to nearest gives a file of the size that fitting will, and for a checkpoint any codes
 * do. */
static ptq_status write_sketch(const ptq_budget *b, const ptq_mix *mix, sketch *s, ptq_error *err)
{
    const ptq_options *given = b->job->options;
    ptq_job job = *b->job;
    ptq_plan *plan = &s->choice.best.plan;
    ptq_options *options;

    PTQ_TRY(ptq_options_for_mix(given, b->problem, mix, b->start->graph, b->data->model->target,
                                &s->arena, &options, err));
    job.options = options;
    if (ptq_model_is_decoder(b->data->model->model)) {
        PTQ_TRY(ptq_plan_modes(plan, b->start->graph, options, b->data->model->target,
                               b->start->known, err));
        if (plan->target->choose_scales)
            PTQ_TRY(plan->target->choose_scales(plan, err));
        PTQ_TRY(ptq_plan_blank_weights(plan, err));
    } else {
        PTQ_TRY(ptq_candidate_make(&job, b->data, b->start, 0, &s->choice, &s->choice.best, err));
    }
    PTQ_TRY(ptq_write(&job, b->data->model, plan, given->output, &s->staging, err));
    return ptq_loaded_read(&s->file, job.engine, s->staging.path, given->calibration.signature,
                           given->target, err);
}

static ptq_status refuse_least(const ptq_budget *b, const ptq_loaded *file, ptq_error *err)
{
    const ptq_options *options = b->job->options;
    const uint64_t bytes = ptq_model_bytes(file->model);

    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: no model fits the budget: the smallest for %s takes %zu bytes (%s), with "
                    "%.3f bits per weight; raise the budget%s",
                    options->source ? options->source : options->model,
                    b->data->model->target->name, (size_t)bytes, ptq_bytes_figure(bytes).text,
                    ceil(8e3 * (double)file->totals.bytes / (double)file->totals.weights) / 1e3,
                    options->named || options->rules.count ? ", or name fewer types" : "");
}

static ptq_status find_spare(const ptq_budget *b, const ptq_mix *mix, bool is_least, double *spare,
                             ptq_error *err)
{
    sketch s = {0};
    ptq_status status = write_sketch(b, mix, &s, err);

    if (status == PTQ_OK)
        *spare = ptq_bytes_to_spare(b->job->options, &s.file);
    if (status == PTQ_OK && is_least && *spare < 0)
        status = refuse_least(b, &s.file, err);
    ptq_loaded_close(&s.file);
    ptq_staging_close(&s.staging);
    ptq_choice_free(&s.choice);
    ptq_arena_free(&s.arena);
    return status;
}

static double bytes_of(const ptq_mix_problem *problem, const ptq_mix *mix)
{
    double bytes = 0;

    for (size_t i = 0; i < problem->units.count; i++)
        bytes += ptq_mix_option_of(problem, mix, i)->bytes;
    return bytes;
}

ptq_status ptq_budget_start(ptq_budget *b, ptq_error *err)
{
    ptq_mix_problem *problem = b->problem;
    double spare;

    PTQ_NEW(b->weights, &problem->arena, problem->measure_count, err);
    PTQ_NEW(b->mix, &problem->arena, problem->units.count, err);
    for (size_t m = PTQ_TASK_NOISE; m < problem->measure_count; m += PTQ_MEASURES_FOR_AN_OUTPUT)
        b->weights[m] = 1;
    PTQ_TRY(ptq_allocate_bytes(problem, b->weights, 0, b->mix, err));
    PTQ_TRY(find_spare(b, b->mix, true, &spare, err));
    b->least_bytes = bytes_of(problem, b->mix);
    b->capacity = b->least_bytes + spare;
    return PTQ_OK;
}

/* Each sketch corrects the capacity for the weights, by what the file has to spare or lacks. The
 * knapsack's rounding can miss several times by a few bytes, so they go on until one fits. */
ptq_status ptq_budget_fill(ptq_budget *b, ptq_error *err)
{
    enum { USUAL_SKETCHES = 5 };
    ptq_mix_problem *problem = b->problem;
    const size_t mix_bytes = problem->units.count * sizeof *b->mix;
    double capacity = b->capacity, spare;
    ptq_mix *mix;

    PTQ_NEW(mix, &problem->arena, problem->units.count, err);
    b->capacity = b->least_bytes;
    PTQ_TRY(ptq_allocate_bytes(problem, b->weights, 0, b->mix, err));
    for (int i = 0; i < USUAL_SKETCHES || b->capacity == b->least_bytes; i++) {
        PTQ_TRY(ptq_allocate_bytes(problem, b->weights, capacity, mix, err));
        if (memcmp(mix, b->mix, mix_bytes) == 0)
            break;
        PTQ_TRY(find_spare(b, mix, false, &spare, err));
        if (spare >= 0 && capacity > b->capacity) {
            memcpy(b->mix, mix, mix_bytes);
            b->capacity = capacity;
        }
        capacity = spare >= 0 ? bytes_of(problem, mix) + spare
                              : fmin(capacity, bytes_of(problem, mix)) + ldexp(spare, i);
    }
    return PTQ_OK;
}

ptq_status ptq_budget_give_way(ptq_budget *b, double bytes, ptq_error *err)
{
    const double before = bytes_of(b->problem, b->mix);

    if (before <= b->least_bytes)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the smallest model misses the budget by %.0f bytes once it is fitted; "
                        "raise the budget, or set effort: fast",
                        b->job->options->model, bytes);
    for (b->capacity = before - bytes; bytes_of(b->problem, b->mix) >= before;
         b->capacity -= bytes *= 2)
        PTQ_TRY(ptq_allocate_bytes(b->problem, b->weights, b->capacity, b->mix, err));
    return PTQ_OK;
}

static double noise_of(const ptq_budget *b, const ptq_mix *mix)
{
    double noise = 0;

    for (size_t i = 0; i < b->problem->units.count; i++)
        for (size_t m = 0; m < b->problem->measure_count; m++)
            noise += b->weights[m] * ptq_mix_option_of(b->problem, mix, i)->noise[m];
    return noise;
}

ptq_status ptq_budget_list_others(const ptq_budget *b, ptq_mix_report chosen, ptq_report *report,
                                  ptq_mix_reports *list, ptq_error *err)
{
    enum { POINTS = 9 };
    ptq_mix_problem *problem = b->problem;
    const double own = bytes_of(problem, b->mix), most = fmax(own, 2.2 * b->least_bytes);
    double last = 0;
    ptq_mix *mix;

    PTQ_NEW(mix, &problem->arena, problem->units.count, err);
    for (size_t i = 0; i < POINTS && noise_of(b, b->mix) > 0; i++) {
        PTQ_TRY(ptq_allocate_bytes(
            problem, b->weights,
            b->least_bytes + (most - b->least_bytes) * (double)i / (POINTS - 1), mix, err));

        const double bytes = bytes_of(problem, mix);
        if (bytes != last && bytes != own && noise_of(b, mix) > 0)
            PTQ_PUSH(*list, &report->arena, err,
                     (ptq_mix_report){(uint64_t)fmax((double)chosen.bytes + bytes - own, 0),
                                      chosen.sqnr_db +
                                          10 * log10(noise_of(b, b->mix) / noise_of(b, mix)),
                                      NAN, NAN, .predicted = true});
        last = bytes;
    }
    return PTQ_OK;
}
