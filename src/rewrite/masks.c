#include "rewrite/masks.h"

#include "graph/edit.h"
#include "rewrite/layer_edit.h"

#include <math.h>

static const float shallow = -10000, least_half = -PTQ_LARGEST_HALF;

/* A value of 0 stays so, and a very low one stays very low. */
static bool carries_mask(const ptq_node *node, size_t slot)
{
    return ptq_node_operation(node) == PTQ_ADDITION ||
           (ptq_node_has(node, PTQ_OP_SELECTS) && slot > 0) ||
           (ptq_node_has(node, PTQ_OP_MOVES | PTQ_OP_CASTS) && slot == 0);
}

/* By value id: whether nothing but softmaxes depends on it. */
static void find_logits(const ptq_graph *graph, bool *is_logit)
{
    for (const ptq_node *node = graph->last; node; node = node->previous) {
        const ptq_value *value = node->outputs.count == 1 ? node->outputs.items[0] : NULL;
        bool all = value && !value->is_output;

        for (size_t i = 0; all && i < value->uses.count; i++) {
            const ptq_use use = value->uses.items[i];
            const ptq_value *result = ptq_node_output(use.node, 0);

            all = ptq_node_is(use.node, "Softmax") ||
                  (result && is_logit[result->id] && carries_mask(use.node, use.slot));
        }
        if (all)
            is_logit[value->id] = true;
    }
}

/* Whether it is made of truth values or integers, or is 1 less some flags. */
static bool is_flag(ptq_value *value)
{
    const ptq_node *maker = value ? ptq_value_before(value, PTQ_OP_MOVES)->producer : NULL;
    const ptq_tensor *first = maker ? ptq_node_constant(maker, 0) : NULL;

    if (ptq_node_operation(maker) == PTQ_SUBTRACTION)
        return first && ptq_tensor_count(first) == 1 && ptq_tensor_real(first, 0) == 1;
    return maker && ptq_node_is(maker, "Cast") &&
           !ptq_dtypes[ptq_value_before(maker->inputs.items[0], PTQ_OP_MOVES)->type].is_float;
}

static bool may_be_mask(const ptq_node *node, size_t slot)
{
    const ptq_tensor *constant = ptq_node_constant(node, slot);

    return constant && constant->type == PTQ_F32 &&
           (ptq_node_operation(node) == PTQ_MULTIPLICATION ? is_flag(ptq_node_input(node, !slot))
                                                           : carries_mask(node, slot));
}

static ptq_status raise_constant(ptq_node *node, size_t slot, ptq_error *err)
{
    const ptq_tensor *given = ptq_node_constant(node, slot);
    ptq_tensor raised = {.type = PTQ_F32, .shape = given->shape};
    bool is_deep = false;

    for (size_t i = 0; i < ptq_tensor_count(given); i++)
        is_deep |= ptq_tensor_real(given, i) <= least_half;
    if (!is_deep)
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_alloc(&raised, node->graph->arena, err));
    for (size_t i = 0; i < ptq_tensor_count(given); i++)
        ((float *)raised.data)[i] = fmaxf((float)ptq_tensor_real(given, i), shallow);
    return ptq_replace_constant(node, slot, &raised, err);
}

ptq_status ptq_rewrite_deep_masks(ptq_graph *graph, ptq_error *err)
{
    bool *is_logit;

    PTQ_NEW(is_logit, graph->arena, graph->values.count, err);
    find_logits(graph, is_logit);
    PTQ_EACH_NODE (node, graph) {
        const ptq_value *result = ptq_node_output(node, 0);

        for (size_t slot = 0; result && is_logit[result->id] && slot < node->inputs.count; slot++)
            if (may_be_mask(node, slot))
                PTQ_TRY(raise_constant(node, slot, err));
    }
    return ptq_graph_prune(graph, err);
}
