/* The operators of a mixture of experts: see graph/decoder_nodes.h. */
#ifndef PTQ_OPS_TRANSFORMER_EXPERTS_H
#define PTQ_OPS_TRANSFORMER_EXPERTS_H

#include "graph/decoder_nodes.h"
#include "ops/op.h"

extern const ptq_op ptq_op_route, ptq_op_dispatch, ptq_op_combine;

bool ptq_node_is_router(const ptq_node *node);

/* For a layer of an expert, the node that gives that its tokens. NULL for any other layer. */
const ptq_node *ptq_dispatch_before(const ptq_node *node);

/* How many tokens the expert has a share of. */
size_t ptq_expert_load(const ptq_tensor *shares, size_t expert);

#endif
