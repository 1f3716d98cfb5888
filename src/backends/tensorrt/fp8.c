/* A layer on E4M3: weights with a scale for each channel, and an input with one. */
#include "backends/tensorrt/backend.h"
#include "plan/layer_problem.h"
#include "tensor/convert.h"
#include "tensor/minifloat.h"

#include <math.h>

/* A float loses nothing to unused range, and a power of two is exact in float16. */
ptq_status ptq_tensorrt_choose_fp8_scales(ptq_plan *plan, ptq_error *err)
{
    (void)err;
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        ptq_node_plan *chosen = ptq_plan_of(plan, node);

        if (!chosen->input.type)
            continue;
        const ptq_histogram *seen =
            &ptq_statistics_of(plan->statistics, node->inputs.items[0])->histogram;
        const float least = fmaxf(seen->max, -seen->min) / PTQ_E4M3_LARGEST;

        chosen->input.scale = ldexpf(1, ilogbf(fmaxf(least, 0x1p-24F)) + 1);
    }
    return PTQ_OK;
}

/* The zero points only name the type. */
static ptq_status make_steps(ptq_applying *a, const ptq_layer *layer, const void *scales,
                             ptq_dtype given, ptq_shape shape, ptq_constants *made, ptq_error *err)
{
    PTQ_TRY(ptq_constant_convert(a->graph, layer->weights->name, "_s",
                                 (ptq_tensor){.type = ptq_scale_type(layer), .shape = shape},
                                 scales, given, &made->scales, err));
    return ptq_apply_new_constant(a, layer, "_z", (ptq_tensor){.type = PTQ_F8E4M3, .shape = shape},
                                  &made->zeros, err);
}

static ptq_status convert(ptq_node *before, const char *op, const ptq_constants *steps,
                          ptq_value **value, ptq_error *err)
{
    PTQ_TRY(ptq_apply_step(before, op, steps->scales, value, err));
    return ptq_node_set_input((*value)->producer, 2, steps->zeros, err);
}

/* The matrix holds its codes row by row, and the file in the order of the float weights. */
static ptq_status make_weights(ptq_applying *a, const ptq_layer *layer, const ptq_qmatrix *weights,
                               ptq_constants *made, ptq_error *err)
{
    const ptq_weight_order *order = &weights->order;
    const ptq_strides by_rows = ptq_tensor_strides(&(ptq_tensor){.shape = order->parts});

    PTQ_TRY(ptq_apply_new_constant(a, layer, "_q",
                                   (ptq_tensor){.type = PTQ_F8E4M3, .shape = order->shape},
                                   &made->codes, err));
    ptq_copy_strided(made->codes->constant->data, &order->strides, weights->codes.data, &by_rows,
                     &order->parts, 1);
    return make_steps(a, layer, weights->scales.data, weights->scales.type,
                      (ptq_shape){!weights->one_scale, {(int64_t)layer->rows}}, made, err);
}

ptq_status ptq_tensorrt_lower_fp8(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                                  ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned->node);
    ptq_value *input = node->inputs.items[0];
    ptq_constants *made, steps;

    PTQ_TRY(ptq_apply_bias(a, planned, node, false, err));
    PTQ_TRY(ptq_apply_constants(a, chosen->weights, PTQ_AS_ROUNDED, &made, err));
    if (!made->codes)
        PTQ_TRY(make_weights(a, planned, chosen->weights, made, err));

    ptq_value *weights = made->codes;
    PTQ_TRY(convert(node, PTQ_DEQUANTIZE, made, &weights, err));
    if (!chosen->weights->one_scale)
        PTQ_TRY(ptq_attr_set_int(weights->producer, "axis", chosen->weights->order.row_axis, err));
    PTQ_TRY(ptq_node_set_input(node, 1, weights, err));
    if (!chosen->input.type)
        return PTQ_OK;
    PTQ_TRY(make_steps(a, planned, &chosen->input.scale, PTQ_F32, (ptq_shape){0}, &steps, err));
    PTQ_TRY(convert(node, PTQ_QUANTIZE, &steps, &input, err));
    PTQ_TRY(convert(node, PTQ_DEQUANTIZE, &steps, &input, err));
    return ptq_node_set_input(node, 0, input, err);
}
