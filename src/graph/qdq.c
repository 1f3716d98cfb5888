#include "graph/qdq.h"

static bool quantizes(const ptq_node *node)
{
    return ptq_node_is(node, PTQ_QUANTIZE);
}

static ptq_dtype storage_of(const ptq_node *node)
{
    const ptq_value *zeros = ptq_node_input(node, 2), *codes = ptq_node_input(node, 0);

    if (zeros)
        return zeros->type;
    if (quantizes(node))
        return ptq_attr_type(node, "output_dtype", PTQ_U8);
    if (!codes->type && quantizes(codes->producer))
        return storage_of(codes->producer);
    return codes->type;
}

/* Makes `type` with empty tables, or leaves it zeroed where the scales do not fit the tensor. */
static ptq_status shape_type(const ptq_node *node, const ptq_tensor *scales, ptq_dtype storage,
                             ptq_qtype *type, ptq_error *err)
{
    ptq_arena *arena = node->graph->arena;
    const ptq_tensor *constant = ptq_node_constant(node, 0);
    const int64_t block = ptq_attr_int(node, "block_size", 0);
    const size_t count = ptq_tensor_count(scales);
    int64_t axis = ptq_attr_int(node, "axis", 1);

    if (count == 1 && scales->shape.rank <= 1)
        return ptq_qtype_per_tensor(type, storage, 1, 0, arena, err);
    if (!constant)
        return PTQ_OK; /* only weights are fused per axis or block */
    axis += axis < 0 ? constant->shape.rank : 0;
    if (axis < 0 || axis >= constant->shape.rank || block < 0 || !count)
        return PTQ_OK;
    if (!block && scales->shape.rank == 1 && constant->shape.dims[axis] == (int64_t)count)
        return ptq_qtype_per_axis(type, storage, (int)axis, count, arena, err);
    if (block) {
        PTQ_TRY(ptq_qtype_per_block(type, storage, &constant->shape, (int)axis, block, arena, err));
        if (!ptq_shape_equal(&type->grid, &scales->shape))
            *type = (ptq_qtype){0};
    }
    return PTQ_OK;
}

ptq_status ptq_conversion_type(const ptq_node *node, const ptq_qtype **type, ptq_error *err)
{
    *type = NULL;
    if (!quantizes(node) && !ptq_node_is(node, PTQ_DEQUANTIZE))
        return PTQ_OK;

    const ptq_tensor *scales = ptq_node_constant(node, 1), *zeros = ptq_node_constant(node, 2);
    if (!ptq_node_input(node, 0) || !ptq_node_output(node, 0) || !scales ||
        !ptq_dtypes[scales->type].is_float || (!zeros && ptq_node_input(node, 2)) ||
        (zeros && ptq_tensor_count(zeros) != ptq_tensor_count(scales)))
        return PTQ_OK;
    const ptq_dtype storage = storage_of(node);
    const ptq_tensor *codes = quantizes(node) ? NULL : ptq_node_constant(node, 0);
    if (storage < PTQ_I4 || storage > PTQ_I32 || (codes && codes->type != storage))
        return PTQ_OK;

    ptq_qtype *made;
    PTQ_NEW(made, node->graph->arena, 1, err);
    PTQ_TRY(shape_type(node, scales, storage, made, err));
    made->expressed = scales->type;
    for (size_t i = 0; i < made->count; i++) {
        made->scales[i] = (float)ptq_tensor_real(scales, i);
        made->zeros[i] = zeros ? (int32_t)ptq_tensor_int(zeros, i) : 0;
    }
    *type = ptq_qtype_verify(made, NULL, &(ptq_error){0}) == PTQ_OK ? made : NULL;
    return PTQ_OK;
}

ptq_status ptq_conversion_create(ptq_graph *graph, const char *stem, const ptq_qtype *type,
                                 ptq_conversion *conversion, ptq_error *err)
{
    const ptq_shape list = {type->kind == PTQ_PER_AXIS, {(int64_t)type->count}};
    const ptq_shape shape = type->kind == PTQ_PER_BLOCK ? type->grid : list;

    *conversion = (ptq_conversion){.type = type};
    PTQ_TRY(ptq_constant_convert(graph, stem, "_s",
                                 (ptq_tensor){.type = type->expressed, .shape = shape},
                                 type->scales, PTQ_F32, &conversion->scales, err));
    if (type->storage == PTQ_I32)
        return PTQ_OK;
    return ptq_constant_convert(graph, stem, "_z",
                                (ptq_tensor){.type = type->storage, .shape = shape}, type->zeros,
                                PTQ_I32, &conversion->zeros, err);
}

/* The axis along which blocks are longer than 1. */
static int blocked_axis(const ptq_qtype *type)
{
    int axis = type->grid.rank - 1;

    while (axis > 0 && type->block[axis] == 1)
        axis--;
    return axis;
}

ptq_status ptq_conversion_insert(ptq_graph *graph, ptq_node *before, const char *op,
                                 const ptq_conversion *conversion, ptq_value *input,
                                 ptq_value *output, ptq_error *err)
{
    const ptq_qtype *type = conversion->type;
    ptq_value *const inputs[] = {input, conversion->scales, conversion->zeros};
    ptq_node *node;

    PTQ_TRY(ptq_node_insert_call(graph, before, op, inputs, conversion->zeros ? 3 : 2, output,
                                 &node, err));
    if (type->kind == PTQ_PER_AXIS)
        return ptq_attr_set_int(node, "axis", type->axis, err);
    if (type->kind == PTQ_PER_BLOCK) {
        PTQ_TRY(ptq_attr_set_int(node, "axis", blocked_axis(type), err));
        return ptq_attr_set_int(node, "block_size", type->block[blocked_axis(type)], err);
    }
    return PTQ_OK;
}

ptq_status ptq_cast_insert(ptq_graph *graph, ptq_node *before, ptq_value *input, ptq_dtype type,
                           ptq_value *output, ptq_error *err)
{
    ptq_node *cast;

    PTQ_TRY(ptq_node_insert_call(graph, before, "Cast", &input, 1, output, &cast, err));
    return ptq_attr_set(cast, (ptq_attribute){"to", PTQ_ATTR_TYPE, .type = type}, err);
}

bool ptq_node_scales_codes(const ptq_node *node)
{
    if (!ptq_node_is(node, "Mul"))
        return false;
    const ptq_value *input = ptq_node_input(node, 0);
    const ptq_node *cast = input && !input->constant ? input->producer : NULL;
    const ptq_tensor *codes = ptq_node_is(cast, "Cast") ? ptq_node_constant(cast, 0) : NULL;
    const ptq_tensor *scales = ptq_node_constant(node, 1);

    return codes && (codes->type == PTQ_I8 || codes->type == PTQ_I4) && scales &&
           ptq_dtypes[scales->type].is_float;
}

ptq_status ptq_results_type(const ptq_node *node, const ptq_qtype **type, ptq_error *err)
{
    *type = NULL;
    for (size_t slot = 0; slot < node->outputs.count && (!slot || *type); slot++) {
        const ptq_node *reader = ptq_sole_consumer(node->outputs.items[slot]);
        const ptq_qtype *own;

        PTQ_TRY(ptq_conversion_type(reader, &own, err));
        *type = own && ptq_node_is(reader, PTQ_QUANTIZE) && (!slot || ptq_qtype_equal(own, *type))
                    ? own
                    : NULL;
    }
    return PTQ_OK;
}
