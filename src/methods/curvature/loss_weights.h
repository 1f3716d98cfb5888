/* What the final loss says of each layer's error: which tokens matter (GuidedQuant, Kim et al.,
 * 2025), and which directions of its outputs (YAQA, Tseng et al., 2025). */
#ifndef PTQ_METHODS_CURVATURE_LOSS_WEIGHTS_H
#define PTQ_METHODS_CURVATURE_LOSS_WEIGHTS_H

#include "methods/rounding.h"
#include "methods/sequential/layer_pass.h"

enum { PTQ_LARGEST_OUTPUT_BLOCK = 1024 };

typedef struct ptq_token_weights {
    size_t count;
    float *roots; /* of the weights, which are about 1 */
} ptq_token_weights;

static inline float ptq_token_root(const ptq_token_weights *weights, size_t token)
{
    return token < weights->count ? weights->roots[token] : 1;
}

typedef struct ptq_loss_weights {
    ptq_arena arena;
    /* By the id of a tensor that matrices read, for each sample of the split; NULL for none. */
    ptq_token_weights **tokens;
    ptq_output_hessian *outputs; /* by the id of a layer's output */
    size_t usual_bytes;          /* of those, given any amount of memory */
} ptq_loss_weights;

/* For the layers that the plan quantizes. Starts zeroed; free its arena whatever the status. */
ptq_status ptq_loss_weights_measure(ptq_loss_weights *weights, const ptq_plan *plan,
                                    const ptq_split *split, const ptq_engine *engine,
                                    ptq_error *err);

#endif
