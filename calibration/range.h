/* Choosing the range to quantize from a tensor's statistics. Every range holds 0. */
#ifndef PTQ_CALIBRATION_RANGE_H
#define PTQ_CALIBRATION_RANGE_H

#include "calibration/statistics.h"

typedef struct ptq_interval {
    double low, high;
} ptq_interval;

/* The least interval that holds both, and the part of `range` that lies within `bounds`. */
ptq_interval ptq_interval_hull(ptq_interval a, ptq_interval b);
ptq_interval ptq_interval_within(ptq_interval range, ptq_interval bounds);

/* The type that the range is for. */
typedef struct ptq_levels {
    double steps;
    bool symmetric;
} ptq_levels;

/* The distance between neighbouring codes. */
double ptq_interval_step(ptq_interval range, ptq_levels levels);

/* What the tensor's only consumer does to each value. */
typedef struct ptq_response {
    double (*of)(const ptq_node *node, double x);
    const ptq_node *node;
} ptq_response;

ptq_interval ptq_range_minmax(const ptq_histogram *histogram);

/* Cuts 100 - `percent` per cent of the nonzero values off each end. */
ptq_interval ptq_range_percentile(const ptq_histogram *histogram, double percent);

/* The least divergence between the distribution and its quantized form. */
ptq_interval ptq_range_entropy(const ptq_histogram *histogram, ptq_levels levels);

/* The least squared error from clipping and rounding, after `response` unless that is NULL. */
ptq_interval ptq_range_mse(const ptq_histogram *histogram, ptq_levels levels,
                           const ptq_response *response);

/* Some new samples may go `stretch` times as far as these did. The more there were, the fewer. */
typedef struct ptq_doubt {
    double stretch;
    size_t samples;
} ptq_doubt;

/* The same, but clipping costs more than rounding does, and new samples count too. So the range may
 * reach beyond the extremes, though not at the price of the typical value. */
ptq_interval ptq_range_for_new_samples(const ptq_histogram *histogram, ptq_levels levels,
                                       const ptq_response *response, ptq_doubt doubt);

/* The least squared error after a softmax over each of the rows. */
ptq_interval ptq_range_logits(const ptq_histogram *histogram, const ptq_row_sample *logits,
                              ptq_levels levels);

#endif
