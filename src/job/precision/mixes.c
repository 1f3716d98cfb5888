/* A job's choice of precision as a problem: what its nodes could be, and the noise of each. */
#include "config/tuning.h"
#include "job/check/check.h"
#include "job/precision/precision.h"
#include "methods/sequential/sequential.h"
#include "search/allocation.h"
#include "search/hazards.h"
#include "search/mix_noise.h"

#include <math.h>

/* A float graph that runs, with the program that it took, if any. */
typedef struct reference {
    ptq_runnable runnable;
    ptq_program *program;
} reference;

static ptq_status open_reference(const ptq_job *job, const ptq_data *data, const ptq_graph *graph,
                                 ptq_arena *arena, reference *r, ptq_error *err)
{
    ptq_graph *fused;

    r->runnable = ptq_loaded_runnable(data->model);
    if (graph == r->runnable.graph && r->runnable.program)
        return PTQ_OK;
    PTQ_TRY(ptq_make_runnable(graph, data->model->target, job->engine, arena, &fused, &r->program,
                              err));
    r->runnable = (ptq_runnable){graph, fused, r->program};
    return PTQ_OK;
}

typedef struct describing {
    const ptq_job *job;
    const ptq_data *data;
    ptq_mix_problem *problem;
    ptq_arena arena;
    reference reference;
    ptq_plan plan;
    bool fits; /* each layer by itself, before its noise is measured */
} describing;

static ptq_status make_problem(describing *d, const ptq_graph *graph,
                               const ptq_statistics *statistics, const ptq_plan *tried,
                               bool hides_quiet, const ptq_trial *trial, ptq_error *err)
{
    const ptq_options *options = d->job->options;
    const ptq_target *target = d->data->model->target;
    const char **hazards = NULL;
    ptq_run_sizes sizes;
    ptq_trial on_graph = *trial;

    PTQ_TRY(open_reference(d->job, d->data, graph, &d->arena, &d->reference, err));
    on_graph.reference = d->reference.runnable;
    PTQ_TRY(ptq_run_sizes_of_trial(&on_graph, &d->arena, &sizes, err));
    if (d->data->chooses) {
        PTQ_TRY(ptq_plan_modes(&d->plan, graph, options, target, statistics, err));
        PTQ_TRY(ptq_find_hazards(&d->plan, trial->views, &d->arena, &hazards, err));
    }
    return ptq_mix_problem_make(
        &(ptq_mix_space){graph, tried ? NULL : statistics, options, tried, target, &sizes, hazards,
                         d->plan.obstacles, ptq_measure_count(d->data),
                         .file_bytes = d->job->report->size.float_bytes,
                         .overrides_rules = options->check.on_miss == PTQ_ON_MISS_SEARCH,
                         .hides_quiet_samples = hides_quiet && d->data->chooses,
                         .stays_close = !d->data->chooses},
        d->problem, err);
}

static void finish(describing *d)
{
    ptq_program_free(d->reference.program);
    ptq_arena_free(&d->plan.arena);
    ptq_arena_free(&d->arena);
}

ptq_status ptq_find_fastest_mix(const ptq_job *job, ptq_data *data, const ptq_calibrated *start,
                                ptq_mix_problem *problem, ptq_mix **mix, ptq_error *err)
{
    ptq_options unraised = *job->options; /* the user's rules hold until something is missed */
    describing d = {&(ptq_job){job->engine, &unraised, job->report}, data, .problem = problem};
    const double *prices;

    unraised.check.on_miss = PTQ_ON_MISS_FAIL;
    PTQ_TRY(ptq_view_outputs(job, data, &data->evidence, err));

    const ptq_status status =
        make_problem(&d, start->graph, start->known, NULL, true, &data->evidence, err);
    finish(&d);
    PTQ_TRY(status);
    PTQ_NEW(prices, &problem->arena, problem->measure_count, err);
    PTQ_NEW(*mix, &problem->arena, problem->units.count, err);
    return ptq_allocate_at_prices(problem, prices, *mix, err);
}

/* The whole model at one precision. With int8 each layer keeps the weights' type that it has. */
typedef struct variant {
    ptq_arena arena;
    ptq_options options;
    ptq_choice choice;
    reference reference;
    ptq_program *program;
} variant;

