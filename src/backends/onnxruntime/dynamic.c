/* A layer with dynamic activations, spelled out as ONNX Runtime fuses it: DynamicQuantizeLinear,
 * MatMulInteger or ConvInteger, Cast, and Mul by the product of the scales. */
#include "backends/onnxruntime/backend.h"
#include "tensor/convert.h"

/* Layers that share an input share its DynamicQuantizeLinear. */
static ptq_status quantize_input(ptq_applying *a, ptq_node *node, ptq_node **quantize,
                                 ptq_error *err)
{
    static const char *const suffixes[] = {"_q", "_s", "_z"};
    ptq_value *input = node->inputs.items[0], *output;

    *quantize = ptq_pointer_map_get(&a->shared_nodes, input);
    if (*quantize && (*quantize)->graph == node->graph)
        return PTQ_OK;
    PTQ_TRY(ptq_node_insert(node->graph, node, "DynamicQuantizeLinear", quantize, err));
    PTQ_TRY(ptq_node_set_input(*quantize, 0, input, err));
    for (size_t slot = 0; slot < PTQ_COUNT(suffixes); slot++) {
        PTQ_TRY(ptq_value_derive(a->graph, input->name, suffixes[slot], &output, err));
        PTQ_TRY(ptq_node_set_output(*quantize, slot, output, err));
    }
    return ptq_pointer_map_set(&a->shared_nodes, a->graph->arena, input, *quantize, err);
}

/* One value for each channel, or one for all, as it broadcasts over the layer's result. */
static ptq_shape channel_shape(const ptq_layer *layer, size_t count)
{
    ptq_shape shape = {.rank = layer->convolves ? layer->weights->constant->shape.rank - 1 : 1};

    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis ? 1 : (int64_t)count;
    return shape;
}

/* ConvInteger is quick only with unsigned weights, and several times slower than float without. */
static ptq_status make_unsigned_filter(ptq_applying *a, const ptq_layer *planned,
                                       ptq_constants *made, ptq_error *err)
{
    const ptq_tensor *codes = &made->weights->codes;
    const ptq_tensor filter = {.type = codes->type == PTQ_I4 ? PTQ_U4 : PTQ_U8,
                               .shape = codes->shape};
    const int64_t middle = -ptq_dtypes[codes->type].min;

    PTQ_TRY(ptq_apply_new_constant(a, planned, "_q", filter, &made->codes, err));
    for (size_t i = 0, count = ptq_tensor_count(codes); i < count; i++)
        ptq_element_set_int(made->codes->constant->data, filter.type, i,
                            ptq_tensor_int(codes, i) + middle);
    return ptq_constant_convert(a->graph, planned->weights->name, "_z",
                                (ptq_tensor){.type = PTQ_U8}, &middle, PTQ_I64, &made->zeros, err);
}

static ptq_status make_constants(ptq_applying *a, const ptq_layer *planned, ptq_constants *made,
                                 ptq_error *err)
{
    const ptq_qtype *type = &made->weights->type;
    ptq_tensor scales = {.type = PTQ_F32, .data = type->scales};
    ptq_tensor codes = made->weights->codes;

    if (type->kind == PTQ_PER_AXIS)
        scales.shape = channel_shape(planned, type->count);
    if (planned->convolves) {
        PTQ_TRY(make_unsigned_filter(a, planned, made, err));
    } else if (planned->axis == 0) { /* MatMulInteger takes a column for each output */
        codes = ptq_matrix_tensor(codes.type, planned->columns, planned->rows);
        PTQ_TRY(ptq_apply_reorder(a, made->weights,
                                  (ptq_strides){{0, 1, 0, (int64_t)planned->rows}}, &codes, err));
    }
    if (!made->codes)
        PTQ_TRY(ptq_apply_new_constant(a, planned, "_q", codes, &made->codes, err));
    return ptq_apply_new_constant(a, planned, "_s", scales, &made->scales, err);
}

/* The product of the codes takes over the layer's name, and a convolution's window. */
static ptq_status multiply_codes(const ptq_layer *planned, const ptq_constants *constants,
                                 const ptq_node *quantize, ptq_node *node, ptq_value **sums,
                                 ptq_error *err)
{
    ptq_value *codes = constants->codes;

    if (ptq_dtypes[codes->type].bits == 4)
        PTQ_TRY(ptq_apply_cast(node, codes->type == PTQ_I4 ? PTQ_I8 : PTQ_U8, &codes, err));
    *sums = quantize->outputs.items[0];
    PTQ_TRY(ptq_apply_step(node, planned->convolves ? "ConvInteger" : "MatMulInteger", codes, sums,
                           err));

    ptq_node *product = (*sums)->producer;
    product->name = ptq_node_label(node);
    node->name = "";
    PTQ_TRY(ptq_node_set_input(product, 2, quantize->outputs.items[2], err));
    if (!planned->convolves)
        return PTQ_OK;
    for (size_t i = 0; i < node->attributes.count; i++)
        PTQ_TRY(ptq_attr_set(product, node->attributes.items[i], err));
    return ptq_node_set_input(product, 3, constants->zeros, err);
}

ptq_status ptq_ort_lower_dynamic(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                                 ptq_error *err)
{
    const ptq_constants_kind kind = planned->convolves ? PTQ_AS_UNSIGNED
                                    : planned->axis    ? PTQ_AS_ROUNDED
                                                       : PTQ_AS_COLUMNS;
    ptq_value *bias = ptq_node_input(node, 2), *result, *scales;
    ptq_constants *constants;
    ptq_node *quantize;

    PTQ_TRY(ptq_apply_constants(a, ptq_plan_of(a->plan, planned->node)->weights, kind, &constants,
                                err));
    if (!constants->scales)
        PTQ_TRY(make_constants(a, planned, constants, err));
    PTQ_TRY(quantize_input(a, node, &quantize, err));
    PTQ_TRY(multiply_codes(planned, constants, quantize, node, &result, err));
    PTQ_TRY(ptq_apply_cast(node, PTQ_F32, &result, err));
    scales = quantize->outputs.items[1];
    PTQ_TRY(ptq_apply_step(node, "Mul", constants->scales, &scales, err));
    if (!bias)
        return ptq_node_become(node, "Mul", (ptq_value *[]){result, scales}, 2, err);
    if (planned->convolves) {
        ptq_tensor by_channel = *bias->constant;

        by_channel.shape = channel_shape(planned, planned->rows);
        PTQ_TRY(ptq_apply_new_constant(a, planned, "_b", by_channel, &bias, err));
    }
    PTQ_TRY(ptq_apply_step(node, "Mul", scales, &result, err));
    return ptq_node_become(node, "Add", (ptq_value *[]){result, bias}, 2, err);
}
