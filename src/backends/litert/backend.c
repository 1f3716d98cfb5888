/* What LiteRT's integer kernels demand. Its three sets of kernels run the same files. */
#include "backends/litert/backend.h"

#include "plan/apply/applying.h"
#include "plan/layer_form.h"

#include <string.h>

#define FIXED_OUTPUT(scale, zero) \
    .role = PTQ_RESCALES, .fixed_scale = (scale), .fixed_zero = (zero), .fixed_scale16 = 0x1p-15F

const ptq_integer_rule ptq_litert_rules[] = {
    {.op = "Conv", .role = PTQ_WEIGHTED},
    {.op = "ConvTranspose", .role = PTQ_WEIGHTED},
    {.op = "Gemm", .role = PTQ_WEIGHTED},
    {.op = "MatMul", .role = PTQ_WEIGHTED, .per_tensor_weights = true},

    {.op = "Add", .role = PTQ_RESCALES},
    {.op = "Clip", .role = PTQ_RESCALES},
    {.op = "HardSwish", .role = PTQ_RESCALES, .lacks_int16 = true},
    {.op = "LeakyRelu", .role = PTQ_RESCALES},
    {.op = "Mul", .role = PTQ_RESCALES},
    {.op = "PRelu", .role = PTQ_RESCALES, .lacks_int16 = true},
    {.op = "ReduceMean", .role = PTQ_RESCALES},
    {.op = "ReduceSum", .role = PTQ_RESCALES},
    {.op = "Relu", .role = PTQ_RESCALES},
    {.op = "Sub", .role = PTQ_RESCALES},

    {.op = "Sigmoid", FIXED_OUTPUT(0x1p-8F, -128)},
    {.op = "Softmax", FIXED_OUTPUT(0x1p-8F, -128)},
    {.op = "Tanh", FIXED_OUTPUT(0x1p-7F, 0)},
    {.op = "LogSoftmax",
     .role = PTQ_RESCALES,
     .fixed_scale = 0x1p-4F,
     .fixed_zero = 127,
     .lacks_int16 = true},

    {.op = "AveragePool", .role = PTQ_SAME_SCALE},
    {.op = "Concat", .role = PTQ_SAME_SCALE},
    {.op = "DepthToSpace", .role = PTQ_SAME_SCALE, .lacks_int16 = true},
    {.op = "Gather", .role = PTQ_SAME_SCALE},
    {.op = "Max", .role = PTQ_SAME_SCALE},
    {.op = "MaxPool", .role = PTQ_SAME_SCALE},
    {.op = "Min", .role = PTQ_SAME_SCALE},
    {.op = "Pad", .role = PTQ_SAME_SCALE},
    {.op = "ReduceMax", .role = PTQ_SAME_SCALE},
    {.op = "ReduceMin", .role = PTQ_SAME_SCALE},
    {.op = "Reshape", .role = PTQ_SAME_SCALE},
    {.op = "Resize", .role = PTQ_SAME_SCALE},
    {.op = "Slice", .role = PTQ_SAME_SCALE},
    {.op = "SpaceToDepth", .role = PTQ_SAME_SCALE, .lacks_int16 = true},
    {.op = "Split", .role = PTQ_SAME_SCALE},
    {.op = "Squeeze", .role = PTQ_SAME_SCALE},
    {.op = "Transpose", .role = PTQ_SAME_SCALE},
    {.op = "Unsqueeze", .role = PTQ_SAME_SCALE},
};

_Static_assert(PTQ_COUNT(ptq_litert_rules) == PTQ_LITERT_RULE_COUNT, "backend.h has their number");

static const ptq_integer_rule reference_rules[] = {
    {.op = "ReduceSum", .absent = true}, /* it accepts integers, but gives wrong results */
};

bool ptq_litert_is_relu6(const ptq_node *clip)
{
    float min, max;

    return ptq_node_clamp(clip, &min, &max) && min == 0 && max == 6;
}

static bool mirrors(const ptq_node *pad)
{
    return strcmp(ptq_attr_text(pad, "mode", "constant"), "constant") != 0;
}

static bool is_bilinear(const ptq_node *resize)
{
    return strcmp(ptq_attr_text(resize, "mode", "nearest"), "linear") == 0;
}

/* A plan has no conversions yet, and gives the activations' type to all but a constant matrix. */
static bool has_int16_operand(const ptq_node *product)
{
    const ptq_node *dequantize = ptq_producer_with(ptq_node_input(product, 1), PTQ_OP_DEQUANTIZES);
    const ptq_tensor *zeros = dequantize ? ptq_node_constant(dequantize, 2) : NULL;

    return dequantize ? zeros && zeros->type == PTQ_I16
                      : !ptq_layer_find_any(product, &(ptq_layer){0});
}

#define MOVES_INT8_ONLY .role = PTQ_SAME_SCALE, .lacks_int16 = true

