/* The main job: its stages in order, from a float model to a checked file. */
#include "base/files/memory_file.h"
#include "config/tuning.h"
#include "job/check/check.h"
#include "job/job.h"
#include "job/precision/precision.h"
#include "search/mix_rules.h"

#include <malloc.h>

/* What depends on the job's rules, and so is made anew for each try of a search. */
typedef struct result {
    ptq_calibrated calibrated;
    ptq_choice choice;
    ptq_staging staging;
    ptq_checked checked;
} result;

typedef struct pipeline {
    ptq_job job;
    const ptq_options
        *given; /* before any choice of precision; the job has those of its latest try */
    ptq_arena arena;
    ptq_mix_problem problem;
    ptq_mix_reports tried; /* in the report's arena */
    ptq_source source;
    ptq_data data;
    ptq_report prepared; /* as it stood before the first result */
    result result;
} pipeline;

static void free_result(result *r)
{
    ptq_checked_free(&r->checked);
    ptq_staging_close(&r->staging);
    ptq_choice_free(&r->choice);
    ptq_calibrated_free(&r->calibrated);
    *r = (result){0};
}

/* Its packed weights are as large as the model. */
static void drop_float_program(pipeline *p)
{
    const ptq_trial *trial =
        p->data.chooses && !p->data.validation ? &p->data.evidence : &p->data.trial;

    if (p->data.reused ||
        !ptq_output_cache_holds(trial->output_cache, trial->chosen, trial->chosen_count))
        return;
    ptq_program_free(p->source.loaded.program);
    p->source.loaded.program = NULL;
    malloc_trim(0); /* or each thread's heap keeps its share, and the next stage adds to that */
}

static ptq_status prepare(pipeline *p, ptq_error *err)
{
    PTQ_TRY(ptq_prepare(&p->job, &p->source, &p->data, err));
    p->prepared = *p->job.report;
    return PTQ_OK;
}

/* Goes back to before calibration, with other options. The model, the samples and their statistics
 * are kept where they still suit. */
static ptq_status start_again(pipeline *p, const ptq_options *options, ptq_error *err)
{
    const ptq_float_metric known = p->data.float_metric;
    ptq_report *report = p->job.report;

    free_result(&p->result);
    p->job.options = options;
    PTQ_TRY(ptq_source_suits(&p->job, &p->source, &p->data.reused, err));
    p->prepared.arena = report->arena;
    *report = p->data.reused ? p->prepared
                             : (ptq_report){.arena = report->arena, .dry_run = report->dry_run};
    if (p->data.reused)
        return p->source.loaded.program ? PTQ_OK
                                        : ptq_loaded_pack(&p->source.loaded, p->job.engine, err);
    ptq_data_free(&p->data);
    ptq_source_free(&p->source);
    p->data.float_metric = known;
    return prepare(p, err);
}

static ptq_status calibrate(pipeline *p, ptq_error *err)
{
    return ptq_calibrate_source(&p->job, &p->source, &p->data, &p->result.calibrated, err);
}

static ptq_status make_result(pipeline *p, ptq_error *err)
{
    const ptq_job *job = &p->job;
    result *r = &p->result;

    if (!p->data.split.samples)
        drop_float_program(p);
    if (p->data.split.held && !p->data.fits_once)
        PTQ_TRY(ptq_view_outputs(job, &p->data, &p->data.held, err));
    PTQ_TRY(ptq_choose(job, &p->data, &r->calibrated, &r->choice, err));
    drop_float_program(p);
    PTQ_TRY(ptq_write(job, &p->source.loaded, &r->choice.best.plan, job->options->output,
                      &r->staging, err));
    return ptq_check_file(job, &p->data, &r->choice.best, r->staging.path, &r->checked, err);
}

/* Leaves the job calibrated under the mix's rules. */
static ptq_status take_mix(pipeline *p, const ptq_mix *mix, ptq_error *err)
{
    ptq_options *options;

    PTQ_TRY(ptq_options_for_mix(p->given, &p->problem, mix, p->source.graph,
                                p->source.loaded.target, &p->arena, &options, err));
    if (options->rules.count == p->given->rules.count && p->job.options == p->given &&
        !p->result.staging.folder[0])
        return PTQ_OK;
    PTQ_TRY(start_again(p, options, err));
    return calibrate(p, err);
}

static ptq_status judge(pipeline *p, ptq_try *outcome, ptq_error *err)
{
    const ptq_mix_report mix = ptq_judge_try(&p->job, &p->data, &p->result.checked, outcome);

    PTQ_PUSH(p->tried, &p->job.report->arena, err, mix);
    return PTQ_OK;
}

static ptq_status try_mix(void *context, const ptq_mix *mix, ptq_try *outcome, ptq_error *err)
{
    pipeline *p = context;
    ptq_status status = take_mix(p, mix, err);

    if (status == PTQ_OK)
        status = make_result(p, err);
    if (status == PTQ_OK)
        status = judge(p, outcome, err);
    /* A mix that the format cannot hold, or settings that do not go with the new types. */
    return mix != p->problem.tried && (status == PTQ_ERR_MODEL || status == PTQ_ERR_CONFIG)
               ? PTQ_OK
               : status;
}

