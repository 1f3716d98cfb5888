#include "batch/cache.h"

#include "base/files/mapping.h"
#include "job/cache_hooks.h"
#include "job/report_files.h"

typedef struct cached_job {
    ptq_cache_hooks hooks; /* first, so that the job's calls lead back here */
    ptq_cache *cache;
    const ptq_options *options;
    ptq_digest engine;
    ptq_job_keys keys;
} cached_job;

/* Work on inputs that were replaced meanwhile belongs to neither the old key nor the new. */
static ptq_status check_unchanged(const cached_job *job, ptq_error *err)
{
    ptq_job_keys now;

    PTQ_TRY(ptq_job_keys_make(job->options, job->engine, &job->cache->contents, &now, err));
    if (!ptq_digest_equal(now.result, job->keys.result))
        return ptq_fail(err, PTQ_ERR_DATA, "the job's inputs changed while it ran");
    return PTQ_OK;
}

static ptq_digest statistics_key(const cached_job *job, ptq_digest variant)
{
    ptq_digest key = job->keys.statistics;

    ptq_digest_add(&key, &variant, sizeof variant);
    return key;
}

/* An entry's provenance is its key, so that one under another's name is not believed. */
static bool find_statistics(ptq_cache_hooks *hooks, ptq_digest variant, ptq_named_statistics *named)
{
    cached_job *job = (cached_job *)hooks;
    const ptq_digest key = statistics_key(job, variant);
    ptq_bytes entry;
    ptq_error damage;

    if (!ptq_cache_entry_map(ptq_cache_entry_path(&job->cache->folder, key).text, &entry))
        return false;
    const bool found = ptq_named_statistics_decode(named, entry, &damage) == PTQ_OK &&
                       ptq_digest_equal(named->provenance.model, key);
    ptq_file_unmap(&entry);
    if (!found) {
        ptq_arena_free(&named->arena);
        *named = (ptq_named_statistics){0};
    }
    return found;
}

static ptq_status store_statistics(cached_job *job, const ptq_named_statistics *named,
                                   ptq_buffer *bytes, ptq_error *err)
{
    const ptq_cache_folder *folder = &job->cache->folder;
    const ptq_entry_path path = ptq_cache_entry_path(folder, named->provenance.model);

    PTQ_TRY(check_unchanged(job, err));
    PTQ_TRY(ptq_named_statistics_encode(named, bytes, err));
    PTQ_TRY(ptq_cache_make_room(folder, bytes->size, err));
    return ptq_file_replace(path.text, bytes->data, bytes->size, err);
}

static void keep_statistics(ptq_cache_hooks *hooks, ptq_digest variant,
                            const ptq_named_statistics *named)
{
    cached_job *job = (cached_job *)hooks;
    ptq_named_statistics keyed = *named;
    ptq_buffer bytes = {0};
    ptq_error err;

    keyed.provenance.model = statistics_key(job, variant);
    if (store_statistics(job, &keyed, &bytes, &err) != PTQ_OK)
        job->cache->trouble = err;
    ptq_buffer_free(&bytes);
}

/* What a metric computes may change at any time, and nothing here would show it. */
static bool has_reusable_result(const ptq_options *options)
{
    return !options->metric;
}

static void keep_result(ptq_cache_hooks *hooks, const ptq_staging *staging,
                        const ptq_report *report)
{
    const cached_job *job = (cached_job *)hooks;
    ptq_error err;

    if (!has_reusable_result(job->options))
        return;
    if (check_unchanged(job, &err) != PTQ_OK ||
        ptq_result_store(&job->cache->folder, &job->keys, job->options, staging, report, &err) !=
            PTQ_OK)
        job->cache->trouble = err;
}

static ptq_status restore(const cached_job *job, double started, ptq_staging *staging,
                          ptq_report *report, ptq_error *err)
{
    PTQ_TRY(
        ptq_result_restore(&job->cache->folder, &job->keys, job->options, staging, report, err));
    if (!report->cached)
        return PTQ_OK;
    report->seconds = ptq_seconds() - started;
    PTQ_TRY(ptq_report_files_write(job->options, report, err));
    return ptq_staging_publish(staging, err);
}

ptq_status ptq_cache_quantize(ptq_cache *cache, const ptq_engine *engine,
                              const ptq_options *options, ptq_report *report, ptq_error *err)
{
    const double started = ptq_seconds();
    cached_job job = {.hooks = {find_statistics, keep_statistics, keep_result},
                      .cache = cache,
                      .options = options,
                      .engine = ptq_engine_digest(engine)};
    ptq_options with_hooks = *options;
    ptq_staging staging = {0};

    cache->contents.pool = engine->pool;

    ptq_status status = ptq_job_keys_make(options, job.engine, &cache->contents, &job.keys, err);
    if (status == PTQ_ERR_CANCELLED)
        return status;
    /* Without keys it runs as ever, and a broken job gives its own message. */
    if (status != PTQ_OK) {
        cache->trouble = *err;
        return ptq_job_quantize(engine, options, false, report, err);
    }

    if (has_reusable_result(options))
        status = restore(&job, started, &staging, report, err);
    ptq_staging_close(&staging);
    with_hooks.hooks = &job.hooks;
    if (status == PTQ_OK && !report->cached)
        status = ptq_job_quantize(engine, &with_hooks, false, report, err);
    return status;
}
