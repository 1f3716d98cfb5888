/* Targets for the last layer of a branch: the outputs that make the fake-quantized copy's sum of
 * branch and shortcut the float model's. */
#ifndef PTQ_METHODS_SEQUENTIAL_RESIDUAL_TARGET_H
#define PTQ_METHODS_SEQUENTIAL_RESIDUAL_TARGET_H

#include "methods/sequential/layer_pass.h"

#include <math.h>

/* A method needs finite rows, though a model may make values that are not, and mask them later. */
static inline float ptq_finite_or_zero(float value)
{
    return fabsf(value) < INFINITY ? value : 0;
}

typedef struct ptq_residual {
    const ptq_layer *layer;
    const ptq_activations *sums;      /* in the float model; NULL where no Add follows */
    const ptq_activations *shortcuts; /* in the fake-quantized copy */
    float *bias;
    float multiplier; /* of the branch, before the sum */
} ptq_residual;

/* Whether the layer that the pass has reached has its output added to an earlier tensor. */
bool ptq_ends_residual_branch(const ptq_layer_pass *pass, const ptq_layer *layer);

/* For the layer that the pass has reached. Where its output is added to an earlier tensor, this
 * takes the float copy ahead to that sum. */
ptq_status ptq_residual_find(ptq_layer_pass *pass, const ptq_layer *layer, ptq_arena *arena,
                             ptq_residual *residual, ptq_error *err);

/* Some of one sample's tokens, with a row of the layer's inputs and of its outputs for each. */
typedef struct ptq_residual_rows {
    size_t sample, count;
    const size_t *positions;
    float *inputs, *targets;
    const float *roots; /* of their weights, where gradients gave those */
} ptq_residual_rows;

/* Fills in the targets, and scales each pair of rows by how much its token counts. */
ptq_status ptq_residual_targets(const ptq_residual *residual, const ptq_residual_rows *rows,
                                ptq_arena *scratch, ptq_error *err);

/* Cuts down the few rows of inputs that are far longer than usual, as that does. */
ptq_status ptq_limit_row_lengths(float *rows, size_t count, size_t width, ptq_arena *scratch,
                                 ptq_error *err);

#endif
