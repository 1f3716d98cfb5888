/* How much of the white noise in each channel of a model reaches its outputs. All gains of one
 * measurement are on one scale, on which each sample counts alike. */
#ifndef PTQ_METHODS_CURVATURE_GAINS_H
#define PTQ_METHODS_CURVATURE_GAINS_H

#include "methods/sequential/layer_pass.h"

/* Each list is NULL where no gradient came. Zeros are exact in any scale, and do not count. */
typedef struct ptq_layer_gains {
    float *inputs; /* through this layer alone */
    float *outputs;
    /* Of a matrix: those of its inputs, where each token counts by the gain of its outputs. */
    float *variances;
} ptq_layer_gains;

typedef struct ptq_gains {
    ptq_layer_gains *layers; /* by the id of a layer's output */
    float **values; /* by the id of one that the plan stores: for the channels of its statistics */
} ptq_gains;

ptq_status ptq_gains_measure(const ptq_plan *plan, const ptq_split *split, const ptq_engine *engine,
                             ptq_arena *arena, ptq_gains *gains, ptq_error *err);

#endif
