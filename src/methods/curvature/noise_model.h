/* The rounding noise at a model's outputs, as a function of factors on its channels, and the
 * factors that make it least. Scaling a channel up takes noise from its activations, until it
 * widens their range. In the weights that read it, it takes noise from the other columns and adds
 * to its own. Channels that must share a factor have one tie. */
#ifndef PTQ_METHODS_CURVATURE_NOISE_MODEL_H
#define PTQ_METHODS_CURVATURE_NOISE_MODEL_H

#include "methods/curvature/gains.h"

typedef struct ptq_noisy_channel {
    size_t tie;
    float low, high; /* that its range must hold, at a factor of 1 */
    float gain;
} ptq_noisy_channel;

/* The channels that share one scale. */
typedef struct ptq_noisy_tensor {
    double steps;
    bool symmetric;
    PTQ_LIST(ptq_noisy_channel) channels;
} ptq_noisy_tensor;

typedef struct ptq_tie {
    float factor, least, most;
} ptq_tie;

/* A channel that was idle in the samples, or in half of them, may go anywhere on new ones. Its
 * factor may then not rise. */
ptq_tie ptq_tie_for_channel(ptq_tie tie, const ptq_tensor_stats *stats, size_t channel);

typedef struct ptq_noise_model {
    ptq_arena *arena;
    ptq_pool *pool; /* may be NULL */
    ptq_tie *ties;  /* with the factors to start from, before any layer is added */
    size_t tie_count;
    PTQ_LIST(ptq_noisy_tensor) tensors;
    PTQ_LIST(struct ptq_noisy_matrix) matrices;
} ptq_noise_model;

typedef struct ptq_noisy_layer {
    const ptq_layer *layer;
    const size_t *ties; /* of its input channels */
    const ptq_tensor_stats *input;
    const ptq_layer_gains *gains;
    double weight_steps; /* from zero to the end of the grid */
    double share;        /* of the noise of rounding to nearest that the solver will leave */
} ptq_noisy_layer;

/* From zero to the largest weight of a row. */
double ptq_weight_steps(const ptq_plan *plan, const ptq_node_plan *chosen);

ptq_status ptq_noise_model_add(ptq_noise_model *model, const ptq_noisy_layer *noisy,
                               ptq_error *err);

typedef struct ptq_least_noise {
    float *factors; /* for each tie */
    double noise, start_noise;
} ptq_least_noise;

ptq_status ptq_noise_model_minimize(ptq_noise_model *model, ptq_least_noise *result,
                                    ptq_error *err);

#endif
