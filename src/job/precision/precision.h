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

/* Runs the file on the samples that the choice goes by, unless those were the check's. */
ptq_status ptq_gather_evidence(const ptq_job *job, const ptq_data *data, ptq_checked *checked,
                               ptq_error *err);

/* Of an output on those samples, with the SQNRs that others are likely to reach. */
ptq_output_figures ptq_corrected_figures(const ptq_data *data, const ptq_output_records *records);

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

/* The activations that a budget gives: the job's own where they are named or the target has no
 * floats, and otherwise the most precise that it prefers. */
ptq_node_precision ptq_budgeted_activations(const ptq_options *options, const ptq_target *target);

/* The problem under a budget, and then its noise. */
ptq_status ptq_list_budgeted(const ptq_job *job, const ptq_data *data, const ptq_calibrated *start,
                             ptq_mix_problem *problem, ptq_error *err);
ptq_status ptq_measure_budgeted(const ptq_job *job, ptq_data *data, const ptq_calibrated *start,
                                ptq_mix_problem *problem, ptq_error *err);

/* Set the first four, with the job's options as they were before any choice. */
typedef struct ptq_budget {
    const ptq_job *job;
    const ptq_data *data;
    const ptq_calibrated *start;
    ptq_mix_problem *problem;
    ptq_mix *mix;
    double *weights;              /* of the measures */
    double least_bytes, capacity; /* of the weights */
} ptq_budget;

/* The first refuses a budget that nothing fits, and needs no noise. The second finds the mix. */
ptq_status ptq_budget_start(ptq_budget *budget, ptq_error *err);
ptq_status ptq_budget_fill(ptq_budget *budget, ptq_error *err);

/* For a language model, between those two and in place of ptq_measure_budgeted. */
ptq_status ptq_measure_checkpoint(const ptq_budget *budget, ptq_error *err);

/* Negative for a file over the budget. */
double ptq_bytes_to_spare(const ptq_options *options, const ptq_loaded *file);

/* Makes the mix smaller, after fitting has added that many bytes too many. */
ptq_status ptq_budget_give_way(ptq_budget *budget, double bytes, ptq_error *err);

/* Adds the best mixes of other sizes, with the accuracy that the chosen one predicts for them. */
ptq_status ptq_budget_list_others(const ptq_budget *budget, ptq_mix_report chosen,
                                  ptq_report *report, ptq_mix_reports *list, ptq_error *err);

#endif
