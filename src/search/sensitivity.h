/* What each part of a quantized model does wrong by itself, and how much of it reaches the outputs.
 * The work is bounded by the model's sizes, never by a clock, so the figures always come the same.
 */
#ifndef PTQ_SEARCH_SENSITIVITY_H
#define PTQ_SEARCH_SENSITIVITY_H

#include "check/spread.h"
#include "search/parts.h"

/* One way to measure the noise at an output, as a share of its signal. */
typedef struct ptq_noise_measure {
    size_t output;
    bool of_task;   /* in the task's view, and not of the values as they are */
    bool by_sample; /* the mean of each sample's own share, so that a loud one hides no other */
} ptq_noise_measure;

typedef struct ptq_sensitivity_task {
    const ptq_trial *trial; /* with views, and a program for the reference */
    const ptq_parts *parts;
    const ptq_noise_measure *measures;
    size_t measure_count;
    /* For each chosen sample, how much of the noise it is known to hold; NULL if all are alike. */
    const double *interest;
    double most_work;  /* in the parts' unit; a model too large for it still gets a few runs */
    double least_runs; /* of the whole model, whatever work those are */
    bool takes_many;   /* samples, where the work allows */
    size_t memory;     /* for the tensors of backward passes; the rest go to temporary files */
} ptq_sensitivity_task;

typedef struct ptq_sensitivity {
    double
        own_db; /* at its result, on the float model's values, without a layer's clipping there */
    double *noise;  /* by each measure, while every other part is float */
    bool estimated; /* that was measured for a group, and shared out by the own errors */
    ptq_spread input, output;
} ptq_sensitivity;

/* Gives one for each part, from `*sample_count` of the trial's samples. A stream runs up to each of
 * them on its own state. */
ptq_status ptq_sensitivity_measure(const ptq_sensitivity_task *task, const ptq_engine *engine,
                                   ptq_arena *arena, ptq_sensitivity **found, size_t *sample_count,
                                   ptq_error *err);

/* For layers, where only the sum of the outputs' noise in the task's view counts. Gradients give
 * that where they can, and every measure then gets an even share of it. The other layers are
 * measured. It fills in only `noise`. */
ptq_status ptq_sensitivity_predict(const ptq_sensitivity_task *task, const ptq_engine *engine,
                                   ptq_arena *arena, ptq_sensitivity **found, ptq_error *err);

#endif
