/* The main job: its stages in order, from a float model to a checked file. */
#include "base/files/memory_file.h"
#include "data/scratch.h"
#include "job/check/check.h"
#include "job/job.h"
#include "job/micro/c_array.h"
#include "job/micro/flash.h"
#include "job/pipeline.h"

#include <malloc.h>
#include <math.h>

static void free_result(ptq_result *r)
{
    ptq_checked_free(&r->checked);
    ptq_staging_close(&r->staging);
    ptq_choice_free(&r->choice);
    ptq_calibrated_free(&r->calibrated);
    *r = (ptq_result){0};
}

/* Its packed weights are as large as the model. */
static void drop_float_program(ptq_pipeline *p)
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

static ptq_status prepare(ptq_pipeline *p, ptq_error *err)
{
    PTQ_TRY(ptq_prepare(&p->job, &p->source, &p->data, err));
    p->prepared = *p->job.report;
    return PTQ_OK;
}

ptq_status ptq_pipeline_restart(ptq_pipeline *p, const ptq_options *options, ptq_error *err)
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
        return p->source.loaded.program || p->source.loaded.model->cannot_run
                   ? PTQ_OK
                   : ptq_loaded_pack(&p->source.loaded, p->job.engine, err);
    ptq_data_free(&p->data);
    ptq_source_free(&p->source);
    p->data.float_metric = known;
    return prepare(p, err);
}

ptq_status ptq_pipeline_calibrate(ptq_pipeline *p, ptq_error *err)
{
    return ptq_calibrate_source(&p->job, &p->source, &p->data, &p->result.calibrated, err);
}

ptq_status ptq_pipeline_make_result(ptq_pipeline *p, ptq_error *err)
{
    const ptq_job *job = &p->job;
    ptq_result *r = &p->result;

    if (p->data.chooses)
        PTQ_TRY(ptq_view_outputs(job, &p->data, &p->data.evidence, err));
    if (p->data.split.held && !p->data.fits_once)
        PTQ_TRY(ptq_view_outputs(job, &p->data, &p->data.held, err));
    p->data.split.views = p->data.held.views;
    if (!p->data.split.samples ||
        ptq_output_cache_holds(&p->data.output_cache, p->data.held.chosen, p->data.split.held))
        drop_float_program(p);
    PTQ_TRY(ptq_choose(job, &p->data, &r->calibrated, &r->choice, err));
    drop_float_program(p);
    PTQ_TRY(ptq_write(job, &p->source.loaded, &r->choice.best.plan, job->options->output,
                      &r->staging, err));
    return ptq_check_file(job, &p->data, &r->choice.best, r->staging.path, &r->checked, err);
}

/* Written anew and not renamed, because a model names its external data after itself. */
static ptq_status reject(ptq_pipeline *p, ptq_error *err)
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

static ptq_status restart_with_copy(ptq_pipeline *p, const ptq_options *changed, ptq_error *err)
{
    const ptq_options *options = ptq_arena_copy(&p->arena, changed, sizeof *changed);

    return options ? ptq_pipeline_restart(p, options, err) : ptq_no_memory(err);
}

static ptq_status choose(ptq_pipeline *p, ptq_error *err)
{
    PTQ_TRY(ptq_pipeline_choose(p, err));
    return ptq_pipeline_save_flash(p, err);
}

/* Only running the job shows what it would choose, so a dry run does that in the folder for
 * temporary files, and keeps the size, the types and the rules. So do a team's later members. */
static ptq_status rehearse(ptq_pipeline *p, ptq_error *err)
{
    ptq_options options = *p->job.options;
    ptq_report *report = p->job.report, dry = p->prepared;

    options.report.html = NULL;
    options.metric = NULL; /* it starts no program, and does not judge the labels */
    options.check.require.metric_drop = NAN;
    if (options.check.on_miss != PTQ_ON_MISS_SEARCH)
        p->data.trial.labels = p->data.trial.box_labels = NULL;
    PTQ_TRY_MEMORY(options.output = ptq_arena_printf(&p->arena, "%s/%s", ptq_scratch_folder(),
                                                     ptq_path_name(options.output)),
                   err);
    PTQ_TRY(ptq_staging_open(&p->rehearsal, options.output, err));
    options.output = p->rehearsal.path;
    report->dry_run = p->prepared.dry_run = false;
    PTQ_TRY_MEMORY(p->job.options = ptq_arena_copy(&p->arena, &options, sizeof options), err);
    PTQ_TRY(choose(p, err));
    ptq_staging_close(&p->result.staging);
    dry.arena = report->arena;
    dry.size = report->size;
    dry.footprint = report->footprint;
    dry.layers = report->layers;
    dry.rules = report->rules;
    *report = dry;
    return PTQ_OK;
}

static ptq_status run_dry(ptq_pipeline *p, ptq_error *err)
{
    if (p->data.chooses || ptq_options_have_budget(p->job.options) || p->job.engine->team.member)
        return rehearse(p, err);
    if (p->job.options->calibration.statistics)
        PTQ_TRY(ptq_pipeline_calibrate(p, err));
    return ptq_list_planned_layers(&p->job, &p->source.outline, err);
}

static ptq_status run(ptq_pipeline *p, ptq_error *err)
{
    const ptq_job *job = &p->job;
    const ptq_loaded *model = &p->source.loaded;
    ptq_options weights_only = *job->options;

    weights_only.scheme.activations.type = PTQ_ACTIVATIONS_FLOAT;
    PTQ_TRY(prepare(p, err));
    if (p->source.lacks_samples)
        PTQ_TRY(restart_with_copy(p, &weights_only, err));
    PTQ_TRY(ptq_model_may_write(model->model, model->target, job->options->output, err));
    PTQ_TRY(ptq_c_array_may_write(job->options, model->model, err));
    if (job->report->dry_run)
        return run_dry(p, err);
    PTQ_TRY(choose(p, err));
    PTQ_TRY(ptq_explain(job, &p->data, &p->result.choice.best, &p->result.checked, err));
    return job->report->passed ? PTQ_OK : reject(p, err);
}

ptq_status ptq_job_quantize(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                            ptq_report *report, ptq_error *err)
{
    const double started = ptq_seconds();
    ptq_options settled = *options;
    ptq_pipeline p = {.job = {engine, &settled, report}};

    report->dry_run = dry_run;
    PTQ_TRY(ptq_target_settle_options(&settled, err));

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
    ptq_staging_close(&p.rehearsal);
    ptq_data_free(&p.data);
    ptq_source_free(&p.source);
    ptq_arena_free(&p.arena);
    return status;
}
