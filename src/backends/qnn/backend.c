/* Qualcomm's HTP, through ONNX Runtime's QNN provider. A node runs on integers where each input is
 * dequantized and its result is quantized, and any other in float16. */
#include "backends/qnn/backend.h"

#include "backends/registry.h"
#include "plan/layer_form.h"

#define FIXED_OUTPUT(scale, zero) \
    .role = PTQ_RESCALES, .fixed_scale = (scale), .fixed_zero = (zero), .fixed_scale16 = 0x1p-15F

static const ptq_integer_rule rules[] = {
    {.op = "Conv", .role = PTQ_WEIGHTED},
    {.op = "ConvTranspose",
     .role = PTQ_WEIGHTED,
     .per_tensor_weights = true,
     .suits = ptq_convolution_has_groups},
    {.op = "ConvTranspose", .role = PTQ_WEIGHTED},
    {.op = "Gemm", .role = PTQ_WEIGHTED},
    /* The provider would round an unsigned one to 8 bits. */
    {.op = "MatMul", .role = PTQ_WEIGHTED, .symmetric_operand = true},

    {.op = "Abs", .role = PTQ_RESCALES},
    {.op = "Add", .role = PTQ_RESCALES},
    {.op = "AveragePool", .role = PTQ_RESCALES},
    {.op = "Clip", .role = PTQ_RESCALES},
    {.op = "Concat", .role = PTQ_RESCALES},
    {.op = "Cos", .role = PTQ_RESCALES},
    {.op = "Div", .role = PTQ_RESCALES},
    {.op = "Elu", .role = PTQ_RESCALES},
    {.op = "Exp", .role = PTQ_RESCALES},
    {.op = "Gelu", .role = PTQ_RESCALES},
    {.op = "GlobalAveragePool", .role = PTQ_RESCALES},
    {.op = "HardSigmoid", .role = PTQ_RESCALES},
    {.op = "HardSwish", .role = PTQ_RESCALES},
    {.op = "LeakyRelu", .role = PTQ_RESCALES},
    {.op = "Log", .role = PTQ_RESCALES, .lacks_int16 = true}, /* that kernel gives wrong results */
    {.op = "LogSoftmax", .role = PTQ_RESCALES},
    {.op = "LpNormalization", .role = PTQ_RESCALES},
    {.op = "Max", .role = PTQ_RESCALES},
    {.op = "Min", .role = PTQ_RESCALES},
    {.op = "Mul", .role = PTQ_RESCALES},
    {.op = "Neg", .role = PTQ_RESCALES},
    {.op = "PRelu", .role = PTQ_RESCALES},
    {.op = "ReduceMean", .role = PTQ_RESCALES},
    {.op = "ReduceSum", .role = PTQ_RESCALES},
    {.op = "Relu", .role = PTQ_RESCALES},
    {.op = "Sin", .role = PTQ_RESCALES},
    {.op = "Softmax", .role = PTQ_RESCALES},
    {.op = "Sqrt", .role = PTQ_RESCALES},
    {.op = "Sub", .role = PTQ_RESCALES},
    {.op = "Where", .role = PTQ_RESCALES},

    {.op = "InstanceNormalization", .role = PTQ_RESCALES, .codes_constants = true},
    {.op = "LayerNormalization", .role = PTQ_RESCALES, .codes_constants = true},
    {.op = "Pow", .role = PTQ_RESCALES, .codes_constants = true},

    {.op = "Sigmoid", FIXED_OUTPUT(0x1p-8F, 0)},
    {.op = "Tanh", FIXED_OUTPUT(0x1p-7F, 128)},

    {.op = "DepthToSpace", .role = PTQ_SAME_SCALE},
    {.op = "Expand", .role = PTQ_SAME_SCALE},
    {.op = "Flatten", .role = PTQ_SAME_SCALE},
    {.op = "Gather", .role = PTQ_SAME_SCALE},
    {.op = "GlobalMaxPool", .role = PTQ_SAME_SCALE},
    {.op = "MaxPool", .role = PTQ_SAME_SCALE},
    {.op = "Pad", .role = PTQ_SAME_SCALE},
    {.op = "ReduceMax", .role = PTQ_SAME_SCALE},
    {.op = "ReduceMin", .role = PTQ_SAME_SCALE},
    {.op = "Reshape", .role = PTQ_SAME_SCALE},
    {.op = "Resize", .role = PTQ_SAME_SCALE, .suits = ptq_resize_picks_nearest},
    {.op = "Resize", .role = PTQ_RESCALES},
    {.op = "Slice", .role = PTQ_SAME_SCALE},
    {.op = "SpaceToDepth", .role = PTQ_SAME_SCALE},
    {.op = "Split", .role = PTQ_SAME_SCALE},
    {.op = "Squeeze", .role = PTQ_SAME_SCALE},
    {.op = "Tile", .role = PTQ_SAME_SCALE},
    {.op = "Transpose", .role = PTQ_SAME_SCALE},
    {.op = "Unsqueeze", .role = PTQ_SAME_SCALE},
};

