#include "gradient/rule.h"

const ptq_gradient_rule *ptq_gradient_rule_for(const ptq_node *node)
{
    static const ptq_gradient_rule *const tables[] = {
        ptq_convolution_gradients, ptq_product_gradients,   ptq_arithmetic_gradients,
        ptq_activation_gradients,  ptq_move_gradients,      ptq_norm_gradients,
        ptq_softmax_gradients,     ptq_pool_gradients,      ptq_reduction_gradients,
        ptq_resize_gradients,      ptq_attention_gradients, ptq_linear_attention_gradients,
        ptq_expert_gradients};
    const uint32_t traits = ptq_traits_of(node)->flags;

    for (size_t i = 0; i < PTQ_COUNT(tables); i++)
        for (const ptq_gradient_rule *rule = tables[i]; rule->op || rule->traits; rule++)
            if (rule->op ? ptq_node_is(node, rule->op) : rule->traits & traits)
                return rule;
    return NULL;
}

ptq_status ptq_gradient_want_all(const ptq_gradient_call *call, size_t count, ptq_error *err)
{
    for (size_t slot = 0; slot < count; slot++)
        if (!call->to[slot])
            PTQ_NEW(call->to[slot], call->scratch, ptq_tensor_count(&call->in[slot]), err);
    return PTQ_OK;
}
