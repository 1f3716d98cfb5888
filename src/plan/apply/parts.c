/* What the forms of a layer are built from. */
#include "plan/apply/applying.h"
#include "storage/packing.h"
#include "tensor/convert.h"

ptq_status ptq_apply_constants(ptq_applying *a, const ptq_qmatrix *weights, ptq_constants_kind kind,
                               ptq_constants **constants, ptq_error *err)
{
    ptq_constants *first = ptq_pointer_map_get(&a->constants, weights);

    for (*constants = first; *constants; *constants = (*constants)->next)
        if ((*constants)->kind == kind)
            return PTQ_OK;
    PTQ_NEW(*constants, a->graph->arena, 1, err);
    **constants = (ptq_constants){weights, kind, .next = first};
    return ptq_pointer_map_set(&a->constants, a->graph->arena, weights, *constants, err);
}

ptq_status ptq_apply_new_constant(ptq_applying *a, const ptq_layer *planned, const char *suffix,
                                  ptq_tensor tensor, ptq_value **value, ptq_error *err)
{
    if (!tensor.data)
        PTQ_TRY(ptq_tensor_alloc(&tensor, a->graph->arena, err));
    return ptq_constant_derive(a->graph, planned->weights->name, suffix, &tensor, value, err);
}

ptq_status ptq_apply_new_ints(ptq_applying *a, const ptq_layer *planned, ptq_ints ints,
                              ptq_value **value, ptq_error *err)
{
    const ptq_tensor list = {.type = PTQ_I64, .shape = {1, {(int64_t)ints.count}}};

    PTQ_TRY(ptq_apply_new_constant(a, planned, "_n", list, value, err));
    ptq_convert((*value)->constant->data, PTQ_I64, ints.items, PTQ_I64, ints.count);
    return PTQ_OK;
}

ptq_status ptq_apply_step(ptq_node *node, const char *op, ptq_value *operand, ptq_value **value,
                          ptq_error *err)
{
    ptq_value *const inputs[] = {*value, operand};

    PTQ_TRY(ptq_value_derive(node->graph, node->outputs.items[0]->name, "_", value, err));
    return ptq_node_insert_call(node->graph, node, op, inputs, 2, *value, NULL, err);
}

ptq_status ptq_apply_cast(ptq_node *node, ptq_dtype type, ptq_value **value, ptq_error *err)
{
    ptq_value *input = *value;

    PTQ_TRY(ptq_value_derive(node->graph, input->name, "_c", value, err));
    return ptq_cast_insert(node->graph, node, input, type, *value, err);
}

ptq_status ptq_apply_reorder(ptq_applying *a, const ptq_qmatrix *weights, ptq_strides strides,
                             ptq_tensor *codes, ptq_error *err)
{
    codes->type = weights->codes.type;
    PTQ_TRY_MEMORY(codes->data = ptq_arena_alloc(a->graph->arena, weights->rows, weights->columns),
                   err);
    PTQ_TRY(ptq_uniform_unpack(weights, strides, codes->data, err));
    if (codes->type == PTQ_I4)
        ptq_pack_neighbours(codes->data, codes->data, ptq_tensor_count(codes));
    return PTQ_OK;
}

ptq_dtype ptq_scale_type(const ptq_layer *layer)
{
    return layer->weights->constant->type == PTQ_F16 ? PTQ_F16 : PTQ_F32;
}
