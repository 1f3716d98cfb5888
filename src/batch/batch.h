/* Many jobs, of which any may fail without stopping the rest. */
#ifndef PTQ_BATCH_BATCH_H
#define PTQ_BATCH_BATCH_H

#include "batch/cache.h"
#include "config/keys.h"
#include "report/outcome.h"

typedef struct ptq_batch_job {
    ptq_options options; /* of one target; they point into its entry's */
    bool unreadable;     /* its config is broken, so it failed as it was added */
    bool among_targets;  /* other jobs differ from it in their target */
    ptq_report report;
    ptq_outcome outcome;
} ptq_batch_job;

typedef PTQ_LIST(ptq_batch_job *) ptq_batch_jobs;

/* What was added: a config, or one combination of its matrix. It has a job for each target. */
typedef struct ptq_batch_entry {
    const char *origin; /* the config's name */
    const char *labels; /* of its choices, as "resnet, int4"; empty without a matrix */
    bool has_target_axis;
    ptq_options options;
    ptq_outcome failure; /* of reading it; without an error where that went well */
    ptq_batch_jobs jobs; /* there may be more than it has targets, from an earlier list */
} ptq_batch_entry;

/* A zeroed one is empty, and has no cache. */
typedef struct ptq_batch {
    ptq_arena arena;
    bool only_checks;
    PTQ_LIST(ptq_batch_entry *) entries;
    ptq_batch_jobs jobs; /* those of the entries, in order */
    bool prepared;
    ptq_names swept; /* the folders of outputs that are free of what killed runs left */
    ptq_cache cache; /* a folder without a path goes beside the first job's output */
} ptq_batch;

void ptq_batch_clear(ptq_batch *batch);

/* A config's jobs, or those of a folder's configs. What cannot be read becomes a failed job. */
ptq_status ptq_batch_read_path(ptq_batch *batch, const char *path, ptq_error *err);

/* The same for a config's text, with paths from the file `source`, or for NULL from the working
 * folder. */
ptq_status ptq_batch_read_text(ptq_batch *batch, const char *name, const char *source,
                               ptq_bytes text, ptq_error *err);

/* An entry that has only its `model` set. */
ptq_status ptq_batch_read_model(ptq_batch *batch, const char *model, ptq_error *err);

/* Appends the entry's jobs to `jobs`, as its options now give them. A job whose name stays keeps
 * its outcome. */
ptq_status ptq_batch_list_jobs(ptq_batch *batch, ptq_batch_entry *entry, ptq_batch_jobs *jobs,
                               ptq_error *err);

/* Changes a setting of every entry, and with `target` perhaps the number of jobs. */
typedef ptq_status ptq_setter(ptq_options *options, const char *key, const char *value,
                              ptq_error *err);
ptq_status ptq_batch_set_all(ptq_batch *batch, ptq_setter *set, const char *key, const char *value,
                             ptq_error *err);

/* The failure that `err` holds, without a name. */
ptq_outcome ptq_batch_failure(ptq_batch *batch, ptq_status status, const ptq_error *err);

/* Makes the failure that `err` holds the job's outcome. */
void ptq_batch_record_failure(ptq_batch *batch, ptq_batch_job *job, ptq_status status,
                              const ptq_error *err);

/* Fills an empty guard with the files of all the jobs. */
ptq_status ptq_batch_survey(const ptq_batch *batch, ptq_guard *guard, ptq_error *err);

/* Once the jobs and their settings are complete, before any runs. Fails where one job would write
 * over a file of another. */
ptq_status ptq_batch_make_ready(ptq_batch *batch, ptq_error *err);

/* The job's own failure goes into its outcome. Only cancelling fails the call. */
ptq_status ptq_batch_perform(ptq_batch *batch, ptq_batch_job *job, const ptq_engine *engine,
                             bool dry_run, ptq_error *err);

/* A job's outcome as bytes, for the same batch in another process of the same build. */
ptq_status ptq_batch_job_pack(const ptq_batch_job *job, ptq_buffer *out, ptq_error *err);
ptq_status ptq_batch_job_unpack(ptq_batch *batch, ptq_batch_job *job, ptq_bytes packed,
                                ptq_error *err);

/* The job's options without the reports that the batch writes. */
ptq_options ptq_batch_own_options(const ptq_batch_job *job);

/* Writes the reports that jobs share, and those of the jobs that failed. Where the batch cannot be
 * made ready, that is the failure of the call and of each job that has not run. */
ptq_status ptq_batch_write_reports(ptq_batch *batch, ptq_error *err);

ptq_status ptq_batch_describe(const ptq_batch *batch, ptq_outcomes_renderer render, ptq_buffer *out,
                              ptq_error *err);

#endif
