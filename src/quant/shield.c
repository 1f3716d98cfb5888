/* ONNX Runtime takes a DequantizeLinear before a layer as leave to run it on integers, and rounds
 * float weights by itself for that. A Sum of one term is the one no-op that it does not remove. */
#include "quant/applying.h"

/* The runtime carries conversions across the nodes that only move values. */
static bool is_dequantized(const ptq_target *target, const ptq_value *value)
{
    while (value && value->producer && !ptq_node_is(value->producer, PTQ_DEQUANTIZE)) {
        const ptq_integer_rule *rule = ptq_target_rule(target, value->producer);

        value = rule && rule->role == PTQ_SAME_SCALE ? ptq_node_input(value->producer, 0) : NULL;
    }
    return value && value->producer;
}

ptq_status ptq_apply_shield(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    const ptq_mode mode = ptq_plan_of(a->plan, planned)->mode;
    ptq_value *input = ptq_node_input(node, 0), *copy;
    ptq_layer layer;

    if (!a->plan->target->quantizes_unasked ||
        (mode != PTQ_LEFT_FLOAT && mode != PTQ_WEIGHT_ONLY) || !ptq_layer_find(planned, &layer) ||
        !is_dequantized(a->plan->target, input))
        return PTQ_OK;
    PTQ_TRY(ptq_value_derive(a->graph, input->name, "_float", &copy, err));
    PTQ_TRY(ptq_node_insert_call(node->graph, node, "Sum", &input, 1, copy, NULL, err));
    return ptq_node_set_input(node, 0, copy, err);
}
