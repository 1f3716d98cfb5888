/* What a job puts on the disk, and when. */
#include "job/cache_hooks.h"
#include "job/job.h"
#include "job/report_files.h"
#include "job/stages.h"

ptq_status ptq_job_begin(ptq_guard *guard, const ptq_options *options, bool only_checks,
                         bool dry_run, ptq_error *err)
{
    PTQ_TRY(ptq_guard_add_job(guard, ptq_config_name(options), options, only_checks, err));
    PTQ_TRY(ptq_guard_survey(guard, err));
    if (!dry_run)
        ptq_report_files_remove(guard, options);
    PTQ_TRY(ptq_options_require_paths(options, err));
    return ptq_guard_check(guard, err);
}

static ptq_status open_staging(const ptq_loaded *model, const char *destination, ptq_arena *arena,
                               ptq_staging *staging, ptq_error *err)
{
    ptq_staging_close(staging);
    if (!ptq_writes_folder(model->target))
        return ptq_staging_open(staging, destination, err);
    PTQ_TRY(ptq_model_may_write(model->model, model->target, destination, err));
    PTQ_TRY_MEMORY(destination = ptq_path_without_slash(destination, arena), err);
    return ptq_staging_open_folder(staging, destination, err);
}

static ptq_status write_in(const ptq_job *job, const ptq_loaded *model, const ptq_plan *plan,
                           const char *destination, ptq_arena *scratch, ptq_staging *staging,
                           ptq_error *err)
{
    ptq_graph *lowered;

    PTQ_TRY(ptq_progress_report(&job->engine->progress, "writing the model", 0, 1, err));
    PTQ_TRY(ptq_graph_copy(plan->graph, scratch, &lowered, err));
    PTQ_TRY(ptq_plan_apply(plan, lowered, err));
    if (model->target->narrow_floats)
        PTQ_TRY(model->target->narrow_floats(plan, lowered, err));
    PTQ_TRY(ptq_pool_poll(job->engine->pool, err));
    PTQ_TRY(open_staging(model, destination, &job->report->arena, staging, err));
    PTQ_TRY_AT(ptq_model_write(model->model, lowered, model->target, staging->path, err), err, "%s",
               destination);
    return ptq_progress_report(&job->engine->progress, "writing the model", 1, 1, err);
}

ptq_status ptq_write(const ptq_job *job, const ptq_loaded *model, const ptq_plan *plan,
                     const char *destination, ptq_staging *staging, ptq_error *err)
{
    ptq_arena scratch = {0};
    const ptq_status status = write_in(job, model, plan, destination, &scratch, staging, err);

    ptq_arena_free(&scratch);
    return status;
}

ptq_status ptq_publish(const ptq_job *job, double started, ptq_staging *staging, ptq_error *err)
{
    ptq_cache_hooks *hooks = job->options->hooks;

    job->report->seconds = ptq_seconds() - started;
    if (staging->folder[0] && hooks)
        hooks->keep_result(hooks, staging, job->report);
    return job->report->dry_run ? PTQ_OK
                                : ptq_result_files_publish(job->options, job->report, staging, err);
}
