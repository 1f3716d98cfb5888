/* Multiplying a layer's weights by factors for its channels, on all threads. */
#ifndef PTQ_METHODS_WEIGHT_SCALING_H
#define PTQ_METHODS_WEIGHT_SCALING_H

#include "base/pool.h"
#include "ops/layer.h"
#include "plan/weight_cache.h"

/* Either may be NULL. Without a cache, new weights go to the graph's arena. */
typedef struct ptq_weight_scaler {
    ptq_pool *pool;
    ptq_weight_cache *cache;
} ptq_weight_scaler;

/* By a factor for each input channel and for each row. NULL leaves those. */
ptq_status ptq_scale_weights(ptq_weight_scaler scaler, ptq_layer *layer, const float *inputs,
                             const float *rows, ptq_error *err);

#endif
