/* The main job: its stages in order, from a float model to a checked file. */
#include "base/files/memory_file.h"
#include "job/check/check.h"
#include "job/job.h"
#include "search/search.h"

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
    const ptq_trial *trial = &p->data.trial;

    if (p->data.reused ||
        !ptq_output_cache_holds(trial->output_cache, trial->chosen, trial->chosen_count))
        return;
    ptq_program_free(p->source.loaded.program);
    p->source.loaded.program = NULL;
    malloc_trim(0); /* or each thread's heap keeps its share, and the next stage adds to that */
}

static ptq_status make_result(pipeline *p, ptq_error *err)
{
    const ptq_job *job = &p->job;
    result *r = &p->result;

    PTQ_TRY(ptq_calibrate_source(job, &p->source, &p->data, &r->calibrated, err));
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

/* Rules decide whether a half-precision model is widened, so such a one is read again. */
static ptq_status make_again(pipeline *p, const ptq_options *options, ptq_error *err)
{
    ptq_report *report = p->job.report;

    free_result(&p->result);
    p->job.options = options;
    p->prepared.arena = report->arena;
    *report = p->prepared;
    p->data.reused = p->prepared.model;
    if (!p->data.reused) {
        const ptq_float_metric known = p->data.float_metric;

        ptq_data_free(&p->data);
        ptq_source_free(&p->source);
        p->data.float_metric = known;
        PTQ_TRY(ptq_prepare(&p->job, &p->source, &p->data, err));
    } else if (!p->source.loaded.program) {
        PTQ_TRY(ptq_loaded_pack(&p->source.loaded, p->job.engine, err));
    }
    return make_result(p, err);
}

static ptq_status try_options(void *context, const ptq_options *options, bool *passes,
                              ptq_error *err)
{
    pipeline *p = context;

    PTQ_TRY(make_again(p, options, err));
    *passes = ptq_is_accurate_enough(p->job.report); /* size only grows */
    return PTQ_OK;
}

static ptq_status measure_try(void *context, ptq_try_findings *found, ptq_error *err)
{
    pipeline *p = context;
    const ptq_candidate *best = &p->result.choice.best;

    *found = (ptq_try_findings){p->source.graph, &best->plan, p->job.report};
    return ptq_measure_layers(&p->job, &p->data, best, &p->result.checked, true, err);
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

static ptq_status run(pipeline *p, ptq_arena *settings, ptq_error *err)
{
    const ptq_job *job = &p->job;
    const ptq_loaded *model = &p->source.loaded;
    result *r = &p->result;

    PTQ_TRY(ptq_prepare(job, &p->source, &p->data, err));
    PTQ_TRY(ptq_model_may_write(model->model, model->target, job->options->output, err));
    if (job->report->dry_run && job->options->calibration.statistics)
        PTQ_TRY(ptq_calibrate_source(job, &p->source, &p->data, &r->calibrated, err));
    if (job->report->dry_run)
        return ptq_list_planned_layers(job, &p->source.outline, err);

    p->prepared = p->source.widened ? (ptq_report){0} : *job->report;
    PTQ_TRY(make_result(p, err));
    if (!ptq_is_accurate_enough(job->report) && job->options->check.on_miss == PTQ_ON_MISS_SEARCH)
        PTQ_TRY(ptq_search_precision(
            &(ptq_search_task){job->options, job->report, try_options, measure_try, p}, settings,
            err));
    PTQ_TRY(ptq_explain(job, &p->data, &r->choice.best, &r->checked, err));
    return job->report->passed ? PTQ_OK : reject(p, err);
}

ptq_status ptq_job_quantize(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                            ptq_report *report, ptq_error *err)
{
    const double started = ptq_seconds();
    pipeline p = {.job = {engine, options, report}};
    ptq_arena settings = {0};

    report->dry_run = dry_run;

    ptq_status status = run(&p, &settings, err);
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
    ptq_arena_free(&settings);
    return status;
}
