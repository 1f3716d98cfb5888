/* How a job chooses its precision: under `auto`, or after a miss with `check.on_miss: search`. */
#ifndef PTQ_JOB_PRECISION_PRECISION_H
#define PTQ_JOB_PRECISION_PRECISION_H

#include "job/stages.h"
#include "search/search.h"

/* Each output has three measures of its noise, in this order. */
enum { PTQ_PLAIN_NOISE, PTQ_TASK_NOISE, PTQ_SAMPLE_NOISE, PTQ_MEASURES_FOR_AN_OUTPUT };

static inline size_t ptq_measure_count(const ptq_data *data)
{
    return PTQ_MEASURES_FOR_AN_OUTPUT * data->model->model->graph->outputs.count;
}

/* Compares the file on more of the calibration samples, until they show whether it reaches the
 * floor with a margin. Where those show more error than the check did, they become the check. */
ptq_status ptq_gather_evidence(const ptq_job *job, ptq_data *data, ptq_checked *checked,
                               ptq_error *err);

/* Gives the report its floor, and a missed requirement for each figure that is under it. */
ptq_status ptq_judge_floor(const ptq_job *job, const ptq_data *data, const ptq_checked *checked,
                           ptq_error *err);

/* From the report of the latest try, and its evidence. */
ptq_mix_report ptq_judge_try(const ptq_job *job, const ptq_data *data, const ptq_checked *checked,
                             ptq_try *result);

ptq_status ptq_warn_of_failed_search(const ptq_job *job, const ptq_data *data, ptq_error *err);

/* The problem of a calibrated graph, without noise, and its fastest mix. */
ptq_status ptq_find_fastest_mix(const ptq_job *job, ptq_data *data, const ptq_calibrated *start,
                                ptq_mix_problem *problem, ptq_mix **mix, ptq_error *err);

/* The problem of a candidate, with its noise. The job's options are those
 * before any choice. */
ptq_status ptq_measure_mixes(const ptq_job *job, const ptq_data *data, const ptq_candidate *made,
                             const ptq_checked *checked, const ptq_try *result,
                             ptq_mix_problem *problem, ptq_error *err);

#endif
