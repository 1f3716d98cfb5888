/* Exact edits that turn what an NPU lacks into operators that it has. */
#include "backends/ethos_u/backend.h"
#include "graph/edit.h"

#include <math.h>

static ptq_status add_value(const ptq_node *node, const char *suffix, const ptq_shape *shape,
                            ptq_value **value, ptq_error *err)
{
    PTQ_TRY(ptq_value_derive(node->graph, ptq_node_label(node), suffix, value, err));
    (*value)->type = PTQ_F32;
    (*value)->has_shape = true;
    (*value)->shape = *shape;
    return PTQ_OK;
}

/* The new node has the name and the result of the old. */
static ptq_status replace(ptq_node *node, const char *op, ptq_value *left, ptq_value *right,
                          ptq_error *err)
{
    return ptq_node_become(node, op, (ptq_value *[]){left, right}, 2, err);
}

static ptq_status replace_by_product(ptq_node *node, ptq_value *input, double factor,
                                     ptq_error *err)
{
    ptq_value *constant;

    PTQ_TRY(ptq_constant_convert(node->graph, ptq_node_label(node), "_factor",
                                 (ptq_tensor){.type = PTQ_F32}, &factor, PTQ_F64, &constant, err));
    return replace(node, "Mul", input, constant, err);
}

static ptq_status multiply_by_reciprocal(ptq_node *division, ptq_error *err)
{
    const ptq_tensor *divisor = ptq_node_constant(division, 1);
    ptq_tensor factors = {.type = PTQ_F32, .shape = divisor->shape};
    ptq_value *constant;

    PTQ_TRY(ptq_tensor_alloc(&factors, division->graph->arena, err));
    for (size_t i = 0; i < ptq_tensor_count(&factors); i++) {
        const float factor = (float)(1 / ptq_tensor_real(divisor, i));

        if (!isfinite(factor))
            return PTQ_OK;
        ((float *)factors.data)[i] = factor;
    }
    PTQ_TRY(ptq_constant_derive(division->graph, ptq_node_label(division), "_factor", &factors,
                                &constant, err));
    return replace(division, "Mul", division->inputs.items[0], constant, err);
}

static ptq_status add_in_pairs(ptq_node *sum, ptq_error *err)
{
    const size_t last = sum->inputs.count - 1;
    ptq_value *so_far = sum->inputs.items[0];

    for (size_t slot = 1; slot < last; slot++) {
        ptq_value *const pair[] = {so_far, sum->inputs.items[slot]};

        PTQ_TRY(add_value(sum, "_part", &sum->outputs.items[0]->shape, &so_far, err));
        PTQ_TRY(ptq_node_insert_call(sum->graph, sum, "Add", pair, 2, so_far, NULL, err));
    }
    return replace(sum, "Add", so_far, sum->inputs.items[last], err);
}

/* SUM takes the shapes and axes that MEAN does not. */
static ptq_status sum_and_scale(ptq_node *mean, ptq_error *err)
{
    const ptq_shape *before = &mean->inputs.items[0]->shape,
                    *after = &mean->outputs.items[0]->shape;
    ptq_value *total;
    ptq_node *sum;

    if (!ptq_node_constant(mean, 1) || !ptq_shape_count(before))
        return PTQ_OK;
    PTQ_TRY(add_value(mean, "_sum", after, &total, err));
    PTQ_TRY(ptq_node_insert_call(mean->graph, mean, "ReduceSum", mean->inputs.items, 2, total, &sum,
                                 err));
    PTQ_TRY(ptq_attr_set_int(sum, "keepdims", ptq_attr_int(mean, "keepdims", 1), err));
    PTQ_TRY(ptq_attr_set_int(sum, "noop_with_empty_axes", 1, err));
    return replace_by_product(
        mean, total, (double)ptq_shape_count(after) / (double)ptq_shape_count(before), err);
}

static ptq_status pad_apart(ptq_node *conv, ptq_error *err)
{
    ptq_value *inputs[2] = {conv->inputs.items[0]}, *padded;
    ptq_shape shape = inputs[0]->shape;
    int64_t amounts[8] = {0};
    ptq_window window;

    if (!ptq_ethos_u_window(conv, &window))
        return PTQ_OK;
    for (int axis = 1; axis <= 2; axis++) {
        amounts[axis] = window.axes[axis].before;
        amounts[axis + 4] = window.axes[axis].after;
        shape.dims[axis] += amounts[axis] + amounts[axis + 4];
    }
    if (ptq_shape_equal(&shape, &inputs[0]->shape))
        return PTQ_OK;
    PTQ_TRY(ptq_constant_convert(conv->graph, ptq_node_label(conv), "_paddings",
                                 (ptq_tensor){.type = PTQ_I64, .shape = {1, {PTQ_COUNT(amounts)}}},
                                 amounts, PTQ_I64, &inputs[1], err));
    PTQ_TRY(add_value(conv, "_padded", &shape, &padded, err));
    PTQ_TRY(ptq_node_insert_call(conv->graph, conv, "Pad", inputs, 2, padded, NULL, err));
    PTQ_TRY(ptq_node_set_input(conv, 0, padded, err));
    return ptq_attr_set_text(conv, "auto_pad", "VALID", err);
}

/* A convolution with a long stride cannot pad its input. A MAXIMUM of the padded tensor and itself
 * copies it, which keeps Vela from merging the PAD into the convolution. */
static ptq_status pad_and_copy(ptq_node *conv, ptq_error *err)
{
    PTQ_TRY(pad_apart(conv, err));

    ptq_value *padded = conv->inputs.items[0], *copy;
    PTQ_TRY(add_value(conv, "_copy", &padded->shape, &copy, err));
    PTQ_TRY(ptq_node_insert_call(conv->graph, conv, "Max", (ptq_value *[]){padded, padded}, 2, copy,
                                 NULL, err));
    return ptq_node_set_input(conv, 0, copy, err);
}

static ptq_status rewrite_node(ptq_node *node, ptq_npu npu, ptq_error *err)
{
    const ptq_tflite_origin *origin = node->source;
    const ptq_tflite_operator *op = ptq_ethos_u_origin(node);
    const ptq_value *result = ptq_node_output(node, 0);

    if ((origin && origin->role != PTQ_TFLITE_PRINCIPAL) || !result ||
        (result->type && result->type != PTQ_F32))
        return PTQ_OK;
    if (ptq_node_is(node, "Neg"))
        return replace_by_product(node, node->inputs.items[0], -1, err);
    if (ptq_node_is(node, "Div") && ptq_node_constant(node, 1))
        return multiply_by_reciprocal(node, err);
    if (ptq_node_is(node, "Sum") && node->inputs.count > 1)
        return add_in_pairs(node, err);
    if (ptq_node_is(node, "ReduceMean") && ptq_ethos_u_limit(node, npu, false))
        return sum_and_scale(node, err);
    if (ptq_node_is(node, "Conv") && op && op->code == TFL_CONV_2D &&
        ptq_ethos_u_limit(node, npu, false))
        return pad_and_copy(node, err);
    if (ptq_node_is(node, "Gather") && op && op->code == TFL_EMBEDDING_LOOKUP && npu == PTQ_NPU_U85)
        return replace(node, "Gather", node->inputs.items[0], node->inputs.items[1], err);
    return PTQ_OK;
}

ptq_status ptq_ethos_u_rewrite(ptq_graph *graph, const ptq_options *options, ptq_error *err)
{
    PTQ_EACH_NODE (node, graph)
        PTQ_TRY(rewrite_node(node, options->npu, err));
    return ptq_graph_link(graph, err);
}
