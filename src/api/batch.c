#include "api/handles.h"
#include "report/markdown.h"

#include "batch/batch.h"
#include "config/load.h"

#include <stdlib.h>
#include <string.h>

ptq_status ptq_batch_create(ptq_context *context, ptq_batch_kind kind, ptq_batch **batch)
{
    PTQ_NEED(context, batch);
    *batch = NULL;
    if (kind != PTQ_BATCH_RUN && kind != PTQ_BATCH_CHECK)
        return ptq_api_end(context, ptq_fail(&context->err, PTQ_ERR_USAGE,
                                             "unknown kind %d; pass a ptq_batch_kind", (int)kind));
    *batch = calloc(1, sizeof **batch);
    if (!*batch)
        return ptq_api_end(context, ptq_no_memory(&context->err));
    (*batch)->only_checks = kind == PTQ_BATCH_CHECK;
    return PTQ_OK;
}

void ptq_batch_free(ptq_batch *batch)
{
    if (batch)
        ptq_batch_clear(batch);
    free(batch);
}

ptq_status ptq_batch_add(ptq_context *context, ptq_batch *batch, const char *path)
{
    PTQ_NEED(context, batch && path);
    return ptq_api_end(context, ptq_batch_read_path(batch, path, &context->err));
}

ptq_status ptq_batch_add_yaml(ptq_context *context, ptq_batch *batch, const char *name,
                              const char *yaml)
{
    PTQ_NEED(context, batch && name && yaml);

    const ptq_bytes text = {(const uint8_t *)yaml, strlen(yaml)};
    return ptq_api_end(context, ptq_batch_read_text(batch, name, NULL, text, &context->err));
}

ptq_status ptq_batch_add_model(ptq_context *context, ptq_batch *batch, const char *model)
{
    PTQ_NEED(context, batch && model);
    return ptq_api_end(context, ptq_batch_read_model(batch, model, &context->err));
}

ptq_status ptq_batch_set(ptq_context *context, ptq_batch *batch, const char *key, const char *value)
{
    PTQ_NEED(context, batch && key && value);
    return ptq_api_end(context,
                       ptq_batch_set_all(batch, ptq_options_set, key, value, &context->err));
}

ptq_status ptq_batch_set_yaml(ptq_context *context, ptq_batch *batch, const char *key,
                              const char *yaml)
{
    PTQ_NEED(context, batch && key && yaml);
    return ptq_api_end(context,
                       ptq_batch_set_all(batch, ptq_options_set_yaml, key, yaml, &context->err));
}

ptq_status ptq_batch_set_cache(ptq_context *context, ptq_batch *batch, const char *folder,
                               uint64_t most_bytes)
{
    const uint64_t usual_bytes = (uint64_t)4 << 30;

    PTQ_NEED(context, batch && (!folder || *folder));
    const char *path = folder ? ptq_arena_printf(&batch->arena, "%s", folder) : NULL;
    if (folder && !path)
        return ptq_api_end(context, ptq_no_memory(&context->err));
    batch->cache.folder = (ptq_cache_folder){path, most_bytes ? most_bytes : usual_bytes};
    batch->prepared = false;
    return PTQ_OK;
}

static ptq_batch_job *job_at(const ptq_batch *batch, size_t index)
{
    return index < ptq_batch_count(batch) ? batch->jobs.items[index] : NULL;
}

static ptq_status find_job(const ptq_batch *batch, size_t index, ptq_batch_job **job,
                           ptq_error *err)
{
    *job = job_at(batch, index);
    return *job ? PTQ_OK : ptq_fail(err, PTQ_ERR_USAGE, "the batch has no job %zu", index);
}

static ptq_status log_cache_trouble(ptq_context *context, ptq_batch *batch,
                                    const ptq_batch_job *job)
{
    ptq_error *trouble = &batch->cache.trouble;

    if (!trouble->message[0])
        return PTQ_OK;
    ptq_error_locate(trouble, "%s is not kept in the cache %s", job->outcome.name,
                     batch->cache.folder.path);
    return ptq_api_log(context, &(ptq_warning){trouble->message, false}, 1);
}

static ptq_status run_job(ptq_context *context, ptq_batch *batch, const ptq_job_options *options,
                          size_t index)
{
    ptq_error *err = &context->err;
    ptq_batch_job *job;
    bool dry_run;

    PTQ_TRY(ptq_api_read_options(options, &dry_run, err));
    PTQ_TRY(find_job(batch, index, &job, err));
    PTQ_TRY(ptq_batch_make_ready(batch, err));
    PTQ_TRY(ptq_api_start_threads(context));
    PTQ_TRY(ptq_pool_poll(context->engine.pool, err));
    job->options.metric = context->metric;
    PTQ_TRY(ptq_batch_perform(batch, job, &context->engine, dry_run || context->engine.team.member,
                              err));
    if (!job->outcome.report)
        return PTQ_OK;
    PTQ_TRY(ptq_api_log(context, job->report.warnings.items, job->report.warnings.count));
    return log_cache_trouble(context, batch, job);
}

ptq_status ptq_batch_prepare(ptq_context *context, ptq_batch *batch)
{
    PTQ_NEED(context, batch);
    return ptq_api_end(context, ptq_batch_make_ready(batch, &context->err));
}