static ptq_status fit_layer(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const bool is_int4 = chosen->scheme.weights.type == PTQ_WEIGHTS_INT4;

    if (chosen->mode == PTQ_TABLE) {
        ptq_plan_settle_table(chosen);
        return PTQ_OK;
    }
    if (chosen->scheme.activations.type > PTQ_ACTIVATIONS_INT16)
        return ptq_plan_refuse(
            plan, chosen, err,
            "multiplies quantized weights only by activations with fixed scales; "
            "set activations.type to int16, or weights.type to float");
    if (chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        return ptq_plan_refuse(plan, chosen, err,
                               "leaves blocks of weights to the CPU; set weights.granularity to "
                               "channel");
    if (is_int4 && chosen->scheme.weights.granularity == PTQ_BY_TENSOR)
        return ptq_plan_refuse(
            plan, chosen, err,
            "takes int4 only with a scale for each channel; set weights.granularity to channel");
    if (is_int4 && chosen->rule->per_tensor_weights)
        ptq_plan_settle_for_int8(chosen, "it takes one scale only, and so int8 weights");
    ptq_plan_settle_weights(chosen, layer, NULL, PTQ_NO_ZERO_POINTS);
    if (chosen->mode == PTQ_WEIGHT_ONLY) /* the HTP dequantizes no weights by themselves */
        chosen->mode = PTQ_LEFT_FLOAT;
    return PTQ_OK;
}

static ptq_status convert(ptq_node *before, const char *op, const ptq_conversion *conversion,
                          ptq_value **value, ptq_error *err)
{
    ptq_value *input = *value;

    PTQ_TRY(ptq_value_derive(before->graph, input->name, "_", value, err));
    return ptq_conversion_insert(before->graph, before, op, conversion, input, *value, err);
}

/* It gathers codes only between conversions, so these get a scale of 1. */
static ptq_status lower_table(ptq_applying *a, const ptq_layer *table, ptq_node *node,
                              ptq_error *err)
{
    ptq_conversion unscaled;
    ptq_constants *constants;
    ptq_qtype type;

    PTQ_TRY(ptq_apply_table_constants(a, table, &constants, err));
    PTQ_TRY(ptq_qtype_per_tensor(&type, PTQ_I8, 1, 0, a->graph->arena, err));
    PTQ_TRY(ptq_conversion_create(a->graph, constants->codes->name, &type, &unscaled, err));

    ptq_value *rows = constants->codes;
    PTQ_TRY(convert(node, PTQ_DEQUANTIZE, &unscaled, &rows, err));
    PTQ_TRY(ptq_apply_step(node, "Gather", node->inputs.items[1], &rows, err));
    rows->producer->name = ptq_node_label(node);
    node->name = "";
    PTQ_TRY(convert(node, PTQ_QUANTIZE, &unscaled, &rows, err));
    PTQ_TRY(convert(node, PTQ_DEQUANTIZE, &unscaled, &rows, err));
    return ptq_apply_scale_rows(constants, node, rows, err);
}

/* Between conversions, ONNX Runtime would round a float layer's weights, and the provider would
 * take a 16-bit kernel that is wrong or missing. */
static ptq_status keep_in_float(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned);
    ptq_value *input = ptq_node_input(node, 0);

    if (chosen->mode != PTQ_LEFT_FLOAT || !ptq_producer_with(input, PTQ_OP_DEQUANTIZES) ||
        !(ptq_node_multiplies(node) || ptq_node_is(node, "Log") || ptq_node_is(node, "LRN")))
        return PTQ_OK;
    PTQ_TRY(ptq_apply_step(node, "Max", input, &input, err));
    return ptq_node_set_input(node, 0, input, err);
}

/* Left to rescale the inputs of a 16-bit Concat, its compiler may run until memory is full. */
static ptq_status rescale_parts(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned);
    const ptq_qtype *type = a->plan->stored[ptq_plan_result(a->plan, planned, 0)->id];
    ptq_conversion conversion;

    if (chosen->mode != PTQ_STATIC || !type || ptq_dtypes[type->storage].bits != 16)
        return PTQ_OK;
    PTQ_TRY(ptq_conversion_create(a->graph, ptq_node_label(node), type, &conversion, err));
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_qtype *own = chosen->inputs[slot];
        ptq_value *part = node->inputs.items[slot];

        if (!own || planned->inputs.items[slot]->constant || ptq_qtype_equal(own, type))
            continue;
        PTQ_TRY(convert(node, PTQ_QUANTIZE, &conversion, &part, err));
        PTQ_TRY(convert(node, PTQ_DEQUANTIZE, &conversion, &part, err));
        PTQ_TRY(ptq_node_set_input(node, slot, part, err));
    }
    return PTQ_OK;
}

static ptq_status lower_node(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    return (ptq_node_is(node, "Concat") ? rescale_parts : keep_in_float)(a, planned, node, err);
}

const ptq_target ptq_target_qnn = {
    .name = "qnn",
    .format = PTQ_FORMAT_ONNX,
    .arithmetic = &ptq_arithmetic_onnxruntime,
    .activation_storage = PTQ_U8,
    .int16 = PTQ_INT16_ASYMMETRIC,
    .lacks_signed_codes = true, /* its Softmax gets those wrong, and its Max refuses them */
    .prefers_integers = true,
    .prefers_int16 = true,
    .fixed_shapes = true,
    .has_float16 = true,
    .rules = rules,
    .rule_count = PTQ_COUNT(rules),
    .fuses_clamp = ptq_qtype_implies,
    .rewrite = ptq_qnn_rewrite,
    .choose_scales = ptq_qnn_refuse_overflows,
    .lower_node = lower_node,
    .fit_layer = fit_layer,
    .lower_table = lower_table,
    .finish_plan = ptq_qnn_note_what_the_cpu_runs,
};
