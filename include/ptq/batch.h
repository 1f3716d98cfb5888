/* Many jobs, of which any may fail without stopping the rest: add them, run them, and read each
 * one's outcome by its index, which counts from 0 in the order of adding. One thread at a time may
 * use a batch. */
#ifndef PTQ_BATCH_H
#define PTQ_BATCH_H

#include <ptq/jobs.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_batch ptq_batch;

typedef enum ptq_batch_kind {
    PTQ_BATCH_RUN = 0,  /* each job is as ptq_run */
    PTQ_BATCH_CHECK = 1 /* each job is as ptq_check */
} ptq_batch_kind;

/* An empty batch, without a cache. */
ptq_status ptq_batch_create(ptq_context *context, ptq_batch_kind kind, ptq_batch **batch);

/* With its jobs' reports. NULL is fine. */
void ptq_batch_free(ptq_batch *batch);

/* Adds a config's job, one for each combination of its `matrix`, or those of every .yaml and .yml
 * file in a folder. A list under `target` makes each once for every target. A config that cannot be
 * read is no failure of the call, but a failed job. */
ptq_status ptq_batch_add(ptq_context *context, ptq_batch *batch, const char *path);

/* The same for a config's text, which messages call `name`. Its paths are relative to the working
 * folder. */
ptq_status ptq_batch_add_yaml(ptq_context *context, ptq_batch *batch, const char *name,
                              const char *yaml);

/* Adds a job that has only its `model` set. */
ptq_status ptq_batch_add_model(ptq_context *context, ptq_batch *batch, const char *model);

/* As ptq_config_set, for every job added so far. Setting `target` may change their number. */
ptq_status ptq_batch_set(ptq_context *context, ptq_batch *batch, const char *key,
                         const char *value);

/* As ptq_config_set_yaml, for every job added so far. */
ptq_status ptq_batch_set_yaml(ptq_context *context, ptq_batch *batch, const char *key,
                              const char *yaml);

/* Keeps results and statistics in `folder`, or for NULL in .ptq-cache beside the first job's
 * output, up to `most_bytes`, or for 0 up to 4 GiB. Processes may share the folder. Trouble with it
 * is logged as a warning, and fails no job. */
ptq_status ptq_batch_set_cache(ptq_context *context, ptq_batch *batch, const char *folder,
                               uint64_t most_bytes);

/* Prepares the batch, runs every job in turn and finishes. A job's failure is PTQ_OK: see
 * ptq_batch_status. */
ptq_status ptq_batch_run(ptq_context *context, ptq_batch *batch, const ptq_job_options *options);

/* The first step of ptq_batch_run, for a caller that shows or spreads out the work: fails where one
 * job would write over a file of another. The other two steps take it themselves if need be. */
ptq_status ptq_batch_prepare(ptq_context *context, ptq_batch *batch);

/* The second step: runs one job, in place of any earlier outcome. */
ptq_status ptq_batch_run_job(ptq_context *context, ptq_batch *batch, const ptq_job_options *options,
                             size_t index);

/* The third step: writes the report files that jobs share, and those of the jobs that failed. Call
 * it after a failure of the other steps too, so that no earlier report stays. */
ptq_status ptq_batch_finish(ptq_context *context, ptq_batch *batch, const ptq_job_options *options);

/* The number of jobs. */
size_t ptq_batch_count(const ptq_batch *batch);

/* The config's path, then any choices of its matrix and of its targets in brackets. NULL past the
 * last job. */
const char *ptq_batch_name(const ptq_batch *batch, size_t index);

/* How the job failed; PTQ_OK if it has not. */
ptq_status ptq_batch_status(const ptq_batch *batch, size_t index);

/* The message of that failure, as from ptq_context_error, or NULL. The batch owns it. */
const char *ptq_batch_error(const ptq_batch *batch, size_t index);

/* NULL for a job that failed or has not run. The batch owns it, until the job runs again. */
const ptq_report *ptq_batch_report(const ptq_batch *batch, size_t index);

/* Gives a table of the jobs for PTQ_STYLE_TEXT, their count by verdict for PTQ_STYLE_LINE, or a
 * summary for PTQ_STYLE_MARKDOWN. The caller frees the text with ptq_text_free. */
ptq_status ptq_batch_render(ptq_context *context, const ptq_batch *batch, ptq_style style,
                            char **text);

/* Gives the outcome of a job that has run as bytes, which the caller frees with ptq_text_free. They
 * are for passing between processes, not for keeping: only the same build takes them. */
ptq_status ptq_batch_export(ptq_context *context, const ptq_batch *batch, size_t index,
                            char **bytes, size_t *size);

/* Takes the outcome that another process exported for the same job of the same batch. */
ptq_status ptq_batch_import(ptq_context *context, ptq_batch *batch, size_t index, const void *bytes,
                            size_t size);

/* Records that a job failed where it could not say so itself, as when its machine was lost.
 * ptq_batch_finish writes that into its reports. */
ptq_status ptq_batch_fail(ptq_context *context, ptq_batch *batch, size_t index, ptq_status status,
                          const char *message);

PTQ_END_PUBLIC

#endif
