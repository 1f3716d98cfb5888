/* One tensor's figures for each channel, in a single pass that can follow the operator that writes
 * it. The figures do not depend on where the pass pauses. */
#ifndef PTQ_CALIBRATION_SUMMARY_H
#define PTQ_CALIBRATION_SUMMARY_H

#include "base/arena.h"
#include "kernels/statistics.h"

/* No activation comes near this, and the constants of attention masks lie beyond it. */
#define PTQ_LARGEST_ACTIVATION 0x1p28F

/* Memory that only grows, so that nothing is allocated once the largest tensor has been seen. */
typedef struct ptq_spare {
    float *data;
    size_t capacity;
} ptq_spare;

ptq_status ptq_spare_reserve(ptq_spare *spare, size_t count, ptq_error *err);

typedef struct ptq_summary {
    const float *x; /* with the channels varying fastest */
    size_t count, channels;
    size_t width, done; /* of the rows that are added; the values so far */
    ptq_spare memory;

    ptq_column_totals totals;
    float min, max;
    bool bounded; /* no NaN, and nothing beyond PTQ_LARGEST_ACTIVATION */
} ptq_summary;

/* On a zeroed summary or a used one. The owner frees `memory.data`. */
ptq_status ptq_summary_start(ptq_summary *summary, const float *x, size_t count, size_t channels,
                             ptq_error *err);

/* Takes in what it can of the first `ready` values. */
void ptq_summary_advance(ptq_summary *summary, const ptq_statistics_kernels *kernels, size_t ready);
void ptq_summary_finish(ptq_summary *summary, const ptq_statistics_kernels *kernels);

#endif
