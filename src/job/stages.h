/* A job's stages, in their order. Each fills one of the structs here, which starts zeroed and is to
 * be freed whatever the status. */
#ifndef PTQ_JOB_STAGES_H
#define PTQ_JOB_STAGES_H

#include "base/files/output.h"
#include "calibration/named_statistics.h"
#include "job/loaded.h"
#include "methods/sequential/layer_pass.h"
#include "methods/transform.h"
#include "plan/cost.h"
#include "plan/weight_cache.h"
#include "report/warnings.h"

/* What every stage is given. */
typedef struct ptq_job {
    const ptq_engine *engine;
    const ptq_options *options;
    ptq_report *report;
} ptq_job;

/* What an error calls the job's config. */
static inline const char *ptq_config_name(const ptq_options *options)
{
    return options->source ? options->source : "the settings";
}

/* Whether `memory_mib` has no room for a second copy of the model's weights. */
static inline bool ptq_exceeds_memory(const ptq_job *job, const ptq_model *model)
{
    const uint64_t bytes = ptq_model_bytes(model);

    return bytes > ptq_memory_whole(job->options) || ptq_memory_streams(job->options, bytes);
}

/* The float model. */
typedef struct ptq_source {
    ptq_loaded loaded; /* as the check runs it */
    ptq_arena arena;
    ptq_graph *graph;        /* to quantize: the model's own, or without QAT's fake quantization */
    bool qat;                /* its ranges come from training, and no method may depart from them */
    bool lacks_samples;      /* under `auto`, for the activations that it would quantize */
    bool widened;            /* it was rewritten to compute in float32 */
    bool has_sampled_shapes; /* its inputs took several, and the first sample has fixed them */
    ptq_plan outline;        /* the modes, before any statistics */
} ptq_source;

enum { PTQ_FEW_SAMPLES = 32, PTQ_HELD_EVERY = 8 };

/* The user's own, measured once for all the tries of a search. */
typedef struct ptq_float_metric {
    bool is_known;
    double value;
} ptq_float_metric;

/* The samples, and what the result is held to. */
typedef struct ptq_data {
    ptq_shard shard; /* set beforehand, to open a part of the calibration samples */
    ptq_arena arena;
    const ptq_loaded *model;               /* that they feed */
    ptq_samples *calibration, *validation; /* either may be NULL */
    const char *calibration_path;          /* for messages */
    ptq_split split; /* of the calibration samples; none is held at effort fast */
    /* A decoder is too slow to score candidates on. Above effort fast it has one, which is fitted
     * to the samples without statistics. */
    bool fits_once;
    ptq_samples
        *extended;       /* for that: the calibration samples and some general text; may be NULL */
    bool has_importance; /* calibration.statistics is an importance matrix */
    bool *skipped;       /* for each calibration sample: whether the statistics leave it out */
    ptq_trial held;      /* on the split's held samples, which score the candidates */
    /* With `auto` or a budget, the job chooses its precision on these calibration samples. The
     * first few are held back, where any are. */
    bool chooses; /* by the floor */
    ptq_trial evidence;
    size_t first_evidence;
    ptq_trial trial;        /* its samples are NULL for an unchecked job */
    const char *trial_path; /* for messages */
    ptq_report baseline;    /* the few figures that are read from one */
    ptq_float_metric float_metric;
    ptq_run_sizes sizes; /* on its first sample; none where the target has no cost model */
    /* What calibration keeps, so that later stages, and the tries of a search, need not run the
     * samples again. */
    bool reused;          /* by such a try */
    const bool *observed; /* by value id, what `all_statistics` has; NULL for every tensor */
    ptq_output_cache output_cache;
    ptq_named_statistics all_statistics;
} ptq_data;

/* The calibration samples, and after them any general text. */
static inline const ptq_samples *ptq_data_all(const ptq_data *data)
{
    return data->extended ? data->extended : data->calibration;
}

/* A float graph with its statistics: the source's, or a transformed copy. */
typedef struct ptq_calibrated {
    ptq_arena arena;
    const ptq_graph *graph;
    bool qat, transformed;
    const ptq_statistics *known; /* `statistics`, or NULL for a job without any */
    ptq_statistics statistics;
} ptq_calibrated;

