/* An operator's gradient: from that at its result to those at its inputs. */
#ifndef PTQ_GRADIENT_RULE_H
#define PTQ_GRADIENT_RULE_H

#include "graph/node.h"
#include "kernels/kernels.h"

enum { PTQ_FEWEST_GRADIENT_SLOTS = 5 };

/* All tensors are plain. The lists have at least so many slots, zeroed beyond the node's own. */
typedef struct ptq_gradient_call {
    ptq_node *node;
    const ptq_kernels *kernels;
    ptq_tensor *in;           /* only constants have data, unless the rule reads them */
    const ptq_tensor *result; /* the gradient there */
    float **to;               /* to add to; NULL where none is wanted */
    ptq_arena *scratch;
} ptq_gradient_call;

typedef struct ptq_gradient_rule {
    const char *op;
    bool reads_inputs;
    /* A form of the operator that it does not cover passes nothing on. */
    ptq_status (*run)(const ptq_gradient_call *call, ptq_error *err);
} ptq_gradient_rule;

/* Each ends with a zeroed one. */
extern const ptq_gradient_rule ptq_plain_gradients[], ptq_attention_gradients[],
    ptq_linear_attention_gradients[], ptq_expert_gradients[];

static inline size_t ptq_last_size(const ptq_tensor *tensor)
{
    return tensor->shape.rank ? (size_t)tensor->shape.dims[tensor->shape.rank - 1] : 1;
}

#endif
