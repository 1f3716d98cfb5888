/* The statistics of a graph whose channels were rescaled, without a second pass over all the
 * samples. Each channel's figures carry over exactly. A histogram mixes the channels, so a few
 * samples give its bulk, and the channels' extremes its tails. */
#ifndef PTQ_CALIBRATION_RESCALE_H
#define PTQ_CALIBRATION_RESCALE_H

#include "calibration/statistics.h"

/* Gives a value in borrowed statistics the channels of `source` after `map`, held at `floor` or
 * above. Unlike ptq_statistics_derive, it adds no margin, and factors may be negative. */
ptq_status ptq_statistics_rescale(ptq_statistics *statistics, const ptq_value *value,
                                  const ptq_tensor_stats *source, ptq_channel_map map, float floor,
                                  ptq_error *err);

/* Whether `carried` has all that calibration would find for the value. */
bool ptq_statistics_carry_whole(const ptq_statistics *carried, const ptq_value *value);

/* How far the rescaled tensors reach in `few`, over how far in all: the geometric mean. */
double ptq_statistics_reached(const ptq_statistics *few, const ptq_statistics *carried,
                              const ptq_graph *graph);

/* Makes `few`, which saw one in `share` of the samples, stand for all of them. `carried` must
 * outlive it. */
ptq_status ptq_statistics_complete(ptq_statistics *few, const ptq_statistics *carried,
                                   const ptq_graph *graph, size_t share, ptq_error *err);

#endif
