/* An operator's gradient: from that at its result to those at its inputs. */
#ifndef PTQ_GRADIENT_RULE_H
#define PTQ_GRADIENT_RULE_H

#include "ops/op.h"

enum { PTQ_FEWEST_GRADIENT_SLOTS = 5 };

/* Tensors are as the operator itself has them: in its layout, with the channels on axis 1, and
 * float32 if float. Only a layer's weights are as stored. No gradient is empty. */
typedef struct ptq_gradient_call {
    ptq_node *node;
    const ptq_kernels *kernels;
    const ptq_target *target;
    const void *variant;
    /* `in` and `to` have at least PTQ_FEWEST_GRADIENT_SLOTS, zeroed beyond the node's own. */
    ptq_tensor *in; /* with data where the rule reads it */
    ptq_tensor out; /* output 0, likewise */
    /* The gradient at each output, without data where there is none. A rule may write over it,
     * unless its node is a layer. */
    ptq_tensor *result;
    /* For the gradient at each input, in that input's layout; NULL where none is wanted. A rule may
     * point one of them at the result's data instead. */
    float **to;
    ptq_arena *scratch;
} ptq_gradient_call;

typedef ptq_status ptq_gradient_step(const ptq_gradient_call *call, ptq_error *err);

typedef struct ptq_gradient_rule {
    const char *op; /* NULL for every operator with one of `traits` */
    ptq_gradient_step *run;
    uint32_t traits;
    /* Sets of PTQ_INPUT: those that it gives a gradient, where not input 0 alone, and those that
     * have none by nature, as the operator's shape inputs do not. */
    uint32_t slots, still;
    /* What the gradient at an input depends on: that input, for this set; the others; output 0. */
    uint32_t reads_own;
    bool reads_others, reads_output;
    bool overwrites; /* `to` need not start as zeros */
    /* Optional. Whether it knows this form of the operator. */
    bool (*covers)(const ptq_gradient_call *call);
    const void *variant;
} ptq_gradient_rule;

#define PTQ_ALL_INPUTS PTQ_INPUTS_FROM(0)

/* Each ends with a zeroed one. */
extern const ptq_gradient_rule ptq_activation_gradients[], ptq_arithmetic_gradients[],
    ptq_attention_gradients[], ptq_convolution_gradients[], ptq_expert_gradients[],
    ptq_linear_attention_gradients[], ptq_move_gradients[], ptq_norm_gradients[],
    ptq_pool_gradients[], ptq_product_gradients[], ptq_reduction_gradients[],
    ptq_resize_gradients[], ptq_softmax_gradients[];

/* NULL where there is none. */
const ptq_gradient_rule *ptq_gradient_rule_for(const ptq_node *node);

/* The `run` and `covers` for any operator that only moves values. */
ptq_gradient_step ptq_gradient_of_move;
bool ptq_move_can_be_traced(const ptq_gradient_call *call);

/* For a rule that finds the gradients at its first `count` inputs together: gives those that are
 * not wanted a place too. */
ptq_status ptq_gradient_want_all(const ptq_gradient_call *call, size_t count, ptq_error *err);

static inline size_t ptq_last_size(const ptq_tensor *tensor)
{
    return tensor->shape.rank ? (size_t)tensor->shape.dims[tensor->shape.rank - 1] : 1;
}

/* `to[slot]` as a tensor. */
static inline ptq_tensor ptq_gradient_at(const ptq_gradient_call *call, size_t slot)
{
    return (ptq_tensor){PTQ_F32, call->in[slot].shape, call->in[slot].layout,
                        .data = call->to[slot]};
}

#endif
