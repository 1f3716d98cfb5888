#include "rewrite/layer_edit.h"

#include "graph/edit.h"
#include "tensor/convert.h"

ptq_status ptq_replace_constant(ptq_node *node, size_t slot, const ptq_tensor *tensor,
                                ptq_error *err)
{
    ptq_value *old = ptq_node_input(node, slot), *value;

    if (old && ptq_sole_consumer(old) == node)
        return ptq_value_set_constant(node->graph, old, tensor, err);
    PTQ_TRY(ptq_constant_derive(node->graph, old ? old->name : node->inputs.items[1]->name,
                                old ? "_" : "_bias", tensor, &value, err));
    PTQ_PUSH(value->uses, node->graph->arena, err, (ptq_use){node, slot});
    return ptq_node_set_input(node, slot, value, err);
}

ptq_status ptq_change_vector(ptq_node *node, size_t slot, ptq_basis_change change, ptq_error *err)
{
    const ptq_tensor *given = slot ? ptq_node_constant(node, slot) : NULL;
    ptq_arena *arena = node->graph->arena;
    float *values;

    if (!given)
        return PTQ_OK;

    ptq_tensor changed = {.type = PTQ_F32, .shape = given->shape};
    PTQ_TRY_MEMORY(values = ptq_arena_copy(arena, given->data, ptq_tensor_bytes(given)), err);
    PTQ_TRY(ptq_tensor_alloc(&changed, arena, err));
    ptq_change_basis(change, ptq_tensor_count(given), values, changed.data);
    return ptq_replace_constant(node, slot, &changed, err);
}

/* Stores float32 `values` as input `slot`, in the float type of the layer's weights. */
static ptq_status store(const ptq_layer *layer, size_t slot, ptq_tensor values, ptq_arena *arena,
                        ptq_error *err)
{
    PTQ_TRY(ptq_tensor_load(&values, layer->weights->constant->type, arena, &values, err));
    return ptq_replace_constant(layer->node, slot, &values, err);
}

ptq_status ptq_layer_scale_rows(ptq_layer *layer, const float *factors, ptq_error *err)
{
    ptq_arena *arena = layer->node->graph->arena;
    const ptq_tensor *old = layer->weights->constant;
    const ptq_shape shape = ptq_layer_parts(layer);
    const ptq_strides views[] = {layer->strides, {{(int64_t)layer->group_outputs, 1}}};
    ptq_tensor scaled = {.type = PTQ_F32, .shape = old->shape};

    PTQ_TRY(ptq_tensor_alloc(&scaled, arena, err));
    ptq_convert(scaled.data, PTQ_F32, old->data, old->type, ptq_tensor_count(old));
    ptq_tensor_release(old);
    for (ptq_walk w = ptq_walk_start(&shape, views, 2); !w.done; ptq_walk_next(&w))
        for (int64_t i = 0; i < w.length; i++)
            ((float *)scaled.data)[w.offset[0] + i] *= factors[w.offset[1] + i * w.step[1]];
    PTQ_TRY(store(layer, 1, scaled, arena, err));
    layer->weights = layer->node->inputs.items[1];
    return PTQ_OK;
}

ptq_status ptq_layer_set_bias(const ptq_layer *layer, const float *bias, ptq_error *err)
{
    ptq_tensor tensor = {.type = PTQ_F32, .shape = {1, {(int64_t)layer->rows}}};

    tensor.data = ptq_arena_copy(layer->node->graph->arena, bias, ptq_tensor_bytes(&tensor));
    PTQ_TRY_MEMORY(tensor.data, err);
    return store(layer, 2, tensor, layer->node->graph->arena, err);
}

ptq_status ptq_layer_map_bias(const ptq_layer *layer, const float *factors, const float *shifts,
                              ptq_error *err)
{
    float *bias;

    PTQ_TRY(ptq_layer_read_bias(layer, layer->node->graph->arena, &bias, err));
    for (size_t row = 0; row < layer->rows; row++)
        bias[row] = (bias[row] - (shifts ? shifts[row] : 0)) * factors[row];
    return ptq_layer_set_bias(layer, bias, err);
}

ptq_status ptq_insert_by_channel(const ptq_layer *layer, ptq_node *before, const char *op,
                                 ptq_value *from, const float *operands, size_t count,
                                 ptq_value *to, ptq_error *err)
{
    ptq_graph *graph = layer->node->graph;
    const int rank =
        ptq_layer_channel_axis(layer) == 1 ? layer->weights->constant->shape.rank - 1 : 1;
    ptq_tensor table = {.type = PTQ_F32, .shape = {rank, {(int64_t)count, 1, 1, 1, 1, 1, 1}}};
    ptq_value *inputs[2] = {from};

    PTQ_TRY_MEMORY(table.data = ptq_arena_copy(graph->arena, operands, count * sizeof *operands),
                   err);
    PTQ_TRY(ptq_constant_derive(graph, to->name, "_by", &table, &inputs[1], err));
    return ptq_node_insert_call(graph, before, op, inputs, 2, to, NULL, err);
}
