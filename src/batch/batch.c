#include "batch/batch.h"

#include "batch/targets.h"
#include "job/report_files.h"
#include "report/json.h"
#include "report/text.h"

#include <libgen.h>
#include <string.h>

void ptq_batch_clear(ptq_batch *batch)
{
    for (size_t i = 0; i < batch->entries.count; i++) {
        ptq_batch_entry *entry = batch->entries.items[i];

        for (size_t j = 0; j < entry->jobs.count; j++)
            ptq_arena_free(&entry->jobs.items[j]->report.arena);
        ptq_options_free(&entry->options);
    }
    ptq_cache_free(&batch->cache);
    ptq_arena_free(&batch->arena);
    *batch = (ptq_batch){0};
}

static void forget_outcome(ptq_batch_job *job)
{
    ptq_arena_free(&job->report.arena);
    job->report = (ptq_report){0};
    job->outcome = (ptq_outcome){.name = job->outcome.name};
}

ptq_outcome ptq_batch_failure(ptq_batch *batch, ptq_status status, const ptq_error *err)
{
    ptq_buffer line = {0};

    ptq_text_escape(&line, err->message);
    const char *error = line.failed ? NULL : ptq_arena_text(&batch->arena, line.data, line.size);
    ptq_buffer_free(&line);
    return (ptq_outcome){.status = error ? status : PTQ_ERR_MEMORY,
                         .error = error ? error : "out of memory"};
}

static void replace_outcome(ptq_batch_job *job, const char *name, ptq_outcome outcome)
{
    forget_outcome(job);
    job->outcome = outcome;
    job->outcome.name = name;
}

void ptq_batch_record_failure(ptq_batch *batch, ptq_batch_job *job, ptq_status status,
                              const ptq_error *err)
{
    replace_outcome(job, job->outcome.name, ptq_batch_failure(batch, status, err));
}

/* As "job.yaml[resnet, openvino]"; NULL when memory runs out. */
static const char *name_job(const ptq_batch_entry *entry, ptq_target_name target, ptq_arena *arena)
{
    const char *last = entry->options.more_targets.count ? ptq_target_word(target) : "";

    if (!*entry->labels && !*last)
        return entry->origin;
    return ptq_arena_printf(arena, "%s[%s%s%s]", entry->origin, entry->labels,
                            *entry->labels && *last ? ", " : "", last);
}

ptq_status ptq_batch_list_jobs(ptq_batch *batch, ptq_batch_entry *entry, ptq_batch_jobs *jobs,
                               ptq_error *err)
{
    const size_t count = ptq_options_target_count(&entry->options);
    ptq_arena *arena = &batch->arena;

    batch->prepared = false;
    for (size_t i = 0; i < count; i++) {
        ptq_batch_job *job;

        if (i == entry->jobs.count) {
            PTQ_NEW(job, arena, 1, err);
            PTQ_PUSH(entry->jobs, arena, err, job);
        }
        job = entry->jobs.items[i];
        PTQ_TRY(ptq_options_for_target(&entry->options, i, arena, &job->options, err));
        job->unreadable = entry->failure.error;
        job->among_targets = count > 1 || entry->has_target_axis;

        const char *name = name_job(entry, job->options.target, arena);
        PTQ_TRY_MEMORY(name, err);
        if (!job->outcome.name || strcmp(name, job->outcome.name) != 0)
            replace_outcome(job, name, entry->failure);
        PTQ_PUSH(*jobs, arena, err, job);
    }
    return PTQ_OK;
}

ptq_status ptq_batch_set_all(ptq_batch *batch, ptq_setter *set, const char *key, const char *value,
                             ptq_error *err)
{
    ptq_batch_jobs jobs = {0};

    for (size_t i = 0; i < batch->entries.count; i++) {
        PTQ_TRY(set(&batch->entries.items[i]->options, key, value, err));
        PTQ_TRY(ptq_batch_list_jobs(batch, batch->entries.items[i], &jobs, err));
    }
    batch->jobs = jobs;
    return PTQ_OK;
}

/* The user has asked for files there, and cleaning the outputs cleans the cache too. */
static ptq_status place_cache(ptq_batch *batch, ptq_error *err)
{
    for (size_t i = 0; i < batch->jobs.count && !batch->cache.folder.path; i++) {
        const ptq_batch_job *job = batch->jobs.items[i];

        if (job->unreadable || !job->options.output)
            continue;
        char *output = ptq_arena_printf(&batch->arena, "%s", job->options.output);
        PTQ_TRY_MEMORY(output, err);
        batch->cache.folder.path =
            ptq_arena_printf(&batch->arena, "%s/.ptq-cache", dirname(output));
        PTQ_TRY_MEMORY(batch->cache.folder.path, err);
    }
    return PTQ_OK;
}

