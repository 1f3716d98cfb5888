/* Smoothing: a few large channels would set the range of a whole tensor, so each channel is scaled
 * down, and the weights that read it are scaled up. The graph's outputs keep their values. */
#ifndef PTQ_METHODS_SMOOTHQUANT_SMOOTH_H
#define PTQ_METHODS_SMOOTHQUANT_SMOOTH_H

#include "calibration/statistics.h"
#include "methods/curvature/noise_model.h"
#include "methods/weight_scaling.h"

/* A plain float32 MatMul or Gemm with weights of its own. */
typedef struct ptq_smooth_layer {
    ptq_layer layer;
    ptq_use bias;                 /* where it is or can be put; the node is NULL for neither */
    double weight_steps;          /* from zero to the largest weight of a row */
    bool symmetric;               /* its input's range is centred on zero */
    bool exact_input;             /* it is not rounded to 8 bits with one scale */
    const ptq_layer_gains *gains; /* NULL where none were measured */
    bool smooths_input; /* otherwise it only takes over the factors of the layers after it */
} ptq_smooth_layer;

typedef struct ptq_smoothing {
    PTQ_LIST(ptq_smooth_layer) layers; /* in execution order */
    bool search;                       /* for each tensor's exponent and shift */
    bool keeps_results;                /* of layers, which are rounded and need their statistics */
    bool only_folds;                   /* the file has no graph, so no node can be added */
    double weight_share;               /* of the weights' error that the solver will leave */
    ptq_weight_scaler scaler;          /* its pool serves the search too */
} ptq_smoothing;

/* Edits a linked graph and leaves it pruned. A tensor whose values change is a new value, and the
 * layers' new inputs get statistics. `changed` says whether there are any. */
ptq_status ptq_smooth(ptq_graph *graph, const ptq_smoothing *settings, ptq_statistics *statistics,
                      bool *changed, ptq_error *err);

typedef struct ptq_smooth_problem {
    const ptq_smoothing *settings;
    const ptq_tensor_stats *stats;
    const ptq_smooth_layer *layers; /* that read the tensor */
    size_t layer_count;
    bool may_shift;
    bool folds; /* into the nodes before, so that it adds none */
} ptq_smooth_problem;

/* The map with the least predicted error at the layers' outputs. Its factors are NULL where none is
 * worth the change. */
ptq_status ptq_smooth_choose(const ptq_smooth_problem *problem, ptq_arena *arena,
                             ptq_channel_map *map, ptq_error *err);

/* Moves the map's factors, or makes some, for the least noise at the model's outputs. It does
 * nothing unless every layer has gains. */
ptq_status ptq_smooth_refine(const ptq_smooth_problem *problem, ptq_arena *arena,
                             ptq_channel_map *map, ptq_error *err);

#endif