static ptq_status search(pipeline *p, ptq_error *err)
{
    const ptq_job given = {p->job.engine, p->given, p->job.report};
    result *r = &p->result;
    ptq_try first = {0};

    PTQ_NEW(first.excess, &p->arena, ptq_measure_count(&p->data), err);
    PTQ_TRY(judge(p, &first, err));
    if (first.passes)
        return PTQ_OK;
    ptq_arena_free(&p->problem.arena);
    PTQ_TRY(ptq_measure_mixes(&given, &p->data, &r->choice.best, &r->checked, &first, &p->problem,
                              err));
    PTQ_TRY(ptq_search_precision(
        &(ptq_search_task){&p->problem, &first, p->data.chooses ? ptq_least_saving : 0, try_mix, p},
        err));
    ptq_judge_try(&p->job, &p->data, &r->checked, &first);
    return first.meets ? PTQ_OK : ptq_warn_of_failed_search(&p->job, &p->data, err);
}

static ptq_status choose_and_make(pipeline *p, ptq_error *err)
{
    ptq_report *report = p->job.report;
    ptq_mix *fastest;

    PTQ_TRY(calibrate(p, err));
    if (p->data.chooses) {
        PTQ_TRY(ptq_find_fastest_mix(&p->job, &p->data, &p->result.calibrated, &p->problem,
                                     &fastest, err));
        PTQ_TRY(take_mix(p, fastest, err));
    }
    PTQ_TRY(make_result(p, err));
    if (report->check_samples && (p->data.chooses || p->given->check.on_miss == PTQ_ON_MISS_SEARCH))
        PTQ_TRY(search(p, err));
    report->mixes = p->tried;
    if (report->mixes.count)
        report->mixes.items[report->mixes.count - 1].chosen = true;
    for (size_t i = p->given->rules.count; i < p->job.options->rules.count; i++) {
        ptq_rule_report entry;

        PTQ_TRY(ptq_rule_to_report(&p->job.options->rules.items[i], report, &entry, err));
        PTQ_PUSH(report->rules, &report->arena, err, entry);
    }
    return PTQ_OK;
}

/* Without samples, `auto` can only round the weights. */
static ptq_status leave_activations(pipeline *p, ptq_error *err)
{
    ptq_options *options = ptq_arena_copy(&p->arena, p->given, sizeof *options);

    PTQ_TRY_MEMORY(options, err);
    options->scheme.activations.type = PTQ_ACTIVATIONS_FLOAT;
    return start_again(p, p->given = options, err);
}

/* Written anew and not renamed, because a model names its external data after itself. */
static ptq_status reject(pipeline *p, ptq_error *err)
{
    ptq_report *report = p->job.report;
    const char *path = p->result.staging.destination;

    if (!ptq_path_in_memory(path)) {
        path = ptq_rejected_path(path, ptq_writes_folder(p->source.loaded.target), &report->arena);
        PTQ_TRY_MEMORY(report->output = path, err);
    }
    return ptq_write(&p->job, &p->source.loaded, &p->result.choice.best.plan, path,
                     &p->result.staging, err);
}

static ptq_status run(pipeline *p, ptq_error *err)
{
    const ptq_job *job = &p->job;
    const ptq_loaded *model = &p->source.loaded;
    result *r = &p->result;

    PTQ_TRY(prepare(p, err));
    if (p->source.lacks_samples)
        PTQ_TRY(leave_activations(p, err));
    PTQ_TRY(ptq_model_may_write(model->model, model->target, job->options->output, err));
    if (job->report->dry_run && job->options->calibration.statistics)
        PTQ_TRY(calibrate(p, err));
    if (job->report->dry_run)
        return ptq_list_planned_layers(job, &p->source.outline, err);

    PTQ_TRY(choose_and_make(p, err));
    PTQ_TRY(ptq_explain(job, &p->data, &r->choice.best, &r->checked, err));
    return job->report->passed ? PTQ_OK : reject(p, err);
}

ptq_status ptq_job_quantize(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                            ptq_report *report, ptq_error *err)
{
    const double started = ptq_seconds();
    pipeline p = {.job = {engine, options, report}, .given = options};

    report->dry_run = dry_run;

    ptq_status status = run(&p, err);
    if (status == PTQ_OK)
        status = ptq_publish(&p.job, started, &p.result.staging, err);
    /* These failures may pass, and then the finished layers are of use. */
    ptq_weight_cache_close(&p.result.choice.weight_cache, status == PTQ_ERR_CANCELLED ||
                                                              status == PTQ_ERR_IO ||
                                                              status == PTQ_ERR_MEMORY);
    if (status == PTQ_OK && !dry_run)
        ptq_resume_discard(options->output);
    free_result(&p.result);
    ptq_data_free(&p.data);
    ptq_source_free(&p.source);
    ptq_arena_free(&p.problem.arena);
    ptq_arena_free(&p.arena);
    return status;
}