static ptq_status measure_in(const describing *d, const ptq_calibrated *start,
                             ptq_node_precision precision, const ptq_node_precision *only,
                             ptq_sensitivity_task task, variant *v, ptq_error *err)
{
    const ptq_job job = {d->job->engine, &v->options, d->job->report};
    const ptq_plan *plan = &v->choice.best.plan;
    ptq_trial trial;
    ptq_data unfitted = *d->data;

    unfitted.fits_once = false;
    PTQ_TRY(ptq_options_with_precision(d->job->options, precision,
                                       precision.weights != PTQ_WEIGHTS_INT8, &v->arena,
                                       &v->options, err));
    PTQ_TRY(ptq_candidate_make(&job, &unfitted, start, 0, &v->choice, &v->choice.best, err));
    if (!task.trial)
        return ptq_measure_weights(d->problem, plan, only, task, job.engine, err);
    if (d->fits)
        PTQ_TRY(ptq_plan_sequentially(
            &v->choice.best.plan, &d->data->split,
            (ptq_fitting){.method = ptq_round_gptq, .breadth = PTQ_SEARCH_USUAL}, job.engine, err));
    trial = *task.trial;
    PTQ_TRY(ptq_plan_make_runnable(&job, plan, &v->arena, &trial.quantized, &v->program, err));
    v->reference.runnable = d->reference.runnable;
    if (plan->graph != trial.reference.graph)
        PTQ_TRY(open_reference(&job, d->data, plan->graph, &v->arena, &v->reference, err));
    trial.reference = v->reference.runnable;
    task.trial = &trial;
    return ptq_measure_weights(d->problem, plan, only, task, job.engine, err);
}

/* A precision that the target refuses, or that does not run in parts, is left unmeasured. */
static ptq_status measure_variant(const describing *d, const ptq_calibrated *start,
                                  ptq_node_precision precision, const ptq_node_precision *only,
                                  ptq_sensitivity_task task, ptq_error *err)
{
    variant v = {0};
    const ptq_status status = measure_in(d, start, precision, only, task, &v, err);

    ptq_program_free(v.program);
    ptq_program_free(v.reference.program);
    ptq_choice_free(&v.choice);
    ptq_arena_free(&v.arena);
    return status == PTQ_ERR_MODEL || status == PTQ_ERR_CONFIG ? PTQ_OK : status;
}

static bool has_option(const ptq_mix_problem *problem, ptq_node_precision only)
{
    for (const ptq_mix_unit *u = problem->units.items;
         u < problem->units.items + problem->units.count; u++)
        for (const ptq_mix_option *o = u->options.items; o < u->options.items + u->options.count;
             o++)
            if (only.block ? o->precision.block == only.block
                           : o->rounds_input && o->precision.activations == only.activations)
                return true;
    return false;
}

static ptq_status list_measures(describing *d, ptq_sensitivity_task *task, ptq_error *err)
{
    ptq_noise_measure *measures;

    PTQ_NEW(measures, &d->arena, d->problem->measure_count, err);
    for (size_t m = 0; m < d->problem->measure_count; m++)
        measures[m] = (ptq_noise_measure){m / PTQ_MEASURES_FOR_AN_OUTPUT,
                                          m % PTQ_MEASURES_FOR_AN_OUTPUT != PTQ_PLAIN_NOISE,
                                          m % PTQ_MEASURES_FOR_AN_OUTPUT == PTQ_SAMPLE_NOISE};
    task->measures = measures;
    task->measure_count = d->problem->measure_count;
    return PTQ_OK;
}

/* Each sample's share of the noise at the outputs that missed. */
static ptq_status find_interest(const ptq_comparison *found, const ptq_trial *trial,
                                const ptq_try *result, ptq_arena *arena, double **interest,
                                ptq_error *err)
{
    PTQ_NEW(*interest, arena, trial->chosen_count, err);
    for (size_t i = 0; i < trial->reference.graph->outputs.count; i++)
        for (size_t view = 0; view < PTQ_MEASURES_FOR_AN_OUTPUT; view++) {
            const double excess = result->excess[i * PTQ_MEASURES_FOR_AN_OUTPUT + view];

            if (excess > 1)
                ptq_add_noise_shares(&found->outputs[i], view != PTQ_PLAIN_NOISE,
                                     view == PTQ_SAMPLE_NOISE, log(excess), *interest);
        }
    return PTQ_OK;
}

