/* A language model's statistics as llama.cpp's importance matrix. */
#ifndef PTQ_JOB_IMPORTANCE_IMPORTANCE_H
#define PTQ_JOB_IMPORTANCE_IMPORTANCE_H

#include "job/stages.h"

/* Whether calibration.statistics is one. */
ptq_status ptq_importance_is_given(const ptq_options *options, bool *is_given, ptq_error *err);

/* Makes it the statistics of the source's layers. */
ptq_status ptq_importance_load(const ptq_job *job, const ptq_source *source,
                               ptq_calibrated *calibrated, ptq_error *err);

/* Runs the calibration samples, and writes theirs as the job's output. */
ptq_status ptq_importance_save(const ptq_job *job, const ptq_source *source, const ptq_data *data,
                               ptq_error *err);

#endif
