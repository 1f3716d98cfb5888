/* Runs a quantized model beside its float reference, and measures how far apart they are. */
#ifndef PTQ_CHECK_COMPARE_H
#define PTQ_CHECK_COMPARE_H

#include "calibration/output_cache.h"
#include "check/accuracy.h"
#include "check/detections/average_precision.h"
#include "check/measure.h"
#include "check/metrics/metrics.h"
#include "check/tokens.h"
#include "data/samples.h"
#include "exec/program.h"

typedef struct ptq_runnable {
    const ptq_graph *graph, *fused;
    const ptq_program *program;
} ptq_runnable;

#define PTQ_NOT_CARRIED SIZE_MAX

/* What both models gave for one sample. It lasts as long as the scratch. */
typedef struct ptq_compared_sample {
    size_t sample, worker;
    const ptq_tensor *inputs;
    const ptq_output_pair *pairs;         /* for each output */
    const ptq_detector_run *detector_run; /* NULL for another kind of model */
    ptq_arena *scratch;
} ptq_compared_sample;

/* Several threads call it at once. */
typedef struct ptq_sample_observer {
    ptq_status (*observe)(void *user, const ptq_compared_sample *seen, ptq_error *err);
    void *user;
} ptq_sample_observer;

typedef struct ptq_trial {
    ptq_runnable reference, quantized;
    const ptq_samples *samples;
    const ptq_samples *quantized_samples; /* where that model gets other inputs, such as states */
    /* Of a stream, for each input: the output that feeds it, or PTQ_NOT_CARRIED. Else NULL. */
    const size_t *state_sources;
    const size_t *chosen; /* the indices of the samples to run */
    size_t chosen_count;
    size_t probed_count;          /* on so many of the first, the tensors inside are compared too */
    const ptq_output_view *views; /* for each output */
    unsigned figures;             /* which to measure, as bits from PTQ_GIVES */
    const ptq_labels *labels;     /* may be NULL */
    size_t labelled_output, labelled_classes;
    const ptq_detector *detector; /* NULL for another kind of model */
    const ptq_labels *box_labels; /* its labels, in place of the others; may be NULL */
    size_t skipped_tokens;
    ptq_sample_observer observer; /* may be empty */
    /* May be NULL. Where it holds all the chosen samples, the reference needs no program. */
    const ptq_output_cache *output_cache;
} ptq_trial;

typedef struct ptq_tally {
    uint64_t misshapen;       /* outputs whose shapes depend on the data and came out different */
    ptq_token_measure tokens; /* of the first output that predicts them */
} ptq_tally;

typedef struct ptq_comparison {
    ptq_output_records *outputs; /* in the float model's order */
    ptq_records divergences;     /* of the tokens: the sum and their number */
    ptq_measure *values;         /* by id in the quantized model's fused graph */
    ptq_tally tally;
    ptq_accuracy accuracy;
    ptq_map_comparison map;
    double float_seconds, quantized_seconds; /* of the median run */
} ptq_comparison;

ptq_status ptq_compare(const ptq_trial *trial, const ptq_engine *engine, ptq_arena *arena,
                       ptq_comparison *comparison, ptq_error *err);

/* The mean of a chosen sample's own SQNR over the outputs, in the task's view. */
double ptq_comparison_sample_db(const ptq_comparison *comparison, size_t output_count, size_t turn);

#endif