/* As a number of runs of the float model, so that measuring takes a part of the job's time. */
static double runs_to_spend(const ptq_job *job, const ptq_data *data)
{
    const size_t samples = data->calibration ? ptq_samples_count(data->calibration) : 0;

    return ptq_sensitivity_passes[job->options->effort] *
           (double)PTQ_MIN(PTQ_MAX(samples, 32), 256);
}

static ptq_status measure_noise(describing *d, const ptq_candidate *made,
                                const ptq_checked *checked, const ptq_try *result, ptq_error *err)
{
    const ptq_node_precision roundings[] = {{.activations = PTQ_ACTIVATIONS_DYNAMIC},
                                            {.activations = PTQ_ACTIVATIONS_FLOAT}};
    const bool integer_only = ptq_target_shuns_floats(made->plan.target);
    ptq_trial trial = checked->evidence_trial;
    double *interest;

    trial.reference = d->reference.runnable;
    PTQ_TRY(find_interest(&checked->evidence, &trial, result, &d->arena, &interest, err));

    ptq_sensitivity_task task = {&trial, .interest = interest,
                                 .most_work = d->data->chooses
                                                  ? ptq_least_sensitivity_work
                                                  : ptq_sensitivity_work[d->job->options->effort],
                                 .least_runs = runs_to_spend(d->job, d->data)};
    PTQ_TRY(list_measures(d, &task, err));
    PTQ_TRY(ptq_measure_activations(d->problem, &made->plan, task, d->job->engine, err));
    task.least_runs /= 4;
    PTQ_TRY(
        measure_variant(d, made->start,
                        (ptq_node_precision){.activations = integer_only ? PTQ_ACTIVATIONS_INT16
                                                                         : PTQ_ACTIVATIONS_FLOAT,
                                             .rounding = PTQ_ROUNDING_NONE},
                        NULL, task, err));
    for (size_t i = 0; i < PTQ_COUNT(roundings); i++)
        if (has_option(d->problem, roundings[i]))
            PTQ_TRY(measure_variant(d, made->start, roundings[i], &roundings[i], task, err));
    if (d->data->split.held)
        ptq_scale_weight_noise(d->problem, ptq_fitted_noise_share);
    ptq_add_unseen_noise(d->problem);
    return checked->evidence.tally.misshapen
               ? ptq_add_noise_of_lengths(d->problem, &made->plan, err)
               : PTQ_OK;
}

static bool misses_quiet_samples(const ptq_data *data, const ptq_try *result)
{
    for (size_t m = PTQ_SAMPLE_NOISE; m < ptq_measure_count(data); m += PTQ_MEASURES_FOR_AN_OUTPUT)
        if (result->excess[m] > 1)
            return true;
    return false;
}

ptq_status ptq_measure_mixes(const ptq_job *job, const ptq_data *data, const ptq_candidate *made,
                             const ptq_checked *checked, const ptq_try *result,
                             ptq_mix_problem *problem, ptq_error *err)
{
    describing d = {job, data, .problem = problem};
    ptq_status status =
        make_problem(&d, made->plan.graph, made->plan.statistics, &made->plan,
                     misses_quiet_samples(data, result), &checked->evidence_trial, err);

    if (status == PTQ_OK)
        status = measure_noise(&d, made, checked, result, err);
    finish(&d);
    return status;
}

ptq_node_precision ptq_budgeted_activations(const ptq_options *options, const ptq_target *target)
{
    const bool is_named = ptq_options_name(options, "activations.type");

    if (is_named || target->integer_only || options->interface == PTQ_INTERFACE_INTEGER)
        return (ptq_node_precision){.activations = options->scheme.activations.type};
    if (target->prefers_int16)
        return (ptq_node_precision){.activations = PTQ_ACTIVATIONS_INT16};
    return (ptq_node_precision){
        .activations = PTQ_ACTIVATIONS_FLOAT,
        .rounding = options->scheme.activations.rounding ? PTQ_ROUNDING_AUTO : PTQ_ROUNDING_NONE};
}

