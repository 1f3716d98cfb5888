/* A job that quantizes, and its stages in the groups that a choice of precision repeats. */
#ifndef PTQ_JOB_PIPELINE_H
#define PTQ_JOB_PIPELINE_H

#include "job/stages.h"

/* What depends on the job's rules, and so is made anew for each try of a search. */
typedef struct ptq_result {
    ptq_calibrated calibrated;
    ptq_choice choice;
    ptq_staging staging;
    ptq_checked checked;
} ptq_result;

typedef struct ptq_pipeline {
    ptq_job job; /* with the options of the latest try */
    ptq_arena arena;
    ptq_source source;
    ptq_data data;
    ptq_report prepared; /* as it stood before the first result */
    ptq_result result;
    ptq_staging rehearsal; /* where a dry run writes */
} ptq_pipeline;

/* Goes back to before calibration, with other options. The model, the samples and their statistics
 * are kept where they still suit. */
ptq_status ptq_pipeline_restart(ptq_pipeline *p, const ptq_options *options, ptq_error *err);

ptq_status ptq_pipeline_calibrate(ptq_pipeline *p, ptq_error *err);

/* From there to the checked file. */
ptq_status ptq_pipeline_make_result(ptq_pipeline *p, ptq_error *err);

/* Those two, as often as choosing the precision takes. The report gets the choice as rules. */
ptq_status ptq_pipeline_choose(ptq_pipeline *p, ptq_error *err);

#endif
