/* A matrix layer as ONNX Runtime's MatMulNBits: each row's codes unsigned, in whole blocks. */
#include "backends/onnxruntime/backend.h"
#include "ops/qmatrix_gemm.h"
#include "ops/table.h"
#include "storage/packing.h"
#include "tensor/convert.h"

/* A scale for each row is repeated for its blocks: the longest that the row's width suits. */
static size_t block_of(const ptq_node_plan *chosen, size_t columns)
{
    size_t block = PTQ_LONGEST_BLOCK / 2;

    if (chosen->scheme.weights.granularity == PTQ_BY_BLOCK)
        return (size_t)chosen->scheme.weights.block_size;
    while (block > PTQ_SHORTEST_BLOCK && (block - columns % block) % block > columns / 32)
        block /= 2;
    return block;
}

typedef struct packing {
    const ptq_layer *layer; /* that holds the weights */
    const ptq_qmatrix *weights;
    size_t block, blocks;
    unsigned bits;
} packing;

static packing packing_of(const ptq_plan *plan, const ptq_layer *layer)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const size_t block = block_of(chosen, layer->columns);

    return (packing){layer, chosen->weights, block, ptq_divide_up(layer->columns, block),
                     chosen->weights->storage->bits};
}

static ptq_status make_codes(ptq_applying *a, const packing *p, ptq_shape shape, ptq_value **codes,
                             ptq_error *err)
{
    const size_t padded = p->blocks * p->block, count = p->layer->rows * padded;
    ptq_arena scratch = {0};

    PTQ_TRY(ptq_apply_new_constant(a, p->layer, "_q", (ptq_tensor){.type = PTQ_U8, .shape = shape},
                                   codes, err));

    int8_t *rows = p->bits == 4 ? ptq_arena_alloc(&scratch, count, 1) : (*codes)->constant->data;
    const ptq_status status =
        rows ? ptq_uniform_unpack(p->weights, (ptq_strides){{0, (int64_t)padded, 0, 1}}, rows, err)
             : ptq_no_memory(err);
    if (status == PTQ_OK)
        ptq_pack_unsigned((*codes)->constant->data, rows, count, p->bits, 1 << (p->bits - 1));
    ptq_arena_free(&scratch);
    return status;
}

static ptq_status make_steps(ptq_applying *a, const packing *p, ptq_dtype scale_type,
                             bool asymmetric, ptq_constants *made, ptq_error *err)
{
    const ptq_qtype *type = &p->weights->type;
    const size_t rows = p->layer->rows, zero_bytes = ptq_divide_up(p->blocks * p->bits, 8);
    const ptq_tensor scales = ptq_matrix_tensor(scale_type, rows, p->blocks);
    const ptq_tensor zeros = ptq_matrix_tensor(PTQ_U8, rows, zero_bytes);
    int8_t *row_zeros;

    PTQ_NEW(row_zeros, a->graph->arena, p->blocks, err);
    PTQ_TRY(ptq_apply_new_constant(a, p->layer, "_s", scales, &made->scales, err));
    if (asymmetric)
        PTQ_TRY(ptq_apply_new_constant(a, p->layer, "_z", zeros, &made->zeros, err));
    for (size_t row = 0; row < rows; row++) {
        for (size_t block = 0; block < p->blocks; block++) {
            const size_t step = ptq_uniform_step(p->weights, row, block);

            ptq_element_set_real(made->scales->constant->data, scale_type, row * p->blocks + block,
                                 type->scales[step]);
            row_zeros[block] = (int8_t)type->zeros[step];
        }
        if (asymmetric)
            ptq_pack_unsigned((uint8_t *)made->zeros->constant->data + row * zero_bytes, row_zeros,
                              p->blocks, p->bits, 1 << (p->bits - 1));
    }
    return PTQ_OK;
}

ptq_status ptq_ort_tied_codes(ptq_applying *a, const ptq_layer *table, ptq_value **codes,
                              ptq_error *err)
{
    const packing p = packing_of(a->plan, table);
    const ptq_shape shape = {2, {(int64_t)table->rows, (int64_t)(p.blocks * p.block)}};
    ptq_constants *constants;

    PTQ_TRY(ptq_apply_constants(a, p.weights, PTQ_AS_TIED, &constants, err));
    if (!constants->codes)
        PTQ_TRY(make_codes(a, &p, shape, &constants->codes, err));
    *codes = constants->codes;
    return PTQ_OK;
}

/* The operator takes a bias only as one value for each row. */
static ptq_status bias_as_list(ptq_applying *a, const ptq_layer *planned, ptq_value **bias,
                               ptq_error *err)
{
    const ptq_tensor *given = *bias ? (*bias)->constant : NULL;
    const ptq_shape shape = {1, {(int64_t)planned->rows}};

    if (!given || ptq_shape_equal(&given->shape, &shape))
        return PTQ_OK;
    PTQ_TRY(ptq_apply_new_constant(a, planned, "_b",
                                   (ptq_tensor){.type = given->type, .shape = shape}, bias, err));
    for (size_t row = 0; row < planned->rows; row++)
        ptq_element_set_real((*bias)->constant->data, given->type, row,
                             ptq_tensor_real(given, row % ptq_tensor_count(given)));
    return PTQ_OK;
}

ptq_status ptq_ort_lower_packed(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                                ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned->node);
    ptq_value *inputs[6] = {node->inputs.items[0], [5] = ptq_node_input(node, 2)}, *dims;
    ptq_layer source = *planned;
    ptq_constants *constants;

    if (chosen->tied)
        ptq_table_find(chosen->tied, &source);
    const packing p = packing_of(a->plan, &source);
    const ptq_shape shape = {
        3, {(int64_t)source.rows, (int64_t)p.blocks, (int64_t)(p.block * p.bits / 8)}};

    PTQ_TRY(ptq_apply_constants(a, p.weights, PTQ_AS_BLOCKS, &constants, err));
    if (!constants->scales)
        PTQ_TRY(make_steps(a, &p, ptq_scale_type(planned),
                           chosen->scheme.weights.symmetric == PTQ_ASYMMETRIC, constants, err));
    if (!constants->codes && !chosen->tied)
        PTQ_TRY(make_codes(a, &p, shape, &constants->codes, err));
    inputs[1] = constants->codes;
    inputs[2] = constants->scales;
    inputs[3] = constants->zeros;
    if (chosen->tied) { /* the runtime folds the Reshape as it loads */
        PTQ_TRY(ptq_ort_tied_codes(a, &source, &inputs[1], err));
        PTQ_TRY(ptq_apply_new_ints(a, &source, (ptq_ints){shape.dims, 3}, &dims, err));
        PTQ_TRY(ptq_apply_step(node, "Reshape", dims, &inputs[1], err));
    }
    PTQ_TRY(bias_as_list(a, planned, &inputs[5], err));
    node->name = ptq_node_label(node);
    PTQ_TRY(ptq_node_become(node, "com.microsoft.MatMulNBits", inputs, PTQ_COUNT(inputs), err));
    PTQ_TRY(ptq_nbits_set_sizes(node, source.rows, source.columns, p.bits, p.block, err));
    return ptq_attr_set_int(node, "accuracy_level",
                            chosen->scheme.activations.rounding == PTQ_ROUNDING_INT8
                                ? PTQ_NBITS_AS_INT8
                                : PTQ_NBITS_AS_FLOAT32,
                            err);
}
