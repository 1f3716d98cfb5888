/* TensorRT with explicit quantization. It fuses a layer with the dequantizing of its inputs, and
 * with the bias, the skip connection, the clamp and the quantizing after it. */
#include "backends/tensorrt/backend.h"

#include "backends/registry.h"
#include "ops/table.h"
#include "plan/cost/work.h"
#include "plan/layer_form.h"
#include "rewrite/masks.h"
#include "rewrite/patterns.h"

enum { SHORT_BLOCK = 64, LONG_BLOCK = 128 };
enum { TILE = 16 }; /* the fewest inputs and outputs for 8 bits on tensor cores */

static const ptq_integer_rule rules[] = {
    {.op = "Conv", .role = PTQ_WEIGHTED, .float_output = true},
    {.op = "ConvTranspose",
     .role = PTQ_WEIGHTED,
     .float_output = true,
     .per_tensor_weights = true,
     .suits = ptq_convolution_has_groups},
    {.op = "ConvTranspose", .role = PTQ_WEIGHTED, .float_output = true},
    {.op = "Gemm", .role = PTQ_WEIGHTED, .float_output = true},
    {.op = "MatMul", .role = PTQ_WEIGHTED, .float_output = true},

    {.op = "Add", .role = PTQ_RESCALES, .ends_convolution = true},
    {.op = "MaxPool", .role = PTQ_SAME_SCALE},
};

static const char *refusal(const ptq_kernel_query *query)
{
    ptq_layer layer;

    if (query->activations == PTQ_ACTIVATIONS_FP8 && ptq_layer_find_any(query->node, &layer) &&
        layer.convolves && (layer.groups > 1 || layer.group_inputs % TILE || layer.rows % TILE))
        return "the runtime's fp8 convolutions take no groups, and channels in multiples of 16";
    return NULL;
}

/* It accumulates a LayerNormalization in float32, and the parts of one in their own types. */
static ptq_status rewrite(ptq_graph *graph, const ptq_options *options, ptq_error *err)
{
    (void)options;
    PTQ_TRY(ptq_rewrite_spelled_out_operators(graph, err));
    return ptq_rewrite_deep_masks(graph, err);
}

/* What is left out becomes the one choice that goes with the rest. */
static void start_scheme(const ptq_plan *plan, const ptq_node *node, ptq_scheme *scheme)
{
    const ptq_weight_type type = scheme->weights.type;

    scheme->activations.symmetric |= !ptq_options_name(plan->options, "activations.symmetric");
    if (!ptq_options_name(plan->options, "weights.block_size"))
        scheme->weights.block_size = LONG_BLOCK;
    if (type == PTQ_WEIGHTS_INT4 && !ptq_options_name(plan->options, "weights.granularity"))
        scheme->weights.granularity = PTQ_BY_BLOCK;
    if (scheme->activations.type == PTQ_ACTIVATIONS_FP8 &&
        !ptq_options_name(plan->options, "weights.type") && !ptq_node_looks_up(node))
        scheme->weights.type = PTQ_WEIGHTS_FP8;

    const ptq_weight_type asked = plan->options->scheme.weights.type;
    if (!ptq_options_name(plan->options, "activations.type") &&
        (asked == PTQ_WEIGHTS_INT4 || asked == PTQ_WEIGHTS_FP8))
        scheme->activations.type =
            asked == PTQ_WEIGHTS_FP8 ? PTQ_ACTIVATIONS_FP8 : PTQ_ACTIVATIONS_FLOAT;
}

/* What it cannot run, and the nearest that it can; or NULL. */
static const char *scheme_problem(const ptq_scheme *scheme)
{
    const ptq_weight_type type = scheme->weights.type;
    const ptq_activation_type activations = scheme->activations.type;
    const bool in_blocks = scheme->weights.granularity == PTQ_BY_BLOCK;
    const int64_t size = scheme->weights.block_size;

    if (activations == PTQ_ACTIVATIONS_INT16)
        return "has no int16; set activations.type to float, which gives float16";
    if (activations == PTQ_ACTIVATIONS_DYNAMIC)
        return "has no dynamic int8; set activations.type to float, or to int8 with samples";
    if (type == PTQ_WEIGHTS_INT4 && (!in_blocks || activations != PTQ_ACTIVATIONS_FLOAT))
        return "takes int4 only in blocks and with float activations; set weights.granularity to "
               "block, and activations.type to float";
    if (in_blocks && type != PTQ_WEIGHTS_INT4)
        return "takes blocks only of int4; set weights.granularity to channel";
    if (in_blocks && size != SHORT_BLOCK && size != LONG_BLOCK)
        return "has no such blocks; set weights.block_size to 64 or 128";
    if (activations != PTQ_ACTIVATIONS_FLOAT &&
        (type == PTQ_WEIGHTS_FP8) != (activations == PTQ_ACTIVATIONS_FP8))
        return "multiplies fp8 only by fp8; set weights.type and activations.type alike";
    if (activations == PTQ_ACTIVATIONS_INT8 && !scheme->activations.symmetric)
        return "takes no zero points; leave out activations.symmetric";
    return NULL;
}

