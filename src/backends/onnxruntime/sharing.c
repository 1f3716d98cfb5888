/* Layers that take their codes from a table, or from a layer in another branch. */
#include "backends/onnxruntime/backend.h"
#include "ops/table.h"
#include "plan/branches.h"

bool ptq_ort_tie_layer(const ptq_plan *plan, const ptq_layer *layer)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const bool int8_rows = chosen->scheme.weights.type == PTQ_WEIGHTS_INT8 &&
                           chosen->scheme.weights.granularity == PTQ_BY_CHANNEL;

    if (!int8_rows && !ptq_same_weights(&chosen->scheme, &plan->options->scheme))
        return false;
    for (size_t i = 0; i < plan->tables.count; i++) {
        ptq_node_plan *other = ptq_plan_of(plan, plan->tables.items[i]);
        ptq_layer table;

        if (other->packed || other->scheme.weights.granularity != PTQ_BY_CHANNEL ||
            !ptq_table_find(plan->tables.items[i], &table) || !ptq_table_is_tied(&table, layer))
            continue;
        if (!int8_rows || chosen->scheme.activations.type != PTQ_ACTIVATIONS_FLOAT)
            chosen->note =
                "it shares an embedding table's weights, so it is packed as int8 for each row";
        chosen->mode = PTQ_WEIGHT_ONLY;
        chosen->scheme.weights = other->scheme.weights;
        chosen->tied = table.node;
        other->tied = layer->node;
        return true;
    }
    return false;
}

static const ptq_qmatrix *calibrated_codes(const ptq_plan *plan, const ptq_layer *layer)
{
    for (size_t i = 0; i < layer->weights->uses.count; i++) {
        ptq_node *user = layer->weights->uses.items[i].node;
        const ptq_node_plan *known = ptq_plan_of(plan, user);
        ptq_layer other;

        if (known->mode == PTQ_STATIC && !known->packed && ptq_layer_find(user, &other) &&
            other.weights == layer->weights && other.axis == layer->axis &&
            other.groups == layer->groups &&
            known->user_rule == ptq_plan_of(plan, layer->node)->user_rule)
            return known->weights;
    }
    return NULL;
}

/* A layer that no sample reaches takes the codes of a calibrated one with the same weights. */
void ptq_ort_share_with_branches(const ptq_plan *plan)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        ptq_node_plan *chosen = ptq_plan_of(plan, node);
        ptq_layer layer;

        if (!node->graph->owner || chosen->mode != PTQ_WEIGHT_ONLY || chosen->tied ||
            !ptq_layer_find(node, &layer) || !calibrated_codes(plan, &layer) ||
            !ptq_branch_is_untaken(plan, node->graph))
            continue;
        chosen->weights = calibrated_codes(plan, &layer);
        chosen->packed = false;
        /* ONNX Runtime cannot load a float product that dequantizes an outer graph's codes. */
        if (!layer.convolves && layer.axis == 1)
            chosen->mode = PTQ_DYNAMIC;
    }
}
