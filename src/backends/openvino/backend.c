/* OpenVINO's CPU plugin. A layer multiplies codes and finishes in float, with the element-wise
 * nodes after it, so only the inputs of layers are rounded. */
#include "backends/openvino/backend.h"

#include "backends/registry.h"
#include "plan/apply/applying.h"
#include "plan/layer_form.h"

static const ptq_integer_rule rules[] = {
    {.op = "Conv", .role = PTQ_WEIGHTED, .float_output = true},
    {.op = "Gemm", .role = PTQ_WEIGHTED, .float_output = true},
    {.op = "MatMul", .role = PTQ_WEIGHTED, .float_output = true},

    {.op = "Add", .role = PTQ_RESCALES, .ends_convolution = true},

    {.op = "Concat", .role = PTQ_SAME_SCALE},
    {.op = "DepthToSpace", .role = PTQ_SAME_SCALE},
    {.op = "Flatten", .role = PTQ_SAME_SCALE},
    {.op = "Gather", .role = PTQ_SAME_SCALE},
    {.op = "MaxPool", .role = PTQ_SAME_SCALE},
    {.op = "Reshape", .role = PTQ_SAME_SCALE},
    {.op = "Resize", .role = PTQ_SAME_SCALE, .suits = ptq_resize_picks_nearest},
    {.op = "Slice", .role = PTQ_SAME_SCALE},
    {.op = "Split", .role = PTQ_SAME_SCALE},
    {.op = "Squeeze", .role = PTQ_SAME_SCALE},
    {.op = "Transpose", .role = PTQ_SAME_SCALE},
    {.op = "Unsqueeze", .role = PTQ_SAME_SCALE},
};

/* It fuses the rounding of a reduction's result, and then keeps the extreme so far as a whole
 * number. The larger of a tensor and itself is the same, and is not fused. */
static ptq_status separate_extreme(ptq_node *reduction, ptq_error *err)
{
    ptq_value *result = reduction->outputs.items[0], *reduced;

    PTQ_TRY(ptq_value_derive(reduction->graph, result->name, "_r", &reduced, err));
    ptq_value_take_producer(reduced, result);
    return ptq_node_insert_call(reduction->graph, reduction->next, "Max",
                                (ptq_value *[]){reduced, reduced}, 2, result, NULL, err);
}

static ptq_status rewrite(ptq_graph *graph, const ptq_options *options, ptq_error *err)
{
    (void)options;
    PTQ_EACH_NODE_DEEP (node, graph)
        if (ptq_node_has(node, PTQ_OP_PICKS_EXTREME) && !ptq_node_is(node, "MaxPool") &&
            ptq_node_output(node, 0) && node->outputs.items[0]->uses.count)
            PTQ_TRY(separate_extreme(node, err));
    return ptq_graph_link(graph, err);
}

static ptq_status fit_layer(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const ptq_scheme *scheme = &chosen->scheme;
    const bool alone = chosen->mode == PTQ_WEIGHT_ONLY && !layer->convolves;
    const char *no_blocks = NULL;

    if (scheme->activations.type == PTQ_ACTIVATIONS_INT16)
        return ptq_plan_refuse(plan, chosen, err,
                               "drops 16-bit conversions as it loads a model; set activations.type "
                               "to float, which is what it would run");
    if (scheme->activations.type == PTQ_ACTIVATIONS_DYNAMIC)
        return ptq_plan_refuse(plan, chosen, err,
                               "runs ONNX's dynamic operators in float; set activations.type to "
                               "float, or to int8 with samples");
    if (chosen->mode == PTQ_TABLE)
        ptq_plan_settle_table(chosen);
    if (alone && scheme->weights.granularity == PTQ_BY_BLOCK &&
        !ptq_plan_settle_whole_blocks(chosen, layer, PTQ_SHORTEST_BLOCK))
        no_blocks = PTQ_NO_SHORT_BLOCKS;
    ptq_plan_settle_weights(chosen, layer, no_blocks,
                            alone ? NULL
                                  : "only a matrix with float activations takes zero points, so "
                                    "these weights are symmetric");
    return PTQ_OK;
}

/* Without VNNI it adds the products of two neighbouring channels in 16 bits. It pads each tap to
 * four channels, so with an odd number of them its pairs are not those of the grid. */
static void choose_storage(const ptq_plan *plan, const ptq_layer *layer, ptq_qmatrix *matrix)
{
    matrix->grid.pair_limit = ptq_plan_of(plan, layer->node)->mode == PTQ_STATIC &&
                              matrix->storage->bits == 8 && !ptq_layer_is_depthwise(layer) &&
                              plan->options->saturation == PTQ_SATURATION_AVOID;
    if (matrix->grid.pair_limit && layer->taps > 1 && layer->group_inputs > 1 &&
        layer->group_inputs % 2) {
        matrix->grid.max = PTQ_PAIR_LIMIT / 2;
        matrix->grid.min = -PTQ_PAIR_LIMIT / 2;
    }
}

static ptq_status lower_layer(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                              ptq_error *err)
{
    const bool is_static = ptq_plan_of(a->plan, planned->node)->mode == PTQ_STATIC;

    PTQ_TRY(ptq_apply_bias(a, planned, node, false, err));
    return ptq_apply_weights(a, planned, node, is_static, err);
}

const ptq_target ptq_target_openvino = {
    .name = "openvino",
    .format = PTQ_FORMAT_ONNX,
    .arithmetic = &ptq_arithmetic_onnxruntime,
    .activation_storage = PTQ_U8,
    /* With signed codes it rounds what a Concat gives a convolution to whole numbers. */
    .lacks_signed_codes = true,
    .finishes_in_float = true,
    .saturates_pairs = true,
    .rules = rules,
    .rule_count = PTQ_COUNT(rules),
    .rewrite = rewrite,
    .choose_storage = choose_storage,
    .fit_layer = fit_layer,
    .lower_layer = lower_layer,
    .cost = &ptq_openvino_cost,
};
