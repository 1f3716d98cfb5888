/* The parts of the check. */
#ifndef PTQ_JOB_CHECK_CHECK_H
#define PTQ_JOB_CHECK_CHECK_H

#include "job/stages.h"

/* The end of a message. */
#define PTQ_NO_DETECTOR                                                                           \
    "no outputs are seen to hold boxes in the image and their scores; export the model with its " \
    "anchors decoded, or name the columns, as in outputs: {NAME: {columns: cx cy w h scores}}"

/* Whether the settings ask for a figure that takes samples to measure. */
bool ptq_requires_samples(const ptq_options *options);

/* These three refuse a check that cannot be made, or that no model could fail. The first goes by
 * the settings and the graph, and reads the baseline. The second runs a few samples through the
 * packed float model, and the third comes after the check. */
ptq_status ptq_requirements_read(const ptq_options *options, const ptq_graph *graph,
                                 ptq_report *baseline, ptq_error *err);
ptq_status ptq_requirements_try(const ptq_job *job, ptq_data *data, ptq_error *err);
ptq_status ptq_refuse_guessed_labels(const ptq_job *job, const ptq_data *data,
                                     const ptq_accuracy *accuracy, ptq_error *err);

/* The baseline's figures for the named output; NULL where it has none. */
ptq_status ptq_find_in_baseline(const ptq_report *baseline, const char *name,
                                const ptq_output_report **found, ptq_error *err);

/* Refuses a name that none of the graph's outputs has. `place` is where it was written. */
ptq_status ptq_output_index(const ptq_graph *graph, const char *name, const char *place,
                            size_t *index, ptq_error *err);

/* Fills in the views of one of the data's trials from the float model's outputs on a few of its
 * samples, unless it has them already. The model is packed, or the trial holds its outputs. */
ptq_status ptq_view_outputs(const ptq_job *job, ptq_data *data, ptq_trial *trial, ptq_error *err);

/* Gives each of the report's outputs its worst samples, and the study those over all outputs. */
ptq_status ptq_list_worst_samples(const ptq_job *job, const ptq_trial *trial,
                                  const ptq_comparison *comparison, ptq_error *err);

/* For a model that is one, after the report's outputs are listed. With labels, its mAP becomes the
 * report's accuracy. */
ptq_status ptq_report_detector(const ptq_job *job, const ptq_data *data,
                               const ptq_comparison *comparison, ptq_error *err);

/* Runs the checked file on a trial, whose models it sets. A stream runs on the file's own state. */
ptq_status ptq_compare_file(const ptq_job *job, const ptq_data *data, ptq_trial *trial,
                            ptq_checked *checked, ptq_comparison *comparison, ptq_error *err);

/* Holds the report's figures to the requirements and the baseline. */
ptq_status ptq_verdict_give(const ptq_job *job, const ptq_data *data, ptq_error *err);

/* Whether the report meets every requirement but those on size. */
bool ptq_is_accurate_enough(const ptq_report *report);

/* The report's layers: from the file, the plan that it came from, which may be NULL, and the errors
 * inside it. For a dry run, from a plan alone. */
ptq_status ptq_list_layers(const ptq_job *job, const ptq_plan *plan, const ptq_measure *errors,
                           ptq_checked *checked, ptq_error *err);
ptq_status ptq_list_planned_layers(const ptq_job *job, const ptq_plan *plan, ptq_error *err);

const char *ptq_next_step(const ptq_job *job, const ptq_data *data, bool made_the_file);

#endif
