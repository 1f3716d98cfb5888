#include "batch/cache.h"

#include "base/files/mapping.h"
#include "batch/pass_digest.h"
#include "job/report_files.h"

typedef struct cached_job {
    ptq_cache_hooks hooks; /* first, so that the job's calls lead back here */
    ptq_cache *cache;
    const ptq_options *options;
    ptq_digest engine;
    bool uses_folder; /* there is one, and the job has its `keys` */
    ptq_job_keys keys;
    bool has_statistics_key;
    ptq_digest statistics_key; /* of the pass that was last looked for */
} cached_job;

void ptq_cache_free(ptq_cache *cache)
{
    ptq_arena_free(&cache->contents.arena);
    for (size_t i = 0; i < PTQ_RECENT_STATISTICS; i++) {
        ptq_buffer_free(&cache->of_sources.entries[i]);
        ptq_buffer_free(&cache->of_transforms.entries[i]);
    }
}

/* Work on inputs that were replaced meanwhile belongs to neither the old key nor the new. */
static ptq_status check_unchanged(const cached_job *job, ptq_error *err)
{
    ptq_job_keys now;

    PTQ_TRY(ptq_job_keys_make(job->options, job->engine, &job->cache->contents, &now, err));
    if (!ptq_digest_equal(now.result, job->keys.result))
        return ptq_fail(err, PTQ_ERR_DATA, "the job's inputs changed while it ran");
    return PTQ_OK;
}

static void discard(ptq_named_statistics *named)
{
    ptq_arena_free(&named->arena);
    *named = (ptq_named_statistics){0};
}

/* An entry's provenance is its key, so that one under another's name is not believed. */
static bool decode(ptq_bytes entry, ptq_digest key, ptq_named_statistics *named)
{
    ptq_error damage;
    const bool found = ptq_named_statistics_decode(named, entry, &damage) == PTQ_OK &&
                       ptq_digest_equal(named->provenance.model, key);

    if (!found)
        discard(named);
    return found;
}

static ptq_recent_statistics *recent_for(const cached_job *job, const ptq_float_pass *pass)
{
    return pass->is_transformed ? &job->cache->of_transforms : &job->cache->of_sources;
}

static bool load_statistics(const cached_job *job, const ptq_float_pass *pass,
                            ptq_named_statistics *named)
{
    const ptq_recent_statistics *recent = recent_for(job, pass);
    const ptq_digest key = job->statistics_key;
    ptq_bytes entry;

    for (size_t i = 0; i < PTQ_RECENT_STATISTICS; i++) {
        entry = (ptq_bytes){(const uint8_t *)recent->entries[i].data, recent->entries[i].size};
        if (ptq_digest_equal(recent->keys[i], key))
            return decode(entry, key, named);
    }
    if (!job->uses_folder ||
        !ptq_cache_entry_map(ptq_cache_entry_path(&job->cache->folder, key).text, &entry))
        return false;
    const bool found = decode(entry, key, named);
    ptq_file_unmap(&entry);
    return found;
}

/* The graph that they are of may lack the integer tensors that follow from shapes. */
static ptq_status add_missing(ptq_named_statistics *named, const ptq_observed_tensors *tensors,
                              ptq_error *err)
{
    ptq_arena *arena = &named->arena;
    ptq_names present = {0};

    for (size_t i = 0; i < named->entries.count; i++)
        PTQ_TRY(ptq_names_set(&present, arena, named->entries.items[i].name, named, err));
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->items[i].name;

        if (ptq_names_get(&present, name))
            continue;
        PTQ_TRY_MEMORY(name = ptq_arena_printf(arena, "%s", name), err);
        PTQ_PUSH(named->entries, arena, err, (ptq_observed_tensor){name, NULL});
    }
    return PTQ_OK;
}

/* Without a key the job makes its own pass, which reports a bad sample with its place. */
static ptq_status find_among_targets(cached_job *job, const ptq_float_pass *pass,
                                     ptq_named_statistics *named, ptq_error *err)
{
    ptq_named_statistics tensors = {0};

    job->statistics_key = job->engine;

    ptq_status status = ptq_pass_digest(pass, &job->statistics_key, &tensors, err);
    job->has_statistics_key = status == PTQ_OK;
    if (status == PTQ_OK && load_statistics(job, pass, named))
        status = add_missing(named, &tensors.entries, err);
    if (status != PTQ_OK)
        discard(named);
    discard(&tensors);
    return status == PTQ_ERR_CANCELLED ? status : PTQ_OK;
}

