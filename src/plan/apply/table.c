/* An embedding table as codes. The rows are gathered first, and only they are dequantized. */
#include "plan/apply/applying.h"
#include "tensor/convert.h"

/* A table of the type's scales or zero points, with a row for each of the table's. */
static ptq_status add_steps(ptq_applying *a, const ptq_layer *table, const ptq_qmatrix *weights,
                            ptq_dtype element, ptq_value **value, ptq_error *err)
{
    const bool scales = ptq_dtypes[element].is_float;
    const ptq_qtype *type = &weights->type;
    const size_t blocks = ptq_qmatrix_blocks(weights);
    const ptq_tensor steps = ptq_matrix_tensor(element, table->rows, blocks);

    PTQ_TRY(ptq_apply_new_constant(a, table, scales ? "_s" : "_z", steps, value, err));
    for (size_t i = 0; i < table->rows * blocks; i++) {
        const size_t step = ptq_uniform_step(weights, i / blocks, i % blocks);

        if (scales)
            ptq_element_set_real((*value)->constant->data, element, i, type->scales[step]);
        else
            ptq_element_set_int((*value)->constant->data, element, i,
                                type->zeros[step] + (element == PTQ_U8 ? 128 : 0));
    }
    return PTQ_OK;
}

ptq_status ptq_apply_table_constants(ptq_applying *a, const ptq_layer *table,
                                     ptq_constants **constants, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, table->node);

    PTQ_TRY(ptq_apply_constants(a, chosen->weights, PTQ_AS_TABLE, constants, err));
    ptq_constants *made = *constants;
    if (made->scales)
        return PTQ_OK;
    if (!made->codes)
        PTQ_TRY(ptq_apply_new_constant(a, table, "_q", chosen->weights->codes, &made->codes, err));
    if (chosen->scheme.weights.symmetric == PTQ_ASYMMETRIC)
        PTQ_TRY(add_steps(a, table, chosen->weights, made->codes->type, &made->zeros, err));
    return add_steps(a, table, chosen->weights, ptq_scale_type(table), &made->scales, err);
}

ptq_status ptq_apply_gather_rows(const ptq_constants *constants, ptq_node *node, ptq_value **rows,
                                 ptq_error *err)
{
    *rows = constants->codes;
    PTQ_TRY(ptq_apply_step(node, "Gather", node->inputs.items[1], rows, err));
    (*rows)->producer->name = ptq_node_label(node);
    node->name = "";
    return ptq_apply_cast(node, constants->scales->type, rows, err);
}

ptq_status ptq_apply_scale_rows(const ptq_constants *constants, ptq_node *node, ptq_value *rows,
                                ptq_error *err)
{
    ptq_value *scales = constants->scales;

    PTQ_TRY(ptq_apply_step(node, "Gather", node->inputs.items[1], &scales, err));
    return ptq_node_become(node, "Mul", (ptq_value *[]){rows, scales}, 2, err);
}

ptq_status ptq_apply_table(ptq_applying *a, const ptq_layer *table, ptq_node *node, ptq_error *err)
{
    ptq_constants *constants;
    ptq_value *rows;

    PTQ_TRY(ptq_apply_table_constants(a, table, &constants, err));
    PTQ_TRY(ptq_apply_gather_rows(constants, node, &rows, err));
    return ptq_apply_scale_rows(constants, node, rows, err);
}
