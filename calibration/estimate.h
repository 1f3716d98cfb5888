#ifndef PTQ_CALIBRATION_ESTIMATE_H
#define PTQ_CALIBRATION_ESTIMATE_H

#include "calibration/statistics.h"

/* Gives the tensors that a rewrite has left with `extremes_only` a histogram, without the samples:
 * each channel is taken to have tails that fit its mean, its variance and its extremes. */
void ptq_statistics_estimate_histograms(ptq_statistics *statistics);

#endif
