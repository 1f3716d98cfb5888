/* An embedding table that is packed for GatherBlockQuantized, or shared with a MatMulNBits. */
#include "backends/onnxruntime/backend.h"
#include "ops/flip_sign.h"
#include "tensor/convert.h"

static ptq_status gather_blocks(const ptq_layer *table, const ptq_node_plan *chosen,
                                const ptq_constants *constants, ptq_node *node, ptq_error *err)
{
    ptq_value *const inputs[] = {constants->codes, node->inputs.items[1], constants->scales,
                                 constants->zeros};
    int64_t block = PTQ_SHORTEST_BLOCK;

    if (chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        block = chosen->scheme.weights.block_size;
    else /* one that holds a whole row */
        while (block < (int64_t)table->columns)
            block *= 2;
    node->name = ptq_node_label(node);
    PTQ_TRY(ptq_node_become(node, "com.microsoft.GatherBlockQuantized", inputs, 4, err));
    if (constants->codes->type == PTQ_U8)
        PTQ_TRY(ptq_attr_set_int(node, "bits", 8, err));
    return ptq_attr_set_int(node, "block_size", block, err);
}

/* A tied table's codes are unsigned, and its rows fill whole blocks. */
static ptq_status undo_tied_form(ptq_applying *a, const ptq_layer *table, ptq_node *node,
                                 int64_t stored_width, ptq_value **rows, ptq_error *err)
{
    const int64_t bounds[] = {0, (int64_t)table->columns, -1};
    ptq_value *middle, *operands[3];

    PTQ_TRY(ptq_apply_new_constant(a, table, "_z", (ptq_tensor){.type = ptq_scale_type(table)},
                                   &middle, err));
    ptq_element_set_real(middle->constant->data, middle->type, 0, 128);
    PTQ_TRY(ptq_apply_step(node, "Sub", middle, rows, err));
    if (stored_width == bounds[1])
        return PTQ_OK;
    for (size_t i = 0; i < PTQ_COUNT(bounds); i++)
        PTQ_TRY(ptq_apply_new_ints(a, table, (ptq_ints){&bounds[i], 1}, &operands[i], err));
    PTQ_TRY(ptq_apply_step(node, "Slice", operands[0], rows, err));
    PTQ_TRY(ptq_node_set_input((*rows)->producer, 2, operands[1], err));
    return ptq_node_set_input((*rows)->producer, 3, operands[2], err);
}

ptq_status ptq_ort_lower_table(ptq_applying *a, const ptq_layer *table, ptq_node *node,
                               ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, table->node);
    const ptq_tensor *codes = &chosen->weights->codes;
    ptq_constants *made;
    ptq_value *rows;

    PTQ_TRY(ptq_apply_constants(a, chosen->weights, PTQ_AS_TABLE, &made, err));
    if (!made->codes && chosen->tied)
        PTQ_TRY(ptq_ort_tied_codes(a, table, &made->codes, err));
    if (!made->codes && chosen->packed &&
        codes->type == PTQ_I8) { /* it takes 8 bits only unsigned */
        PTQ_TRY(ptq_apply_new_constant(a, table, "_q",
                                       (ptq_tensor){.type = PTQ_U8, .shape = codes->shape},
                                       &made->codes, err));
        ptq_flip_sign(made->codes->constant->data, codes->data, ptq_tensor_count(codes));
    }
    PTQ_TRY(ptq_apply_table_constants(a, table, &made, err));
    if (chosen->packed)
        return gather_blocks(table, chosen, made, node, err);
    PTQ_TRY(ptq_apply_gather_rows(made, node, &rows, err));
    if (made->codes->type == PTQ_U8)
        PTQ_TRY(undo_tied_form(a, table, node, made->codes->shape.dims[1], &rows, err));
    return ptq_apply_scale_rows(made, node, rows, err);
}