ptq_status ptq_batch_survey(const ptq_batch *batch, ptq_guard *guard, ptq_error *err)
{
    for (size_t i = 0; i < batch->jobs.count; i++) {
        const ptq_batch_job *job = batch->jobs.items[i];

        PTQ_TRY(
            ptq_guard_add_job(guard, job->outcome.name, &job->options, batch->only_checks, err));
    }
    return ptq_guard_survey(guard, err);
}

ptq_status ptq_batch_make_ready(ptq_batch *batch, ptq_error *err)
{
    ptq_guard guard = {0};

    if (batch->prepared)
        return PTQ_OK;
    ptq_status status = ptq_batch_survey(batch, &guard, err);
    if (status == PTQ_OK)
        status = ptq_guard_check_between_jobs(&guard, err);
    ptq_arena_free(&guard.arena);
    PTQ_TRY(status);
    PTQ_TRY(place_cache(batch, err));
    batch->prepared = true;
    return PTQ_OK;
}

ptq_options ptq_batch_own_options(const ptq_batch_job *job)
{
    ptq_options own = job->options;

    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_is_shared(key))
            ptq_key_set_path(key, &own, NULL);
    return own;
}

static ptq_status run_job(ptq_batch *batch, ptq_batch_job *job, const ptq_engine *engine,
                          bool dry_run, ptq_guard *guard, ptq_error *err)
{
    const ptq_options own = ptq_batch_own_options(job);

    PTQ_TRY(ptq_job_begin(guard, &job->options, batch->only_checks, dry_run, err));
    if (!dry_run)
        PTQ_TRY(ptq_guard_sweep(guard, &batch->swept, &batch->arena, err));
    if (batch->only_checks)
        return ptq_job_check(engine, &own, dry_run, &job->report, err);
    if ((batch->cache.folder.most_bytes || job->among_targets) && !dry_run)
        return ptq_cache_quantize(&batch->cache, engine, &own, job->among_targets, &job->report,
                                  err);
    return ptq_job_quantize(engine, &own, dry_run, &job->report, err);
}

ptq_status ptq_batch_perform(ptq_batch *batch, ptq_batch_job *job, const ptq_engine *engine,
                             bool dry_run, ptq_error *err)
{
    const ptq_options own = ptq_batch_own_options(job);
    ptq_guard guard = {0};
    ptq_status status = PTQ_OK;

    if (job->unreadable) {
        /* Only for the guard: the job has its error already. */
        ptq_job_begin(&guard, &job->options, batch->only_checks, dry_run, err);
    } else {
        forget_outcome(job);
        batch->cache.trouble.message[0] = 0;
        status = run_job(batch, job, engine, dry_run, &guard, err);
        if (status == PTQ_OK)
            job->outcome.report = &job->report;
        else
            ptq_batch_record_failure(batch, job, status, err);
    }
    if (job->outcome.error && !dry_run)
        ptq_report_files_fail(&guard, &own, &job->outcome);
    ptq_arena_free(&guard.arena);
    return status == PTQ_ERR_CANCELLED ? status : PTQ_OK;
}

static ptq_digest identity_of(const ptq_batch_job *job)
{
    ptq_digest identity = ptq_build_digest();

    ptq_digest_add_text(&identity, job->outcome.name);
    return identity;
}

ptq_status ptq_batch_job_pack(const ptq_batch_job *job, ptq_buffer *out, ptq_error *err)
{
    const ptq_digest identity = identity_of(job);

    if (!job->outcome.report && !job->outcome.error)
        return ptq_fail(err, PTQ_ERR_USAGE, "%s: the job has not run", job->outcome.name);
    ptq_buffer_append(out, &identity, sizeof identity);
    ptq_put_number(out, job->outcome.status);
    if (job->outcome.report)
        PTQ_TRY(ptq_report_put(out, job->outcome.report, NULL, err));
    else
        ptq_put_text(out, job->outcome.error);
    ptq_put_seal(out);
    return ptq_buffer_check(out, err);
}

ptq_status ptq_batch_job_unpack(ptq_batch *batch, ptq_batch_job *job, ptq_bytes packed,
                                ptq_error *err)
{
    ptq_cursor in = ptq_unseal(packed);
    ptq_outcome outcome = {.name = job->outcome.name};
    ptq_digest identity;

    ptq_take_bytes(&in, &identity, sizeof identity);
    ptq_expect(&in, ptq_digest_equal(identity, identity_of(job)));
    outcome.status = (ptq_status)ptq_take_number(&in);
    forget_outcome(job);
    if (outcome.status == PTQ_OK) {
        PTQ_TRY(ptq_report_take(&in, &job->report, err));
        outcome.report = &job->report;
    } else {
        PTQ_TRY_MEMORY(outcome.error = ptq_take_text(&in, &batch->arena), err);
    }
    if (in.failed)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: this outcome is damaged, or of another job or another build of ptq; "
                        "install the same package on every machine",
                        outcome.name);
    job->outcome = outcome;
    return PTQ_OK;
}
