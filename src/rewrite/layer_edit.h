/* Giving a layer new float weights or a new bias. A constant that other nodes use stays theirs. */
#ifndef PTQ_REWRITE_LAYER_EDIT_H
#define PTQ_REWRITE_LAYER_EDIT_H

#include "ops/basis_change.h"
#include "ops/layer.h"

/* Makes `tensor` input `slot` of `node`, under the old constant's name where that is free. */
ptq_status ptq_replace_constant(ptq_node *node, size_t slot, const ptq_tensor *tensor,
                                ptq_error *err);

/* Changes the basis of a float32 gain or bias, where the node has one. */
ptq_status ptq_change_vector(ptq_node *node, size_t slot, ptq_basis_change change, ptq_error *err);

ptq_status ptq_layer_scale_rows(ptq_layer *layer, const float *factors, ptq_error *err);

/* Not for a MatMul, which has no bias. */
ptq_status ptq_layer_set_bias(const ptq_layer *layer, const float *bias, ptq_error *err);

/* The bias becomes (bias - shift) * factor in each row. `shifts` may be NULL. */
ptq_status ptq_layer_map_bias(const ptq_layer *layer, const float *factors, const float *shifts,
                              ptq_error *err);

/* Inserts `to = op(from, operands)` before `before`, with an operand for each channel of a tensor
 * that the layer reads or writes. */
ptq_status ptq_insert_by_channel(const ptq_layer *layer, ptq_node *before, const char *op,
                                 ptq_value *from, const float *operands, size_t count,
                                 ptq_value *to, ptq_error *err);

#endif
