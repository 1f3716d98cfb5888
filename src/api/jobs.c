#include "api/handles.h"

#include "api/arguments.h"
#include "base/mapping.h"
#include "job/job.h"
#include "tools/bench.h"
#include "tools/infer.h"
#include "tools/init.h"
#include "tools/inspect.h"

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

static ptq_status check_description(const ptq_config *config, ptq_style style, ptq_error *err)
{
    if (style != PTQ_STYLE_TEXT && style != PTQ_STYLE_JSON)
        return ptq_fail(err, PTQ_ERR_USAGE, "the style must be PTQ_STYLE_TEXT or PTQ_STYLE_JSON");
    return ptq_api_require_model(config, err);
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

static ptq_status run_into(ptq_context *context, const ptq_config *config,
                           const ptq_job_options *given, ptq_memory_file *output,
                           ptq_report *report)
{
    ptq_options options = config->options;
    ptq_error *err = &context->err;
    uint64_t flags;

    PTQ_TRY(read_flags(given, &flags, err));
    if (flags & PTQ_JOB_OUTPUT_BYTES) {
        PTQ_TRY(ptq_memory_file_open(output, (ptq_bytes){0}, err));
        options.output = output->path;
    } else if (options.output && ptq_path_in_memory(options.output)) {
        return ptq_fail(err, PTQ_ERR_USAGE, "an output given as bytes can only be checked");
    }
    PTQ_TRY(ptq_options_require_paths(&options, err));
    PTQ_TRY(ptq_api_start_threads(context));
    PTQ_TRY(ptq_job_quantize(&context->engine, &options, flags & PTQ_JOB_DRY_RUN, report, err));
    return flags == PTQ_JOB_OUTPUT_BYTES ? keep_output(output->path, report, err) : PTQ_OK;
}

static ptq_status run(ptq_context *context, const ptq_config *config,
                      const ptq_job_options *options, ptq_report *report)
{
    ptq_memory_file output = {0};
    const ptq_status status = run_into(context, config, options, &output, report);

    ptq_memory_file_close(&output);
    return status;
}

static ptq_status check(ptq_context *context, const ptq_config *config,
                        const ptq_job_options *options, ptq_report *report)
{
    ptq_error *err = &context->err;
    bool dry_run;

    PTQ_TRY(ptq_api_read_options(options, &dry_run, err));
    PTQ_TRY(ptq_options_require_paths(&config->options, err));
    PTQ_TRY(ptq_api_start_threads(context));
    return ptq_job_check(&context->engine, &config->options, dry_run, report, err);
}

typedef ptq_status (*reporting_job)(ptq_context *, const ptq_config *, const ptq_job_options *,
                                    ptq_report *);

static ptq_status make_report(reporting_job job, ptq_context *context, const ptq_config *config,
                              const ptq_job_options *options, ptq_report **report)
{
    ptq_report *made = calloc(1, sizeof *made);
    ptq_status status = made ? job(context, config, options, made) : ptq_no_memory(&context->err);

    if (status == PTQ_OK)
        status = ptq_api_log(context, made->warnings.items, made->warnings.count);
    if (status != PTQ_OK)
        ptq_report_free(made);
    *report = status == PTQ_OK ? made : NULL;
    return ptq_api_end(context, status);
}

ptq_status ptq_run(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                   ptq_report **report)
{
    PTQ_NEED(context, config && report);
    return make_report(run, context, config, options, report);
}

ptq_status ptq_check(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                     ptq_report **report)
{
    PTQ_NEED(context, config && report);
    return make_report(check, context, config, options, report);
}

static ptq_status infer(ptq_context *context, const ptq_config *config,
                        const ptq_job_options *options, ptq_infer_files files, ptq_report *report)
{
    ptq_error *err = &context->err;
    bool dry_run;

    PTQ_TRY(ptq_api_read_options(options, &dry_run, err));
    PTQ_TRY(ptq_api_require_model(config, err));
    PTQ_TRY(ptq_api_start_threads(context));
    PTQ_TRY(ptq_job_infer(&context->engine, &config->options, files, dry_run, report, err));
    return ptq_api_log(context, report->warnings.items, report->warnings.count);
}

ptq_status ptq_infer(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                     const char *data, const char *output)
{
    ptq_report report = {0};

    PTQ_NEED(context, config && data && output);
    const ptq_status status =
        infer(context, config, options, (ptq_infer_files){data, output}, &report);
    ptq_arena_free(&report.arena);
    return ptq_api_end(context, status);
}

ptq_status ptq_bench(ptq_context *context, const ptq_config *config, const char *data,
                     ptq_style style, char **text)
{
    ptq_buffer made = {0};

    PTQ_NEED(context, config && text);
    ptq_status status = check_description(config, style, &context->err);
    if (status == PTQ_OK)
        status = ptq_api_start_threads(context);
    if (status == PTQ_OK)
        status = ptq_job_bench(&context->engine, &config->options, data, style == PTQ_STYLE_JSON,
                               &made, &context->err);
    return ptq_api_end_with_text(context, status, &made, text);
}

ptq_status ptq_inspect(ptq_context *context, const ptq_config *config, ptq_style style, char **text)
{
    ptq_buffer made = {0};

    PTQ_NEED(context, config && text);
    ptq_status status = check_description(config, style, &context->err);
    if (status == PTQ_OK)
        status = ptq_job_inspect(&context->engine, &config->options, style == PTQ_STYLE_JSON, &made,
                                 &context->err);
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
