#include "graph/qmatrix_node.h"

static ptq_status set_part(ptq_node *node, size_t slot, const char *stem, const char *suffix,
                           const ptq_tensor *tensor, ptq_error *err)
{
    ptq_graph *graph = node->graph;
    const char *name = ptq_arena_printf(graph->arena, "%s%s", stem, suffix);

    PTQ_TRY_MEMORY(name, err);
    if (!tensor->type)
        return PTQ_OK;

    ptq_value *value = ptq_names_get(&graph->root->taken_names, name);
    if (!value || !value->constant || value->constant->data != tensor->data)
        PTQ_TRY(ptq_constant_derive(graph, stem, suffix, tensor, &value, err));
    return ptq_node_set_input(node, slot, value, err);
}

ptq_status ptq_qmatrix_apply(ptq_node *node, const ptq_qmatrix *matrix, ptq_error *err)
{
    const bool gathers = ptq_node_is(node, "Gather");
    const char *stem = node->inputs.items[!gathers]->name;

    node->op = gathers ? PTQ_QMATRIX_GATHER : PTQ_QMATRIX_GEMM;
    node->inputs.items[PTQ_QMATRIX_INPUT] = node->inputs.items[gathers];
    node->attributes.count = 0;
    node->basis = NULL;
    PTQ_TRY(set_part(node, PTQ_QMATRIX_CODES, stem, "_codes", &matrix->codes, err));
    PTQ_TRY(set_part(node, PTQ_QMATRIX_SCALES, stem, "_scales", &matrix->scales, err));
    PTQ_TRY(set_part(node, PTQ_QMATRIX_ZEROS, stem, "_zeros", &matrix->zeros, err));
    PTQ_TRY(ptq_attr_set_int(node, "rows", (int64_t)matrix->rows, err));
    PTQ_TRY(ptq_attr_set_int(node, "columns", (int64_t)matrix->columns, err));
    PTQ_TRY(ptq_attr_set_text(node, "storage", matrix->storage->name, err));
    PTQ_TRY(ptq_attr_set_int(node, "block_size", (int64_t)matrix->grid.block, err));
    PTQ_TRY(ptq_attr_set_int(node, "tile_rows", (int64_t)matrix->tile_rows, err));
    PTQ_TRY(ptq_attr_set_float(node, "matrix_scale", matrix->grid.matrix_scale, err));
    PTQ_TRY(ptq_attr_set_int(node, "input_type", matrix->input.type, err));
    PTQ_TRY(ptq_attr_set_int(node, "input_dynamic", matrix->input.dynamic, err));
    PTQ_TRY(ptq_attr_set_int(node, "input_block", (int64_t)matrix->input.block, err));
    PTQ_TRY(ptq_attr_set_int(node, "input_asymmetric", matrix->input.asymmetric, err));
    PTQ_TRY(ptq_attr_set_int(node, "input_zero", matrix->input.zero, err));
    return ptq_attr_set_float(node, "input_scale", matrix->input.scale, err);
}

static ptq_tensor part_of(const ptq_node *node, size_t slot)
{
    const ptq_tensor *constant = ptq_node_constant(node, slot);

    return constant ? *constant : (ptq_tensor){0};
}

static ptq_input_rounding input_of(const ptq_node *node)
{
    const int64_t type = ptq_attr_int(node, "input_type", PTQ_NO_TYPE);

    return (ptq_input_rounding){
        type == PTQ_I8 || type == PTQ_F8E4M3 || type == PTQ_F4E2M1 ? (ptq_dtype)type : PTQ_NO_TYPE,
        ptq_attr_int(node, "input_dynamic", 0),
        (uint32_t)ptq_attr_int(node, "input_block", 0),
        ptq_attr_float(node, "input_scale", 0),
        ptq_attr_int(node, "input_asymmetric", 0),
        (int8_t)ptq_attr_int(node, "input_zero", 0)};
}

ptq_status ptq_qmatrix_of(const ptq_node *node, ptq_qmatrix *matrix, ptq_error *err)
{
    *matrix = (ptq_qmatrix){
        .rows = (size_t)ptq_attr_int(node, "rows", 0),
        .columns = (size_t)ptq_attr_int(node, "columns", 0),
        .storage = ptq_storage_named(ptq_attr_text(node, "storage", "")),
        .grid.block = (size_t)ptq_attr_int(node, "block_size", 0),
        .codes = part_of(node, PTQ_QMATRIX_CODES),
        .scales = part_of(node, PTQ_QMATRIX_SCALES),
        .zeros = part_of(node, PTQ_QMATRIX_ZEROS),
        .grid.matrix_scale = ptq_attr_float(node, "matrix_scale", 0),
        .tile_rows = (uint32_t)ptq_attr_int(node, "tile_rows", 0),
        .input = input_of(node),
    };
    return ptq_qmatrix_verify(matrix, err);
}

bool ptq_qmatrix_find(const ptq_node *node, ptq_qmatrix *matrix)
{
    ptq_error ignored;

    return (ptq_node_is(node, PTQ_QMATRIX_GEMM) || ptq_node_is(node, PTQ_QMATRIX_GATHER)) &&
           ptq_qmatrix_of(node, matrix, &ignored) == PTQ_OK;
}