enum { MOST_BUDGETED = 24 };

/* The layers' own weights; and unless their type is named, the target's types or int4 from the
 * coarsest on, and float. */
static size_t list_precisions(const ptq_options *options, const ptq_target *target,
                              ptq_node_precision *list)
{
    static const char *const usual[] = {"int4", NULL};
    const int64_t blocks[] = {0, 128, 32};
    size_t count = 1;

    for (size_t i = 0; i < MOST_BUDGETED; i++)
        list[i] = ptq_budgeted_activations(options, target);
    if (ptq_options_name(options, "weights.type"))
        return count;
    for (const char *const *name = target->budgeted_types ? target->budgeted_types : usual; *name;
         name++) {
        const ptq_weight_type type = ptq_weight_type_named(*name);

        for (size_t i = 0; type == PTQ_WEIGHTS_INT4 && i < PTQ_COUNT(blocks); i++) {
            list[count].weights = type;
            list[count++].block = blocks[i];
        }
        /* Floats of 4 bits would round the inputs to 4 bits too. */
        if (type != PTQ_WEIGHTS_INT4 &&
            (!target->has_fp8 || list->activations == PTQ_ACTIVATIONS_FLOAT))
            list[count++].weights = type;
    }
    if (target->compresses_weights)
        list[count++].one_scale = true;
    list[count] = (ptq_node_precision){PTQ_WEIGHTS_FLOAT, .activations = PTQ_ACTIVATIONS_FLOAT};
    return count + (list->activations == PTQ_ACTIVATIONS_FLOAT);
}

ptq_status ptq_list_budgeted(const ptq_job *job, const ptq_data *data, const ptq_calibrated *start,
                             ptq_mix_problem *problem, ptq_error *err)
{
    ptq_node_precision list[MOST_BUDGETED];

    return ptq_mix_problem_make(
        &(ptq_mix_space){start->graph, .options = job->options, .target = data->model->target,
                         .measure_count = ptq_measure_count(data),
                         .file_bytes = job->report->size.float_bytes, .budgeted = list,
                         .budgeted_count =
                             list_precisions(job->options, data->model->target, list)},
        problem, err);
}

static ptq_status measure_budgeted(describing *d, const ptq_calibrated *start, ptq_error *err)
{
    const ptq_options *options = d->job->options;
    ptq_node_precision list[MOST_BUDGETED];
    const size_t count = list_precisions(options, d->data->model->target, list);
    ptq_trial trial = d->data->evidence;
    ptq_sensitivity_task task = {
        trial.samples ? &trial : NULL, .most_work = ptq_sensitivity_work[options->effort],
        .takes_many = true,
        .memory = ptq_memory_of(options, d->data->model->model->graph->resident).activations};

    PTQ_TRY(list_measures(d, &task, err));
    if (trial.samples)
        PTQ_TRY(open_reference(d->job, d->data, start->graph, &d->arena, &d->reference, err));
    trial.reference = d->reference.runnable;
    for (size_t i = 1; i < count; i++)
        if (list[i].weights == PTQ_WEIGHTS_INT4 &&
            (!list[i].block || has_option(d->problem, list[i])))
            PTQ_TRY(measure_variant(d, start, list[i], list[i].block ? &list[i] : NULL, task, err));
    if (list[count - 1].one_scale) {
        PTQ_TRY(measure_variant(d, start, list[0], NULL, task, err));
        PTQ_TRY(measure_variant(d, start, list[count - 1], &list[count - 1], task, err));
    }
    ptq_add_unseen_noise(d->problem);
    return PTQ_OK;
}

ptq_status ptq_measure_budgeted(const ptq_job *job, ptq_data *data, const ptq_calibrated *start,
                                ptq_mix_problem *problem, ptq_error *err)
{
    describing d = {job, data, problem, .fits = data->split.held};

    if (data->trial.samples)
        PTQ_TRY(ptq_view_outputs(job, data, &data->evidence, err));

    const ptq_status status = measure_budgeted(&d, start, err);
    finish(&d);
    return status;
}
