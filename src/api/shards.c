#include "api/handles.h"

#include "job/job.h"

static ptq_status calibrate(ptq_context *context, const ptq_config *config,
                            const ptq_job_options *options, ptq_shard shard, const char *output,
                            ptq_report *report)
{
    ptq_options own;
    bool dry_run;

    PTQ_TRY(ptq_api_read_options(options, &dry_run, &context->err));
    PTQ_TRY(ptq_api_own_options(config, &report->arena, &own, &context->err));
    PTQ_TRY(ptq_api_start_threads(context));
    PTQ_TRY(
        ptq_job_calibrate(&context->engine, &own, shard, output, dry_run, report, &context->err));
    return ptq_api_log(context, report->warnings.items, report->warnings.count);
}

ptq_status ptq_calibrate(ptq_context *context, const ptq_config *config,
                         const ptq_job_options *options, size_t shard, size_t shards,
                         const char *output)
{
    ptq_report report = {0};

    PTQ_NEED(context, config && output);
    if (shard >= shards || shards > UINT32_MAX)
        return ptq_api_end(context, ptq_fail(&context->err, PTQ_ERR_USAGE,
                                             "there is no shard %zu/%zu; count from 0, as in 0/2 "
                                             "and 1/2",
                                             shard, shards));

    const ptq_status status = calibrate(
        context, config, options, (ptq_shard){(uint32_t)shard, (uint32_t)shards}, output, &report);
    ptq_arena_free(&report.arena);
    return ptq_api_end(context, status);
}

ptq_status ptq_merge(ptq_context *context, const ptq_job_options *options, const char *const *paths,
                     size_t count, const char *output)
{
    bool dry_run;

    PTQ_NEED(context, (paths || !count) && output);
    for (size_t i = 0; i < count; i++)
        PTQ_NEED(context, paths[i]);

    ptq_status status = ptq_api_read_options(options, &dry_run, &context->err);
    if (status == PTQ_OK)
        status = ptq_job_merge(paths, count, output, dry_run, &context->err);
    return ptq_api_end(context, status);
}
