/* What the HTP leaves to the CPU, and the floats that it cannot hold. */
#include "backends/qnn/backend.h"

#include <math.h>
#include <string.h>

/* What the provider hands to the HTP besides the operators that have a rule. */
static const char *const float_operators[] = {
    "And",
    "ArgMax",
    "ArgMin",
    "Asin",
    "Atan",
    "BatchNormalization",
    "Cast",
    "Ceil",
    "CumSum",
    "Equal",
    "Floor",
    "GatherElements",
    "GatherND",
    "Greater",
    "GreaterOrEqual",
    "GridSample",
    "GroupNormalization",
    "GRU",
    "Identity",
    "IsNaN",
    "Less",
    "LessOrEqual",
    "LRN",
    "LSTM",
    "Mean",
    "Mod",
    "Not",
    "Or",
    "ReduceL2",
    "ReduceProd",
    "RMSNormalization",
    "RoiAlign",
    "Round",
    "ScatterElements",
    "ScatterND",
    "Selu",
    "Sign",
    "Softplus",
    "STFT",
    "Sum",
    "Tan",
    "ThresholdedRelu",
    "TopK",
};

static bool has_operator(const ptq_plan *plan, const ptq_node *node)
{
    for (size_t i = 0; i < PTQ_COUNT(float_operators); i++)
        if (ptq_node_is(node, float_operators[i]))
            return true;
    return ptq_plan_of(plan, node)->rule || ptq_node_is(node, "Einsum");
}

static bool has_computed_input(const ptq_node *node, size_t slot)
{
    return ptq_node_input(node, slot) && !ptq_node_constant(node, slot);
}

/* From the provider's op builders, and from running each. Of Einsum it takes a few equations. */
static bool has_rare_form(const ptq_node *node, int rank)
{
    enum { MOST_AXES = 5 };
    const ptq_tensor *operand = ptq_node_constant(node, 1);

    if (rank > MOST_AXES || ptq_node_is(node, "Einsum"))
        return true;
    if (ptq_node_has(node, PTQ_OP_POOLS))
        return ptq_window_is_dilated(node) || ptq_node_output(node, 1) ||
               (rank == MOST_AXES && ptq_node_has(node, PTQ_OP_PICKS_EXTREME));
    if (ptq_node_is(node, "ConvTranspose"))
        return ptq_window_is_dilated(node);
    if (ptq_node_is(node, "LayerNormalization"))
        return (ptq_attr_int(node, "axis", -1) + 1) % PTQ_MAX(rank, 1) != 0;
    if (ptq_node_is(node, "Resize"))
        return ptq_attr_int(node, "antialias", 0) ||
               strcmp(ptq_attr_text(node, "coordinate_transformation_mode", ""),
                      "tf_crop_and_resize") == 0;
    if (ptq_node_is(node, "Clip"))
        return has_computed_input(node, 1) || has_computed_input(node, 2);
    return (ptq_node_is(node, "Pow") && operand && !ptq_dtypes[operand->type].is_float) ||
           (ptq_node_is(node, "LpNormalization") && ptq_attr_int(node, "p", 2) != 2) ||
           (ptq_node_is(node, "Mod") && ptq_attr_int(node, "fmod", 0));
}

/* NULL for a node on the HTP. */
static const char *why_on_the_cpu(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_value *result = ptq_node_output(node, 0);

    if (!has_operator(plan, node))
        return "the HTP lacks this operator, so the CPU will run it";
    return has_rare_form(node, result && result->has_shape ? result->shape.rank : 0)
               ? "the HTP takes only some forms of this operator, so the CPU may have to run it"
               : NULL;
}

void ptq_qnn_note_what_the_cpu_runs(const ptq_plan *plan)
{
    PTQ_EACH_NODE (node, plan->graph)
        if (why_on_the_cpu(plan, node))
            ptq_plan_of(plan, node)->note = why_on_the_cpu(plan, node);
}

static float reach_of(const ptq_plan *plan, const ptq_values *values)
{
    float reach = 0;

    for (size_t slot = 0; slot < values->count; slot++) {
        const ptq_value *value = values->items[slot];
        const ptq_tensor_stats *stats = value ? ptq_statistics_of(plan->statistics, value) : NULL;

        if (stats)
            reach = fmaxf(reach, ptq_tensor_reach(stats));
    }
    return reach;
}

/* The check computes in float32, and would not show it. */
ptq_status ptq_qnn_refuse_overflows(ptq_plan *plan, ptq_error *err)
{

    PTQ_EACH_NODE (node, plan->graph) {
        if (!plan->statistics || ptq_plan_of(plan, node)->mode != PTQ_LEFT_FLOAT ||
            !has_operator(plan, node))
            continue;
        const float reach = fmaxf(reach_of(plan, &node->inputs), reach_of(plan, &node->outputs));
        if (reach > PTQ_LARGEST_HALF)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "%s: %s node '%s' would run in float16 on the HTP, and its values "
                            "reach %.3g; scale them down, or do that step in your program",
                            plan->options->model, node->op, ptq_node_label(node), reach);
    }
    return PTQ_OK;
}