/* One way to quantize the model. The higher efforts make several, and keep the best. */
typedef struct ptq_candidate {
    const ptq_calibrated *start;
    ptq_arena *arena; /* of a smoothed graph; it stays in place when candidates are swapped */
    int guided;       /* the steps by gradients that changed it */
    bool is_smoothed;
    ptq_plan plan;
} ptq_candidate;

typedef struct ptq_choice {
    ptq_arena arena;
    ptq_calibrated transformed; /* the equalized candidates' start */
    ptq_candidate best;
    ptq_weight_cache weight_cache; /* without a folder, the rounded weights stay in memory */
    ptq_weight_cache rescaled;     /* then a temporary file for float weights, if it is open */
} ptq_choice;

/* A written file, read back and run. */
typedef struct ptq_checked {
    ptq_loaded loaded;
    ptq_arena arena;
    ptq_trial trial, evidence_trial;
    ptq_comparison comparison, evidence; /* the latter is what a choice of precision goes by */
    PTQ_LIST(ptq_node *) layers;         /* for each of the report's, its fused node */
} ptq_checked;

/* Read: the model, and then the samples, the labels and the baseline. */
ptq_status ptq_source_read(const ptq_job *job, ptq_source *source, ptq_error *err);
ptq_status ptq_data_open(const ptq_job *job, const ptq_loaded *model, ptq_data *data,
                         ptq_error *err);
void ptq_source_free(ptq_source *source);
void ptq_data_free(ptq_data *data);

/* Gives a model that takes several shapes those of its first sample. */
ptq_status ptq_source_fix_shapes(const ptq_job *job, ptq_source *source, ptq_error *err);

/* Both of those for a model to quantize, with all that can be refused before calibration. */
ptq_status ptq_prepare(const ptq_job *job, ptq_source *source, ptq_data *data, ptq_error *err);

/* Whether the source is as ptq_prepare would make it with the job's present rules. */
ptq_status ptq_source_suits(const ptq_job *job, const ptq_source *source, bool *suits,
                            ptq_error *err);

/* Calibrate: from the samples, a file or the cache. */
ptq_status ptq_calibrate_source(const ptq_job *job, const ptq_source *source, ptq_data *data,
                                ptq_calibrated *calibrated, ptq_error *err);
void ptq_calibrated_free(ptq_calibrated *calibrated);

/* Transform, choose and round: the best candidate that the job's effort finds. */
ptq_status ptq_choose(const ptq_job *job, const ptq_data *data, const ptq_calibrated *calibrated,
                      ptq_choice *choice, ptq_error *err);
void ptq_choice_free(ptq_choice *choice);

/* Lower and write, into a folder from which the file is published later. */
ptq_status ptq_write(const ptq_job *job, const ptq_loaded *model, const ptq_plan *plan,
                     const char *destination, ptq_staging *staging, ptq_error *err);

/* Check: runs the file beside the float model, and gives the report its figures and its verdict.
 * `made` is NULL for a file that this job did not make. */
ptq_status ptq_check_file(const ptq_job *job, ptq_data *data, const ptq_candidate *made,
                          const char *path, ptq_checked *checked, ptq_error *err);
void ptq_checked_free(ptq_checked *checked);

/* Explain: gives the next step, and the layers' blame where a page or a poor result needs it. */
ptq_status ptq_explain(const ptq_job *job, const ptq_data *data, const ptq_candidate *made,
                       ptq_checked *checked, ptq_error *err);

/* Publish: the reports, and then the staged file if there is one. */
ptq_status ptq_publish(const ptq_job *job, double started, ptq_staging *staging, ptq_error *err);

/* What the stages share. */

/* For all the samples at `path`, as the model and the settings read them. */
ptq_samples_spec ptq_data_spec(const ptq_job *job, const ptq_loaded *model, const char *path);

/* Gives a language model samples of its own writing, if it has none and the job would fit it. */
ptq_status ptq_data_generate(const ptq_job *job, ptq_source *source, ptq_data *data,
                             ptq_error *err);

/* Chooses which of the open samples are fitted to, held back and checked on. */
ptq_status ptq_data_divide(const ptq_job *job, ptq_data *data, ptq_error *err);

