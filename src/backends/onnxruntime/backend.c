/* ONNX Runtime's CPU provider. */
#include "backends/onnxruntime/backend.h"

#include "check/weight_totals.h"
#include "ops/recurrent/recurrent.h"
#include "tensor/convert.h"

/* What it fuses between DequantizeLinear and QuantizeLinear. */
static const ptq_integer_rule rules[] = {
    {.op = "Conv", .role = PTQ_WEIGHTED},
    {.op = "Gemm", .role = PTQ_WEIGHTED, .float_output = true},
    {.op = "MatMul", .role = PTQ_WEIGHTED, .float_output = true},

    {.op = "Add", .role = PTQ_RESCALES},
    {.op = "AveragePool", .role = PTQ_RESCALES},
    {.op = "Concat", .role = PTQ_RESCALES},
    {.op = "GlobalAveragePool", .role = PTQ_RESCALES},
    {.op = "LeakyRelu", .role = PTQ_RESCALES},
    {.op = "Mul", .role = PTQ_RESCALES},
    {.op = "Sigmoid", .role = PTQ_RESCALES},
    {.op = "Softmax", .role = PTQ_RESCALES},

    {.op = "DepthToSpace", .role = PTQ_SAME_SCALE},
    {.op = "Expand", .role = PTQ_SAME_SCALE},
    {.op = "Flatten", .role = PTQ_SAME_SCALE},
    {.op = "Gather", .role = PTQ_SAME_SCALE},
    {.op = "MaxPool", .role = PTQ_SAME_SCALE},
    {.op = "ReduceMax", .role = PTQ_SAME_SCALE},
    {.op = "Reshape", .role = PTQ_SAME_SCALE},
    {.op = "Resize", .role = PTQ_SAME_SCALE, .suits = ptq_resize_picks_nearest},
    {.op = "Slice", .role = PTQ_SAME_SCALE},
    {.op = "Split", .role = PTQ_SAME_SCALE},
    {.op = "Squeeze", .role = PTQ_SAME_SCALE},
    {.op = "Tile", .role = PTQ_SAME_SCALE},
    {.op = "Transpose", .role = PTQ_SAME_SCALE},
    {.op = "Unsqueeze", .role = PTQ_SAME_SCALE},
};

static const char *refusal(const ptq_kernel_query *query)
{
    const bool dynamic = query->activations == PTQ_ACTIVATIONS_DYNAMIC;

    if (dynamic && ptq_node_is(query->node, "ConvTranspose"))
        return "the runtime has no dynamic convolution that is transposed";
    if (dynamic && ptq_node_is(query->node, "Conv") && ptq_attr_int(query->node, "group", 1) > 1)
        return "the runtime's dynamic convolution in groups is far slower than its float one";
    return ptq_ort_average_problem(query);
}

static void choose_storage(const ptq_plan *plan, const ptq_layer *layer, ptq_qmatrix *matrix)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    /* A dynamic convolution has unsigned weights, which do not saturate. */
    const bool integer_kernel =
        (chosen->mode == PTQ_STATIC || (chosen->mode == PTQ_DYNAMIC && !layer->convolves)) &&
        chosen->scheme.activations.type != PTQ_ACTIVATIONS_INT16;

    matrix->grid.pair_limit = integer_kernel && matrix->storage->bits == 8 &&
                              !ptq_layer_is_depthwise(layer) &&
                              plan->options->saturation == PTQ_SATURATION_AVOID;
}

static ptq_status lower_node(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    PTQ_TRY(ptq_ort_insert_barriers(a, planned, node, err));
    if (!ptq_node_recurs(planned) || !ptq_plan_of(a->plan, planned)->weights)
        return PTQ_OK;
    return ptq_ort_lower_recurrent(a, planned, node, err);
}

static ptq_status lower_layer(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                              ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned->node);

    if (chosen->packed || chosen->mode == PTQ_DYNAMIC) {
        PTQ_TRY(ptq_apply_bias(a, planned, node, false, err));
        return (chosen->packed ? ptq_ort_lower_packed : ptq_ort_lower_dynamic)(a, planned, node,
                                                                               err);
    }
    if (chosen->mode != PTQ_STATIC) {
        PTQ_TRY(ptq_apply_bias(a, planned, node, false, err));
        return ptq_apply_cast_and_mul(a, planned->weights, chosen->weights, (ptq_use){node, 1},
                                      err);
    }
    PTQ_TRY(ptq_apply_weights(a, planned, node, true, err)); /* its integer kernels take no int4 */
    return ptq_apply_bias(a, planned, node, true, err);
}

/* After a QuantizeLinear to a type that training has left narrower than its storage. */
static ptq_status clamp_codes(ptq_node *quantize, const ptq_qtype *type, ptq_error *err)
{
    const int64_t bounds[] = {type->min, type->max};
    ptq_value *codes = quantize->outputs.items[0], *inputs[3];
    ptq_graph *graph = quantize->graph;

    PTQ_TRY(ptq_value_derive(graph, codes->name, "_wide", &inputs[0], err));
    PTQ_TRY(ptq_node_set_output(quantize, 0, inputs[0], err));
    for (size_t i = 0; i < PTQ_COUNT(bounds); i++) {
        ptq_tensor bound = {.type = type->storage};

        PTQ_TRY(ptq_tensor_alloc(&bound, graph->arena, err));
        ptq_element_set_int(bound.data, bound.type, 0, bounds[i]);
        PTQ_TRY(ptq_constant_derive(graph, codes->name, i ? "_max" : "_min", &bound, &inputs[1 + i],
                                    err));
    }
    return ptq_node_insert_call(graph, quantize->next, "Clip", inputs, 3, codes, NULL, err);
}

static ptq_status warn_of_signed_codes(const ptq_weight_totals *totals, ptq_arena *arena,
                                       const char **warning, ptq_error *err)
{
    if (!totals->forked_int8)
        return PTQ_OK;
    *warning =
        ptq_arena_printf(arena,
                         "on x86, ONNX Runtime computes in float around int8 activations that have "
                         "several readers, and this model has %zu; set its session option "
                         "session.qdqisint8allowed to 1, or quantize without activations.symmetric",
                         totals->forked_int8);
    return *warning ? PTQ_OK : ptq_no_memory(err);
}

const ptq_target ptq_target_onnxruntime = {
    .name = "onnxruntime",
    .format = PTQ_FORMAT_ONNX,
    .arithmetic = &ptq_arithmetic_onnxruntime,
    /* An int8 tensor with two consumers does not fuse on x86. */
    .activation_storage = PTQ_U8,
    .saturates_pairs = true,
    .dynamic_scale_spans_batch = true,
    .slow_dynamic_filters = true,
    .takes_unsigned_weights = true,
    .rules = rules,
    .rule_count = PTQ_COUNT(rules),
    .refusal = refusal,
    .fuses_clamp = ptq_qtype_implies,
    .choose_recurrent = ptq_ort_choose_recurrent,
    .choose_storage = choose_storage,
    .finish_plan = ptq_ort_share_with_branches,
    .ties_layer = ptq_ort_tie_layer,
    .fit_layer = ptq_ort_fit_layer,
    .lower_node = lower_node,
    .lower_layer = lower_layer,
    .lower_table = ptq_ort_lower_table,
    .narrow_codes = clamp_codes,
    .cost = &ptq_ort_cost,
    .needs = ptq_ort_needs,
    .warn = warn_of_signed_codes,
};