static const ptq_integer_rule micro_rules[] = {
    {.op = "Clip", .role = PTQ_SAME_SCALE, .suits = ptq_litert_is_relu6}, /* it does not rescale */
    {.op = "Clip", .absent = true},
    {.op = "Gather", MOVES_INT8_ONLY},
    {.op = "Gemm", .role = PTQ_WEIGHTED, .per_tensor_int4 = true},
    /* Its operands must be of one type, and weights have 8 bits. */
    {.op = "MatMul", .role = PTQ_WEIGHTED, .per_tensor_weights = true, .suits = has_int16_operand},
    {.op = "MatMul", .role = PTQ_WEIGHTED, .per_tensor_weights = true, .lacks_int16 = true},
    {.op = "Pad", MOVES_INT8_ONLY, .suits = mirrors},
    {.op = "ReduceMax", MOVES_INT8_ONLY},
    {.op = "ReduceMin", MOVES_INT8_ONLY},
    {.op = "Resize", MOVES_INT8_ONLY, .suits = is_bilinear},
};

static ptq_status fit_to_xnnpack(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const ptq_scheme *scheme = &chosen->scheme;
    const char *no_blocks = NULL;

    (void)err;
    if (!ptq_node_is(layer->node, "Gemm") || scheme->weights.type != PTQ_WEIGHTS_INT4)
        no_blocks =
            "only an int4 fully connected layer takes blocks, so the weights have a scale for "
            "each channel";
    else if (scheme->weights.granularity == PTQ_BY_BLOCK &&
             layer->columns % (size_t)scheme->weights.block_size)
        no_blocks = "the runtime takes no short last block, so the weights have a scale for each "
                    "channel";
    ptq_plan_settle_weights(chosen, layer, no_blocks, PTQ_NO_ZERO_POINTS);
    return PTQ_OK;
}

static void choose_storage(const ptq_plan *plan, const ptq_layer *layer, ptq_qmatrix *matrix)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);

    if (chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        matrix->grid.scale_type = PTQ_F16;
    else if (chosen->mode == PTQ_DYNAMIC && matrix->storage->bits == 4 &&
             ptq_node_is(layer->node, "Gemm"))
        matrix->grid.min = -7; /* the kernel for whole rows misreads the code -8 */
}

/* The file states each operator's types, so a node can stay float between QDQ pairs. */
static ptq_status mark_node(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    if (ptq_plan_of(a->plan, planned)->mode == PTQ_STATIC)
        ptq_attr_remove(node, PTQ_STAYS_FLOAT);
    else if (ptq_plan_forbids_integers(a->plan, planned))
        return ptq_attr_set_int(node, PTQ_STAYS_FLOAT, 1, err);
    return PTQ_OK;
}

static ptq_status lower_layer(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                              ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned->node);
    const int kind =
        chosen->scheme.activations.symmetric ? PTQ_DYNAMIC_SYMMETRIC : PTQ_DYNAMIC_ASYMMETRIC;

    PTQ_TRY(ptq_apply_layer(a, planned, node, err));
    return chosen->mode == PTQ_DYNAMIC ? ptq_attr_set_int(node, PTQ_DYNAMIC_INPUT, kind, err)
                                       : PTQ_OK;
}

/* LiteRT's reference kernels run the next version of these two, but refuse to load it. */
static int32_t newest_version(int32_t code)
{
    return code == TFL_DEPTHWISE_CONV_2D ? 6 : code == TFL_DEPTH_TO_SPACE ? 1 : INT32_MAX;
}

static const ptq_tflite_dialect interpreter = {.newest_version = newest_version};
static const ptq_tflite_dialect micro = {.unsupported_form = ptq_micro_unsupported_form};

#define LITERT_FILES                                                                              \
    .format = PTQ_FORMAT_TFLITE, .activation_storage = PTQ_I8, .int16 = PTQ_INT16_SYMMETRIC,      \
    .prefers_integers = true, .choose_storage = choose_storage, .shared_rules = ptq_litert_rules, \
    .shared_rule_count = PTQ_LITERT_RULE_COUNT, .lower_node = mark_node,                          \
    .lower_layer = lower_layer, .usually_on_arm = true

/* The default interpreter, which hands most operators to XNNPACK. */
const ptq_target ptq_target_litert = {
    .name = "litert",
    .arithmetic = &ptq_arithmetic_xnnpack,
    .fit_layer = fit_to_xnnpack,
    .cost = &ptq_litert_cost,
    .dialect = &interpreter,
    .needs = ptq_litert_needs,
    LITERT_FILES,
};

const ptq_target ptq_target_litert_reference = {
    .name = "litert-reference",
    .arithmetic = &ptq_arithmetic_reference,
    .rules = reference_rules,
    .rule_count = PTQ_COUNT(reference_rules),
    .dialect = &interpreter,
    .needs = ptq_litert_needs,
    LITERT_FILES,
};

const ptq_target ptq_target_litert_micro = {
    .name = "litert-micro",
    .arithmetic = &ptq_arithmetic_micro,
    .rules = micro_rules,
    .rule_count = PTQ_COUNT(micro_rules),
    .integer_only = true,
    .dialect = &micro,
    .footprint = ptq_micro_footprint,
    LITERT_FILES,
};