/* How many rows the plan's widest quantized matrix needs; 0 where it has none. */
size_t ptq_rows_to_fit(ptq_plan *plan);

/* For a job that chooses its precision. */
ptq_status ptq_data_choose_evidence(const ptq_job *job, ptq_data *data, ptq_error *err);

/* Adds one of ptq_data_all to the digest, and its number of values to `values`. */
ptq_status ptq_data_survey(const ptq_data *data, size_t index, ptq_digest *digest, size_t *values,
                           ptq_error *err);

/* For a language model that is to be fitted: opens `extended`, where it has a tokenizer. */
ptq_status ptq_data_extend(const ptq_job *job, ptq_data *data, ptq_error *err);

/* An even spread of at most so many of the split's samples, with a share of general text. */
ptq_status ptq_data_pick(const ptq_data *data, size_t fitted, size_t held, ptq_arena *arena,
                         ptq_split *few, ptq_error *err);

/* The few samples that a brief fit of the plan needs. */
ptq_status ptq_data_thin(const ptq_data *data, ptq_plan *plan, ptq_split *thin, ptq_error *err);

/* Gives the cache its folder and key, if the model is large. */
ptq_status ptq_resume_open(const ptq_job *job, const ptq_data *data, ptq_weight_cache *cache,
                           ptq_error *err);

/* Removes what a stopped job left for this output, whether or not this one could resume. */
void ptq_resume_discard(const char *output);

/* Warns of skipped files, and refuses pixels on the wrong scale. */
ptq_status ptq_data_review(const ptq_job *job, const ptq_data *data, ptq_error *err);

/* Observes every tensor, for a scheme that is not known yet. */
ptq_status ptq_observe_all(const ptq_job *job, const ptq_source *source, ptq_data *data,
                           ptq_error *err);

/* Fills empty statistics, and refuses constant data. */
ptq_status ptq_calibrated_fill(ptq_calibrated *calibrated, const ptq_named_statistics *named,
                               ptq_error *err);

/* Runs samples through an equalized graph, for what `carried` lacks. */
ptq_status ptq_calibrate_again(const ptq_job *job, const ptq_data *data,
                               const ptq_statistics *carried, ptq_calibrated *calibrated,
                               ptq_error *err);

/* Of the settings that change how the model runs. Files store it, so a new setting may enter it
 * only where that is given. */
ptq_digest ptq_running_digest(const ptq_options *options, const ptq_source *source);

/* With all but the plan and the arena. */
ptq_transform_call ptq_transform_call_for(const ptq_job *job, const ptq_data *data);

/* The steps of a candidate that go by gradients. */
enum { PTQ_GUIDED_SMOOTHING = 1, PTQ_GUIDED_RANGES = 2 };

/* Transforms and plans, and the second rounds too. `guided` is a set of those steps. */
ptq_status ptq_candidate_plan(const ptq_job *job, const ptq_data *data, const ptq_calibrated *start,
                              int guided, ptq_choice *choice, ptq_candidate *candidate,
                              ptq_error *err);
ptq_status ptq_candidate_make(const ptq_job *job, const ptq_data *data, const ptq_calibrated *start,
                              int guided, ptq_choice *choice, ptq_candidate *candidate,
                              ptq_error *err);
void ptq_candidate_free(ptq_candidate *candidate);

/* The cache for the next pass of rounding, or NULL. */
ptq_weight_cache *ptq_choice_next_pass(ptq_choice *choice);

/* Where equalization and smoothing put the weights that they rescale; NULL for in memory. */
ptq_weight_cache *ptq_choice_rescaled_weights(ptq_choice *choice);

/* Applies the plan in memory. Free the program whatever the status. */
ptq_status ptq_plan_make_runnable(const ptq_job *job, const ptq_plan *plan, ptq_arena *arena,
                                  ptq_runnable *runnable, ptq_program **program, ptq_error *err);

/* Does that, and gives each held-back sample's SQNR in the task's view. A stream
 * runs on the plan's own state. */
ptq_status ptq_plan_score(const ptq_job *job, const ptq_data *data, const ptq_plan *plan,
                          double *sample_db, ptq_error *err);

#endif
