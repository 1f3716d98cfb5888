/* A histogram whose edges do not depend on the data: a bin is the top bits of a float. So one pass
 * is enough, and histograms merge by adding. Zeros are left out, since every type holds them. */
#ifndef PTQ_CALIBRATION_HISTOGRAM_H
#define PTQ_CALIBRATION_HISTOGRAM_H

#include "kernels/statistics.h"

#include <stdbool.h>

typedef enum ptq_side { PTQ_POSITIVE, PTQ_NEGATIVE } ptq_side;

typedef struct ptq_histogram {
    float min, max; /* exact, and widened to hold 0 */
    uint64_t counts[2][PTQ_HISTOGRAM_BINS];
} ptq_histogram;

/* The magnitude where a bin starts. */
float ptq_histogram_edge(size_t bin);

/* Adds finite values whose extremes are `min` and `max`. Of a large tensor it counts the tails
 * exactly, and estimates the rest from a share of the values, picked by the index of the `sample`.
 */
void ptq_histogram_add(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                       const float *x, size_t count, float min, float max, uint64_t sample);

/* Counts one value so many times, if it is finite. */
void ptq_histogram_count(ptq_histogram *histogram, float value, uint64_t times);

void ptq_histogram_merge(ptq_histogram *histogram, const ptq_histogram *other);

/* The share of the values, or `by_sum` of their magnitudes' sum, that lies under a magnitude. */
double ptq_histogram_share_under(const ptq_histogram *histogram, double limit, bool by_sum);

#endif
