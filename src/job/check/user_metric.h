/* The user's own metric, of the float model and of each quantized file. */
#ifndef PTQ_JOB_CHECK_USER_METRIC_H
#define PTQ_JOB_CHECK_USER_METRIC_H

#include "job/inference.h"
#include "job/stages.h"

/* What the metric is called with. */
typedef struct ptq_scored {
    ptq_inference inference;
    bool is_quantized;
    int64_t *indices; /* these three are for each sample */
    const char **files, **names;
} ptq_scored;

struct ptq_user_metric {
    /* It may free the inference's arena, which holds all of `scored`. */
    ptq_status (*call)(const ptq_user_metric *metric, ptq_scored *scored, double *value,
                       ptq_error *err);
};

/* Refuses a requirement without a metric, and a metric without samples. */
ptq_status ptq_user_metric_check_settings(const ptq_options *options, ptq_error *err);

/* These two do nothing for a job without a metric. The first takes the packed float model, so that
 * a metric that fails does so before the long stages. The second fills in the report. */
ptq_status ptq_user_metric_of_float(const ptq_job *job, ptq_data *data, ptq_error *err);
ptq_status ptq_user_metric_of_quantized(const ptq_job *job, const ptq_data *data,
                                        const ptq_trial *trial, ptq_error *err);

/* Writes the .npz that docs/metric.md describes, into a hidden folder in $TMPDIR that closing the
 * staging removes. Close it whatever the status. */
ptq_status ptq_scored_save(ptq_scored *scored, ptq_staging *staging, ptq_error *err);

#endif
