/* The digests that a job's work is cached under. They come from the table of keys, where a setting
 * counts unless it is known not to, so a new one can cost a miss but never give a stale result. */
#ifndef PTQ_BATCH_JOB_KEYS_H
#define PTQ_BATCH_JOB_KEYS_H

#include "base/buffer.h"
#include "batch/contents.h"
#include "config/options.h"

typedef struct ptq_job_keys {
    ptq_digest statistics;
    ptq_digest result;
    ptq_digest placed_result; /* with the paths as spelled, for a report that mentions one */
} ptq_job_keys;

/* Fails for a job that is broken, or whose inputs cannot all be accounted for. */
ptq_status ptq_job_keys_make(const ptq_options *options, ptq_digest engine, ptq_contents *contents,
                             ptq_job_keys *keys, ptq_error *err);

/* Whether the bytes hold one of the job's paths, or the place of one of its rules. */
bool ptq_mentions_places(const ptq_buffer *bytes, const ptq_options *options);

#endif
