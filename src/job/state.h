/* What a job holds while it runs, shared by its stages. */
#ifndef PTQ_JOB_STATE_H
#define PTQ_JOB_STATE_H

#include "base/output.h"
#include "check/compare.h"
#include "job/loaded.h"
#include "quant/plan.h"
#include "report/report.h"

typedef struct ptq_job {
    const ptq_engine *engine;
    const ptq_options *options;
    ptq_report *report;
    double started;
    ptq_arena arena;

    ptq_loaded reference, quantized;
    ptq_samples *calibration, *validation; /* either may be NULL */
    ptq_trial trial;                       /* its samples are NULL for an unchecked job */
    ptq_statistics statistics;
    ptq_plan plan; /* its graph is NULL when the job only checks */
    ptq_staging staging;
} ptq_job;

/* Reads the float model, and opens the samples and labels. */
ptq_status ptq_job_open(ptq_job *job, ptq_error *err);

/* Writes the report files after a job that went well, and frees everything. Returns `status`, or
 * the failure to write. */
ptq_status ptq_job_close(ptq_job *job, ptq_status status, ptq_error *err);

/* Reads the quantized model at `path`, runs it beside the float one, and fills in the report. */
ptq_status ptq_job_judge(ptq_job *job, const char *path, ptq_error *err);

/* The report's layers: from the quantized model and its errors, or for a dry run from the plan. */
ptq_status ptq_job_list_layers(ptq_job *job, const ptq_measure *errors, ptq_error *err);
ptq_status ptq_job_list_planned_layers(ptq_job *job, ptq_error *err);

ptq_status ptq_job_warn(ptq_job *job, bool prominent, ptq_error *err, const char *format, ...)
    PTQ_PRINTF(4);

#endif