/* Its parser takes the blocks from the shape of the scales, so a row needs several whole ones. */
static bool fits_blocks(ptq_node_plan *chosen, const ptq_layer *layer)
{
    if (layer->columns == LONG_BLOCK)
        chosen->scheme.weights.block_size = SHORT_BLOCK;
    return !layer->convolves && layer->columns > SHORT_BLOCK && layer->rows % 2 == 0 &&
           ptq_plan_settle_whole_blocks(chosen, layer, SHORT_BLOCK);
}

static ptq_status fit_layer(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const ptq_weight_type type = chosen->scheme.weights.type;

    if (chosen->mode == PTQ_TABLE) {
        ptq_plan_settle_table(chosen);
        return PTQ_OK;
    }
    if (scheme_problem(&chosen->scheme))
        return ptq_plan_refuse(plan, chosen, err, "%s", scheme_problem(&chosen->scheme));
    if (type == PTQ_WEIGHTS_INT4 && !fits_blocks(chosen, layer))
        ptq_plan_settle_for_int8(chosen, "int4 is only for a matrix whose rows are several blocks "
                                         "of 64 and even in number, so the weights are int8");
    if (type == PTQ_WEIGHTS_FP8 && chosen->rule->per_tensor_weights)
        ptq_plan_settle_for_int8(chosen,
                                 "it has no axis for fp8's scales, so the weights are int8");
    ptq_plan_settle_weights(chosen, layer, NULL, PTQ_NO_ZERO_POINTS);
    return PTQ_OK;
}

static ptq_status lower_layer(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                              ptq_error *err)
{
    const bool is_fp8 = ptq_plan_of(a->plan, planned->node)->scheme.weights.type == PTQ_WEIGHTS_FP8;

    return (is_fp8 ? ptq_tensorrt_lower_fp8 : ptq_apply_layer)(a, planned, node, err);
}

/* The layers for which NVIDIA's own quantizer expects int8 to be quicker. */
static bool gains_from_int8(const ptq_layer *layer, const ptq_work *work)
{
    const bool is_first = layer->node->inputs.items[0]->is_input;

    if (layer->rows >= TILE && layer->group_inputs >= TILE)
        return work->kind != PTQ_VECTOR_PRODUCT;
    if (layer->groups > 1)
        return layer->rows % 8 == 0 && layer->taps >= 9;
    return layer->convolves && (layer->rows % 8 == 0 || layer->group_inputs % 8 == 0) &&
           (is_first || layer->rows >= TILE || layer->group_inputs >= TILE);
}

static void add_node(ptq_meter *meter, const ptq_node *node, ptq_work work)
{
    ptq_layer layer;

    if (ptq_layer_find_any(node, &layer) && !gains_from_int8(&layer, &work))
        work.form = PTQ_FORM_FLOAT;
    ptq_meter_add(meter, work);
}

const ptq_target ptq_target_tensorrt = {
    .name = "tensorrt",
    .format = PTQ_FORMAT_ONNX,
    .arithmetic = &ptq_arithmetic_onnxruntime,
    .activation_storage = PTQ_I8,
    .multiplies_activations = true,
    .finishes_in_float = true,
    .has_float16 = true,
    .has_fp8 = true,
    .rules = rules,
    .rule_count = PTQ_COUNT(rules),
    .refusal = refusal,
    .rewrite = rewrite,
    .start_scheme = start_scheme,
    .choose_scales = ptq_tensorrt_choose_fp8_scales,
    .fit_layer = fit_layer,
    .lower_layer = lower_layer,
    .narrow_floats = ptq_tensorrt_narrow_floats,
    .cost = &(const ptq_cost_model){.add_node = add_node},
};
