#include "api/handles.h"

#include "job/bench.h"
#include "job/infer.h"
#include "job/init.h"
#include "job/inspect.h"
#include "job/job.h"

#include <stdlib.h>

/* A caller built against a later version may pass a longer struct, if it uses nothing new. */
ptq_status ptq_api_read_options(const ptq_job_options *options, bool *dry_run, ptq_error *err)
{
    *dry_run = false;
    if (!options)
        return PTQ_OK;
    if (options->size < sizeof *options)
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "the job options' size is %zu; start from PTQ_JOB_OPTIONS_INIT",
                        options->size);

    bool unknown = options->flags & ~(uint64_t)PTQ_JOB_DRY_RUN;
    for (size_t i = sizeof *options; i < options->size; i++)
        unknown |= ((const uint8_t *)options)[i] != 0;
    if (unknown)
        return ptq_fail(err, PTQ_ERR_USAGE, "the job options need a later version than %s",
                        ptq_version());
    *dry_run = options->flags & PTQ_JOB_DRY_RUN;
    return PTQ_OK;
}

static ptq_status require_model(const ptq_config *config, ptq_error *err)
{
    return config->options.model ? PTQ_OK : ptq_options_require_paths(&config->options, err);
}

static ptq_status check_description(const ptq_config *config, ptq_style style, ptq_error *err)
{
    if (style != PTQ_STYLE_TEXT && style != PTQ_STYLE_JSON)
        return ptq_fail(err, PTQ_ERR_USAGE, "the style must be PTQ_STYLE_TEXT or PTQ_STYLE_JSON");
    return require_model(config, err);
}

typedef ptq_status (*reporting_job)(const ptq_engine *, const ptq_options *, bool, ptq_report *,
                                    ptq_error *);

static ptq_status fill_report(reporting_job job, ptq_context *context, const ptq_config *config,
                              const ptq_job_options *options, ptq_report *report)
{
    ptq_error *err = &context->err;
    bool dry_run;

    PTQ_TRY_MEMORY(report, err);
    PTQ_TRY(ptq_api_read_options(options, &dry_run, err));
    PTQ_TRY(ptq_options_require_paths(&config->options, err));
    PTQ_TRY(ptq_api_start_threads(context));
    PTQ_TRY(job(&context->engine, &config->options, dry_run, report, err));
    return ptq_api_log(context, report->warnings.items, report->warnings.count);
}

static ptq_status make_report(reporting_job job, ptq_context *context, const ptq_config *config,
                              const ptq_job_options *options, ptq_report **report)
{
    ptq_report *made = calloc(1, sizeof *made);
    const ptq_status status = fill_report(job, context, config, options, made);

    if (status != PTQ_OK)
        ptq_report_free(made);
    *report = status == PTQ_OK ? made : NULL;
    return ptq_api_end(context, status);
}

ptq_status ptq_run(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                   ptq_report **report)
{
    PTQ_NEED(context, config && report);
    return make_report(ptq_job_quantize, context, config, options, report);
}

ptq_status ptq_check(ptq_context *context, const ptq_config *config, const ptq_job_options *options,
                     ptq_report **report)
{
    PTQ_NEED(context, config && report);
    return make_report(ptq_job_check, context, config, options, report);
}

static ptq_status infer(ptq_context *context, const ptq_config *config,
                        const ptq_job_options *options, ptq_infer_files files, ptq_report *report)
{
    ptq_error *err = &context->err;
    bool dry_run;

    PTQ_TRY(ptq_api_read_options(options, &dry_run, err));
    PTQ_TRY(require_model(config, err));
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
    ptq_status status = require_model(config, &context->err);
    if (status == PTQ_OK)
        status = ptq_job_init(&config->options, &made, &context->err);
    return ptq_api_end_with_text(context, status, &made, text);
}
