/* Channel equalization: a narrow channel is scaled up by the layer that makes it and down by those
 * that read it, so that it gets its share of the codes. The graph keeps its meaning. */
#ifndef PTQ_METHODS_CLE_EQUALIZE_H
#define PTQ_METHODS_CLE_EQUALIZE_H

#include "calibration/statistics.h"
#include "methods/cle/channel_ties.h"
#include "methods/transform.h"
#include "methods/weight_scaling.h"
#include "ops/layer.h"

/* The squares of the steps that a layer's input and weights will have, for ranges of 1. */
typedef struct ptq_layer_noise {
    float input, weights;
} ptq_layer_noise;

typedef struct ptq_equalizing {
    const ptq_graph *fused; /* the copy that the ties were found on */
    const ptq_channel_ties *ties;
    const ptq_statistics *statistics;
    const ptq_layer_noise *noise; /* by the id of a layer's weights */
    /* By value id: a tensor that float nodes make, with ties of its own. It takes a Mul to scale.
     */
    const bool *loose;
} ptq_equalizing;

/* A factor for each tie. Each set of tensors that share ties takes the exponent that predicts the
 * least error in the layers that read them. */
ptq_status ptq_equalize_choose(const ptq_equalizing *spec, ptq_pool *pool, ptq_arena *arena,
                               float **factors, ptq_error *err);

/* Moves those factors wherever the call's samples give gradients. */
ptq_status ptq_equalize_refine(const ptq_equalizing *spec, const ptq_transform_call *call,
                               ptq_arena *arena, float *factors, ptq_error *err);

/* A copy of the graph, and borrowed statistics that follow its changes. */
typedef struct ptq_equalized {
    ptq_graph *graph;
    ptq_statistics *statistics;
    ptq_weight_scaler scaler;
    bool changed;
} ptq_equalized;

ptq_status ptq_equalize_apply(const ptq_equalizing *spec, const float *factors, ptq_equalized *copy,
                              ptq_arena *scratch, ptq_error *err);

/* Spreads `result`, the 8-bit output of the layer or of its Relu, if that is worth the two nodes.
 * Needs linking after. */
ptq_status ptq_spread_result(ptq_equalized *copy, ptq_layer *layer, ptq_value *result,
                             ptq_error *err);

#endif