ptq_status ptq_batch_run_job(ptq_context *context, ptq_batch *batch, const ptq_job_options *options,
                             size_t index)
{
    PTQ_NEED(context, batch);
    return ptq_api_end(context, run_job(context, batch, options, index));
}

ptq_status ptq_batch_finish(ptq_context *context, ptq_batch *batch, const ptq_job_options *options)
{
    bool dry_run;

    PTQ_NEED(context, batch);
    PTQ_TRY(ptq_api_end(context, ptq_api_read_options(options, &dry_run, &context->err)));
    return ptq_api_end(
        context, (dry_run ? ptq_batch_make_ready : ptq_batch_write_reports)(batch, &context->err));
}

/* The jobs from `first` on fail as the call has. */
static void give_up(const ptq_context *context, ptq_batch *batch, size_t first, ptq_status status)
{
    ptq_error ignored;

    for (size_t i = first; i < batch->jobs.count; i++)
        if (!batch->jobs.items[i]->unreadable)
            ptq_batch_record_failure(batch, batch->jobs.items[i], status, &context->err);
    ptq_batch_write_reports(batch, &ignored);
}

ptq_status ptq_batch_run(ptq_context *context, ptq_batch *batch, const ptq_job_options *options)
{
    bool dry_run;

    PTQ_NEED(context, batch);
    PTQ_TRY(ptq_api_end(context, ptq_api_read_options(options, &dry_run, &context->err)));
    for (size_t i = 0; i < batch->jobs.count; i++) {
        const ptq_status status = ptq_batch_run_job(context, batch, options, i);

        if (status != PTQ_OK && !dry_run)
            give_up(context, batch, i, status);
        PTQ_TRY(status);
    }
    return ptq_batch_finish(context, batch, options);
}

size_t ptq_batch_count(const ptq_batch *batch)
{
    return batch ? batch->jobs.count : 0;
}

static ptq_outcome outcome_at(const ptq_batch *batch, size_t index)
{
    const ptq_batch_job *job = job_at(batch, index);

    return job ? job->outcome : (ptq_outcome){.status = PTQ_ERR_USAGE};
}

const char *ptq_batch_name(const ptq_batch *batch, size_t index)
{
    return outcome_at(batch, index).name;
}

ptq_status ptq_batch_status(const ptq_batch *batch, size_t index)
{
    return outcome_at(batch, index).status;
}

const char *ptq_batch_error(const ptq_batch *batch, size_t index)
{
    return outcome_at(batch, index).error;
}

const ptq_report *ptq_batch_report(const ptq_batch *batch, size_t index)
{
    return outcome_at(batch, index).report;
}

static ptq_status render(const ptq_batch *batch, ptq_style style, ptq_buffer *out, ptq_error *err)
{
    if (style == PTQ_STYLE_TEXT)
        return ptq_batch_describe(batch, ptq_outcomes_table, out, err);
    if (style == PTQ_STYLE_LINE)
        return ptq_batch_describe(batch, ptq_outcomes_line, out, err);
    if (style == PTQ_STYLE_MARKDOWN)
        return ptq_batch_describe(batch, ptq_outcomes_markdown, out, err);
    return ptq_fail(err, PTQ_ERR_USAGE,
                    "the style must be PTQ_STYLE_TEXT, PTQ_STYLE_LINE or PTQ_STYLE_MARKDOWN");
}

ptq_status ptq_batch_render(ptq_context *context, const ptq_batch *batch, ptq_style style,
                            char **text)
{
    ptq_buffer made = {0};

    PTQ_NEED(context, batch && text);
    return ptq_api_end_with_text(context, render(batch, style, &made, &context->err), &made, text);
}

ptq_status ptq_batch_export(ptq_context *context, const ptq_batch *batch, size_t index,
                            char **bytes, size_t *size)
{
    ptq_buffer made = {0};
    ptq_batch_job *job;

    PTQ_NEED(context, batch && bytes && size);
    ptq_status status = find_job(batch, index, &job, &context->err);
    if (status == PTQ_OK)
        status = ptq_batch_job_pack(job, &made, &context->err);
    status = ptq_api_end_with_text(context, status, &made, bytes);
    *size = made.size;
    return status;
}

ptq_status ptq_batch_import(ptq_context *context, ptq_batch *batch, size_t index, const void *bytes,
                            size_t size)
{
    ptq_batch_job *job;

    PTQ_NEED(context, batch && bytes);
    PTQ_TRY(ptq_api_end(context, find_job(batch, index, &job, &context->err)));
    return ptq_api_end(context,
                       ptq_batch_job_unpack(batch, job, (ptq_bytes){bytes, size}, &context->err));
}

ptq_status ptq_batch_fail(ptq_context *context, ptq_batch *batch, size_t index, ptq_status status,
                          const char *message)
{
    ptq_batch_job *job;
    ptq_error failure;

    PTQ_NEED(context, batch && status && message);
    PTQ_TRY(ptq_api_end(context, find_job(batch, index, &job, &context->err)));
    ptq_error_set(&failure, "%s: %s", job->outcome.name, message);
    ptq_batch_record_failure(batch, job, status, &failure);
    return PTQ_OK;
}
