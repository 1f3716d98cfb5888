#include "api/handles.h"

#include "api/arguments.h"
#include "base/files/mapping.h"
#include "batch/targets.h"
#include "job/job.h"
#include "job/report_files.h"
#include "tools/tools.h"

#include <stdlib.h>

static ptq_status read_flags(const ptq_job_options *given, uint64_t *flags, ptq_error *err)
{
    ptq_job_options options = PTQ_JOB_OPTIONS_INIT;

    PTQ_TRY(ptq_sized_read(given, &options, "PTQ_JOB_OPTIONS_INIT", err));
    *flags = options.flags;
    return ptq_flags_check(*flags, PTQ_JOB_DRY_RUN | PTQ_JOB_OUTPUT_BYTES, err);
}

ptq_status ptq_api_read_options(const ptq_job_options *options, bool *dry_run, ptq_error *err)
{
    uint64_t flags;

    PTQ_TRY(read_flags(options, &flags, err));
    *dry_run = flags & PTQ_JOB_DRY_RUN;
    if (flags & PTQ_JOB_OUTPUT_BYTES)
        return ptq_fail(err, PTQ_ERR_USAGE, "PTQ_JOB_OUTPUT_BYTES is for ptq_run alone");
    return PTQ_OK;
}

ptq_status ptq_api_require_model(const ptq_config *config, ptq_error *err)
{
    return config->options.model ? PTQ_OK : ptq_options_require_paths(&config->options, err);
}

ptq_status ptq_api_own_options(const ptq_config *config, ptq_arena *arena, ptq_options *own,
                               ptq_error *err)
{
    PTQ_TRY(ptq_options_require_one_target(
        &config->options, "choose one with --target NAME, or set target to it", err));
    return ptq_options_for_target(&config->options, 0, arena, own, err);
}

static ptq_status read_description(const ptq_config *config, ptq_style style, ptq_arena *arena,
                                   ptq_options *own, ptq_error *err)
{
    if (style != PTQ_STYLE_TEXT && style != PTQ_STYLE_JSON)
        return ptq_fail(err, PTQ_ERR_USAGE, "the style must be PTQ_STYLE_TEXT or PTQ_STYLE_JSON");
    PTQ_TRY(ptq_api_require_model(config, err));
    return ptq_api_own_options(config, arena, own, err);
}

static ptq_status keep_output(const char *path, ptq_report *report, ptq_error *err)
{
    ptq_bytes file;

    PTQ_TRY(ptq_file_map(path, PTQ_ERR_IO, &file, err));
    report->output_bytes =
        (ptq_bytes){ptq_arena_copy(&report->arena, file.data, file.size), file.size};
    ptq_file_unmap(&file);
    return report->output_bytes.data ? PTQ_OK : ptq_no_memory(err);
}

/* A call of ptq_run or ptq_check. */
typedef struct job_call {
    bool only_checks, dry_run;
    ptq_options options;
    ptq_memory_file output; /* where it is wanted as bytes */
    ptq_guard guard;
    ptq_report *report;
} job_call;

static ptq_status read_call(job_call *call, const ptq_job_options *given, ptq_error *err)
{
    static const char remedy[] = "run the config as a batch, with ptq.run_batch or "
                                 "ptq.check_batch in Python and ptq_batch_run in C";
    uint64_t flags;

    PTQ_TRY(ptq_options_require_one_target(&call->options, remedy, err));
    PTQ_TRY(ptq_options_for_target(&call->options, 0, &call->guard.arena, &call->options, err));
    if (call->only_checks)
        return ptq_api_read_options(given, &call->dry_run, err);
    PTQ_TRY(read_flags(given, &flags, err));
    call->dry_run = flags & PTQ_JOB_DRY_RUN;
    if (flags & PTQ_JOB_OUTPUT_BYTES) {
        PTQ_TRY(ptq_memory_file_open(&call->output, (ptq_bytes){0}, err));
        call->options.output = call->output.path;
    } else if (call->options.output && ptq_path_in_memory(call->options.output)) {
        return ptq_fail(err, PTQ_ERR_USAGE, "an output given as bytes can only be checked");
    }
    return PTQ_OK;
}

