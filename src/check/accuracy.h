/* Both models' decisions against the labels. */
#ifndef PTQ_CHECK_ACCURACY_H
#define PTQ_CHECK_ACCURACY_H

#include "check/decisions.h"
#include "check/intervals.h"
#include "data/samples.h"

/* Threads may record different samples at once. */
typedef struct ptq_predictions {
    const ptq_labels *labels;
    int64_t *of_float, *of_quantized;  /* for each label */
    bool *float_top5, *quantized_top5; /* likewise; NULL without over five classes' scores */
    size_t classes;                    /* as in ptq_decisions */
    const ptq_samples *samples;
} ptq_predictions;

ptq_status ptq_predictions_create(ptq_predictions *predictions, const ptq_labels *labels,
                                  const ptq_samples *samples, size_t classes, ptq_arena *arena,
                                  ptq_error *err);

/* `got` is NULL for an output of another shape, which is wrong throughout. */
ptq_status ptq_predictions_record(const ptq_predictions *predictions, size_t sample,
                                  const ptq_decisions *want, const ptq_decisions *got,
                                  ptq_error *err);

/* How many labels each model got right. */
typedef struct ptq_right_answers {
    uint64_t in_float, quantized, in_both;
} ptq_right_answers;

typedef struct ptq_accuracy {
    uint64_t labelled;
    ptq_right_answers top1, top5;
    bool has_top5;
    double chance;     /* what the float model would score with its decisions shuffled */
    bool like_a_guess; /* it is surely not much above that, and perhaps not at all */
} ptq_accuracy;

/* Over the listed samples, which were all recorded. */
ptq_status ptq_accuracy_measure(const ptq_predictions *predictions, const size_t *samples,
                                size_t count, ptq_arena *arena, ptq_accuracy *accuracy,
                                ptq_error *err);

#endif