static ptq_status find_statistics(ptq_cache_hooks *hooks, const ptq_float_pass *pass,
                                  ptq_named_statistics *named, ptq_error *err)
{
    cached_job *job = (cached_job *)hooks;

    if (hooks->among_targets)
        return find_among_targets(job, pass, named, err);
    job->statistics_key = job->keys.statistics;
    ptq_digest_add(&job->statistics_key, &pass->variant, sizeof pass->variant);
    job->has_statistics_key = true;
    load_statistics(job, pass, named);
    return PTQ_OK;
}

static ptq_status store_statistics(const cached_job *job, const ptq_buffer *bytes, ptq_error *err)
{
    const ptq_cache_folder *folder = &job->cache->folder;
    const ptq_entry_path path = ptq_cache_entry_path(folder, job->statistics_key);

    PTQ_TRY(check_unchanged(job, err));
    PTQ_TRY(ptq_cache_make_room(folder, bytes->size, err));
    return ptq_file_replace(path.text, bytes->data, bytes->size, err);
}

/* Takes the bytes, and gives back those that they replace. */
static void remember(ptq_recent_statistics *recent, ptq_digest key, ptq_buffer *bytes)
{
    const ptq_buffer replaced = recent->entries[recent->oldest];

    recent->keys[recent->oldest] = key;
    recent->entries[recent->oldest] = *bytes;
    recent->oldest = (recent->oldest + 1) % PTQ_RECENT_STATISTICS;
    *bytes = replaced;
}

static void keep_statistics(ptq_cache_hooks *hooks, const ptq_float_pass *pass,
                            const ptq_named_statistics *named)
{
    const cached_job *job = (cached_job *)hooks;
    ptq_named_statistics keyed = *named;
    ptq_buffer bytes = {0};
    ptq_error err;

    if (!job->has_statistics_key)
        return;
    keyed.provenance.model = job->statistics_key;

    const bool encoded = ptq_named_statistics_encode(&keyed, &bytes, &err) == PTQ_OK;
    if (job->uses_folder && (!encoded || store_statistics(job, &bytes, &err) != PTQ_OK))
        job->cache->trouble = err;
    if (hooks->among_targets && encoded)
        remember(recent_for(job, pass), job->statistics_key, &bytes);
    ptq_buffer_free(&bytes);
}

/* What a metric computes may change at any time, and nothing here would show it. */
static bool has_reusable_result(const cached_job *job)
{
    return job->uses_folder && !job->options->metric;
}

static void keep_result(ptq_cache_hooks *hooks, const ptq_staging *staging,
                        const ptq_report *report)
{
    const cached_job *job = (cached_job *)hooks;
    ptq_error err;

    if (!has_reusable_result(job))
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
    return ptq_result_files_publish(job->options, report, staging, err);
}

/* Without keys a job runs as ever, and a broken one gives its own message. */
static ptq_status make_keys(cached_job *job, const ptq_engine *engine, ptq_error *err)
{
    static const char stage[] = "looking in the cache";
    ptq_cache *cache = job->cache;

    cache->contents.pool = engine->pool;
    PTQ_TRY(ptq_progress_report(&engine->progress, stage, 0, 1, err));

    const ptq_status status =
        ptq_job_keys_make(job->options, job->engine, &cache->contents, &job->keys, err);
    if (status == PTQ_ERR_CANCELLED)
        return status;
    job->uses_folder = status == PTQ_OK;
    if (status != PTQ_OK)
        cache->trouble = *err;
    return ptq_progress_report(&engine->progress, stage, 1, 1, err);
}

ptq_status ptq_cache_quantize(ptq_cache *cache, const ptq_engine *engine,
                              const ptq_options *options, bool among_targets, ptq_report *report,
                              ptq_error *err)
{
    const double started = ptq_seconds();
    cached_job job = {.hooks = {among_targets, find_statistics, keep_statistics, keep_result},
                      .cache = cache,
                      .options = options,
                      .engine = ptq_engine_digest(engine)};
    ptq_options with_hooks = *options;
    ptq_staging staging = {0};
    ptq_status status = cache->folder.most_bytes ? make_keys(&job, engine, err) : PTQ_OK;

    if (status == PTQ_OK && has_reusable_result(&job))
        status = restore(&job, started, &staging, report, err);
    ptq_staging_close(&staging);
    with_hooks.hooks = job.uses_folder || among_targets ? &job.hooks : NULL;
    if (status == PTQ_OK && !report->cached)
        status = ptq_job_quantize(engine, &with_hooks, false, report, err);
    return status;
}
