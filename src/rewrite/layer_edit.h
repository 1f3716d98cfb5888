/* Giving a layer new float weights or a new bias. A constant that other nodes use stays theirs. */
#ifndef PTQ_REWRITE_LAYER_EDIT_H
#define PTQ_REWRITE_LAYER_EDIT_H

#include "ops/layer.h"

/* Makes `tensor` input `slot` of `node`, under the old constant's name where that is free. */
ptq_status ptq_replace_constant(ptq_node *node, size_t slot, const ptq_tensor *tensor,
                                ptq_error *err);

/* Multiplies each row's weights by its factor. */
ptq_status ptq_layer_scale_rows(ptq_layer *layer, const float *factors, ptq_error *err);

/* Not for a MatMul, which has no bias. */
ptq_status ptq_layer_set_bias(const ptq_layer *layer, const float *bias, ptq_error *err);

#endif