static ptq_status perform(ptq_context *context, job_call *call)
{
    ptq_error *err = &context->err;
    ptq_names swept = {0};

    call->options.metric = context->metric;
    PTQ_TRY(ptq_job_begin(&call->guard, &call->options, call->only_checks, call->dry_run, err));
    if (!call->dry_run)
        PTQ_TRY(ptq_guard_sweep(&call->guard, &swept, &call->guard.arena, err));
    PTQ_TRY_MEMORY(call->report = calloc(1, sizeof *call->report), err);
    PTQ_TRY(ptq_api_start_threads(context));
    PTQ_TRY((call->only_checks ? ptq_job_check : ptq_job_quantize)(
        &context->engine, &call->options, call->dry_run, call->report, err));
    if (call->output.path[0] && !call->dry_run)
        PTQ_TRY(keep_output(call->output.path, call->report, err));
    return ptq_api_log(context, call->report->warnings.items, call->report->warnings.count);
}

static ptq_status make_report(ptq_context *context, job_call call, const ptq_job_options *options,
                              ptq_report **report)
{
    ptq_status status = read_call(&call, options, &context->err);

    call.dry_run |= context->engine.team.member > 0;
    if (status == PTQ_OK)
        status = perform(context, &call);
    ptq_api_end(context, status);
    if (status != PTQ_OK && !call.dry_run) {
        const char *name = call.options.model ? ptq_path_shown(call.options.model) : "the job";

        ptq_report_files_fail(
            &call.guard, &call.options,
            &(ptq_outcome){name, .status = status, .error = ptq_context_error(context)});
    }
    if (status != PTQ_OK)
        ptq_report_free(call.report);
    *report = status == PTQ_OK ? call.report : NULL;
    ptq_arena_free(&call.guard.arena);
    ptq_memory_file_close(&call.output);
    return status;
}

ptq_status ptq_run(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                   ptq_report **report)
{
    PTQ_NEED(context, config && report);
    return make_report(context, (job_call){.options = config->options}, options, report);
}

ptq_status ptq_check(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                     ptq_report **report)
{
    PTQ_NEED(context, config && report);
    return make_report(context, (job_call){.only_checks = true, .options = config->options},
                       options, report);
}

static ptq_status infer(ptq_context *context, const ptq_config *config,
                        const ptq_job_options *options, const char *data, const char *output,
                        ptq_report *report)
{
    ptq_error *err = &context->err;
    ptq_options own;
    bool dry_run;

    PTQ_TRY(ptq_api_read_options(options, &dry_run, err));
    PTQ_TRY(ptq_api_require_model(config, err));
    PTQ_TRY(ptq_api_own_options(config, &report->arena, &own, err));
    PTQ_TRY(ptq_api_start_threads(context));
    PTQ_TRY(ptq_job_infer(&context->engine, &own, data, output, dry_run, report, err));
    return ptq_api_log(context, report->warnings.items, report->warnings.count);
}

ptq_status ptq_infer(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                     const char *data, const char *output)
{
    ptq_report report = {0};

    PTQ_NEED(context, config && data && output);
    const ptq_status status = infer(context, config, options, data, output, &report);
    ptq_arena_free(&report.arena);
    return ptq_api_end(context, status);
}

ptq_status ptq_bench(ptq_context *context, const ptq_config *config, const char *data,
                     ptq_style style, char **text)
{
    ptq_buffer made = {0};
    ptq_arena arena = {0};
    ptq_options own;

    PTQ_NEED(context, config && text);
    ptq_status status = read_description(config, style, &arena, &own, &context->err);
    if (status == PTQ_OK)
        status = ptq_api_start_threads(context);
    if (status == PTQ_OK)
        status = ptq_job_bench(&context->engine, &own, data, style == PTQ_STYLE_JSON, &made,
                               &context->err);
    ptq_arena_free(&arena);
    return ptq_api_end_with_text(context, status, &made, text);
}

ptq_status ptq_inspect(ptq_context *context, const ptq_config *config, ptq_style style, char **text)
{
    ptq_buffer made = {0};
    ptq_arena arena = {0};
    ptq_options own;

    PTQ_NEED(context, config && text);
    ptq_status status = read_description(config, style, &arena, &own, &context->err);
    if (status == PTQ_OK)
        status =
            ptq_job_inspect(&context->engine, &own, style == PTQ_STYLE_JSON, &made, &context->err);
    ptq_arena_free(&arena);
    return ptq_api_end_with_text(context, status, &made, text);
}

ptq_status ptq_starter_config(ptq_context *context, const ptq_config *config, char **text)
{
    ptq_buffer made = {0};

    PTQ_NEED(context, config && text);
    ptq_status status = ptq_api_require_model(config, &context->err);
    if (status == PTQ_OK)
        status = ptq_job_init(&config->options, &made, &context->err);
    return ptq_api_end_with_text(context, status, &made, text);
}
