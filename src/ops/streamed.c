#include "ops/streamed.h"

#include "graph/qmatrix_node.h"
#include "ops/arguments.h"
#include "ops/basis_change.h"
#include "ops/layer.h"
#include "ops/qmatrix_gemm.h"
#include "ops/shape/moving.h"
#include "tensor/convert.h"

/* A band's weights fit the outer caches, and have enough rows to pay for reading the input. */
enum { BAND_WEIGHTS = 1 << 19, BAND_UNIT = 192 };

typedef struct product {
    size_t rows, columns;
    bool transposed;    /* the weights have a column for each output */
    ptq_qmatrix matrix; /* zeroed for float weights */
} product;

/* One band, as a node of the operator that has the kernels. */
typedef struct band {
    size_t first, rows;
    ptq_arena arena;
    ptq_node *node;
} band;

/* The band's rows of a tensor that has some for each of the product's. */
static ptq_tensor rows_of(const ptq_tensor *whole, const band *b)
{
    ptq_tensor part = *whole;

    part.data = (char *)part.data + ptq_tensor_bytes(whole) / (size_t)part.shape.dims[0] * b->first;
    part.shape.dims[0] = (int64_t)b->rows;
    return part;
}

/* A Gemm has its weights and its bias in the same slots. */
static ptq_status take_floats(band *b, size_t slot, ptq_tensor part, ptq_error *err)
{
    ptq_value *value;

    PTQ_TRY(ptq_tensor_load(&part, PTQ_F32, &b->arena, &part, err));
    PTQ_TRY(ptq_constant_derive(b->node->graph, "band", "", &part, &value, err));
    return ptq_node_set_input(b->node, slot, value, err);
}

static ptq_status take_columns(const ptq_call *call, band *b, ptq_error *err)
{
    const ptq_tensor *whole = call->in[PTQ_QMATRIX_CODES];
    const size_t size = ptq_dtype_size(whole->type);
    ptq_tensor part = ptq_matrix_tensor(whole->type, (size_t)whole->shape.dims[0], b->rows);

    PTQ_TRY(ptq_tensor_alloc(&part, &b->arena, err));
    ptq_copy_strided(part.data, &(ptq_strides){{(int64_t)b->rows, 1}},
                     (char *)whole->data + b->first * size,
                     &(ptq_strides){{whole->shape.dims[1], 1}}, &part.shape, size);
    return take_floats(b, PTQ_QMATRIX_CODES, part, err);
}

static ptq_status take_rows(const ptq_call *call, band *b, ptq_error *err)
{
    const ptq_tensor *whole = call->in[PTQ_QMATRIX_CODES];
    ptq_tensor part = rows_of(whole, b);

    if (call->node->basis)
        PTQ_TRY(ptq_read_changed_rows(call->node, whole, (ptq_band){b->first, b->rows}, &b->arena,
                                      &part, err));
    PTQ_TRY(take_floats(b, PTQ_QMATRIX_CODES, part, err));
    return ptq_attr_set_int(b->node, "transB", 1, err);
}

static ptq_status make_node(const ptq_call *call, band *b, ptq_error *err)
{
    const product *p = call->state;
    const ptq_qmatrix *matrix = &p->matrix;
    ptq_value *input, *output;
    ptq_graph *graph;

    PTQ_TRY(ptq_graph_create(&b->arena, &graph, err));
    PTQ_TRY(ptq_value_add(graph, "input", &input, err));
    PTQ_TRY(ptq_value_add(graph, "output", &output, err));
    PTQ_TRY(ptq_node_insert_call(graph, NULL, "Gemm", &input, 1, output, &b->node, err));
    if (call->in[PTQ_QMATRIX_BIAS])
        PTQ_TRY(take_floats(b, PTQ_QMATRIX_BIAS, rows_of(call->in[PTQ_QMATRIX_BIAS], b), err));
    if (matrix->rows)
        return ptq_gemm_take_band(b->node, matrix, (ptq_band){b->first, b->rows}, PTQ_GGUF_BLOCKS,
                                  &b->arena, err);
    if (p->transposed)
        return take_columns(call, b, err);
    return take_rows(call, b, err);
}

/* What the executor would do with the band's node. */
static ptq_status run_node(const ptq_call *outer, band *b, const ptq_tensor *input, ptq_tensor *out,
                           ptq_error *err)
{
    const ptq_op *op = ptq_op_find(b->node->op);
    ptq_call call = {b->node,
                     outer->kernels,
                     outer->target,
                     .out = out,
                     .in_count = b->node->inputs.count,
                     .out_count = 1,
                     .arena = &b->arena};
    const ptq_tensor **in;

    PTQ_NEW(in, &b->arena, op->max_inputs, err);
    for (size_t slot = 1; slot < call.in_count; slot++)
        in[slot] = ptq_node_constant(b->node, slot);
    call.in = in;
    PTQ_TRY(op->pack(&call, err));
    in[0] = input;
    PTQ_TRY(op->infer(&call, err));
    PTQ_TRY(ptq_tensor_alloc(out, &b->arena, err));
    call.scratch = ptq_arena_alloc(&b->arena, PTQ_MAX(call.scratch_bytes, PTQ_ALIGNMENT), 1);
    return call.scratch ? op->run(&call, err) : ptq_no_memory(err);
}

static ptq_status multiply_band(const ptq_call *call, band *b, const ptq_tensor *input,
                                ptq_error *err)
{
    const product *p = call->state;
    const size_t size = ptq_dtype_size(call->out->type);
    ptq_tensor floats, out = {0};

    PTQ_TRY(make_node(call, b, err));
    PTQ_TRY(ptq_tensor_load(input, PTQ_F32, &b->arena, &floats, err));
    PTQ_TRY(run_node(call, b, &floats, &out, err));
    if (!p->transposed) { /* otherwise the bands share their pages */
        const ptq_tensor stored = rows_of(call->in[PTQ_QMATRIX_CODES], b);

        ptq_tensor_release(&stored);
    }
    for (size_t token = 0; token < ptq_tensor_count(&out) / b->rows; token++)
        ptq_convert((char *)call->out->data + (token * p->rows + b->first) * size, call->out->type,
                    (const float *)out.data + token * b->rows, PTQ_F32, b->rows);
    return PTQ_OK;
}

static ptq_status product_run(ptq_call *call, ptq_error *err)
{
    const product *p = call->state;
    const size_t most = ptq_round_up(BAND_WEIGHTS / p->columns + 1, BAND_UNIT);
    const ptq_input_rounding rounding = p->matrix.input;
    ptq_tensor input = *call->in[PTQ_QMATRIX_INPUT];

    if (rounding.type) {
        ptq_round_input(&rounding, input.data, ptq_tensor_count(&input), p->columns, call->scratch);
        input.data = call->scratch;
    }
    for (size_t first = 0; first < p->rows; first += most) {
        band b = {.first = first, .rows = PTQ_MIN(most, p->rows - first)};
        const ptq_status status = multiply_band(call, &b, &input, err);

        ptq_arena_free(&b.arena);
        PTQ_TRY(status);
    }
    ptq_tensor_release(call->in[PTQ_QMATRIX_CODES]);
    ptq_qmatrix_release(&p->matrix);
    return PTQ_OK;
}

static ptq_status product_infer(ptq_call *call, ptq_error *err)
{
    const ptq_shape *shape = &call->in[PTQ_QMATRIX_INPUT]->shape;
    const ptq_dtype type = call->in[PTQ_QMATRIX_INPUT]->type;
    ptq_layer layer;
    product *p;

    PTQ_NEW(p, call->arena, 1, err);
    if (ptq_layer_find((ptq_node *)call->node, &layer)) {
        *p = (product){layer.rows, layer.columns, .transposed = layer.axis};
    } else {
        PTQ_TRY(ptq_qmatrix_of(call->node, &p->matrix, err));
        p->rows = p->matrix.rows;
        p->columns = p->matrix.columns;
    }
    if (p->matrix.rows || !ptq_dtypes[type].is_float)
        PTQ_TRY(ptq_expect_type(call, PTQ_QMATRIX_INPUT, PTQ_F32, err));
    PTQ_TRY(ptq_expect_type(call, PTQ_QMATRIX_BIAS, type, err));
    PTQ_TRY(ptq_expect_rank(call, PTQ_QMATRIX_BIAS, 1, 1, err));
    PTQ_TRY(ptq_expect_count(call, PTQ_QMATRIX_BIAS, p->rows, err));
    if (!shape->rank || (size_t)shape->dims[shape->rank - 1] != p->columns)
        return ptq_fail(err, PTQ_ERR_MODEL, "an input of shape %s does not fit rows of %zu weights",
                        ptq_shape_print(shape).text, p->columns);
    *call->out = (ptq_tensor){.type = type, .shape = *shape};
    call->out->shape.dims[shape->rank - 1] = (int64_t)p->rows;
    call->scratch_bytes = p->matrix.input.type ? ptq_tensor_bytes(call->in[0]) : 0;
    call->state = p;
    return PTQ_OK;
}

static ptq_status gather_infer(ptq_call *call, ptq_error *err)
{
    ptq_qmatrix *matrix;

    PTQ_NEW(matrix, call->arena, 1, err);
    PTQ_TRY(ptq_qmatrix_of(call->node, matrix, err));
    PTQ_TRY(ptq_expect_indices(call, PTQ_QMATRIX_INPUT, err));
    call->state = matrix;
    call->out->type = PTQ_F32;
    return ptq_gathered_shape(&(ptq_shape){2, {(int64_t)matrix->rows, (int64_t)matrix->columns}}, 0,
                              &call->in[PTQ_QMATRIX_INPUT]->shape, &call->out->shape, err);
}

static ptq_status gather_run(ptq_call *call, ptq_error *err)
{
    const ptq_qmatrix *matrix = call->state;
    const ptq_tensor *indices = call->in[PTQ_QMATRIX_INPUT];

    for (size_t i = 0; i < ptq_tensor_count(indices); i++) {
        ptq_arena scratch = {0};
        int64_t row;

        PTQ_TRY(ptq_read_index(indices, (int64_t)i, (int64_t)matrix->rows, &row, err));
        const ptq_status status =
            ptq_qmatrix_decode(matrix, (ptq_band){(size_t)row, 1}, &scratch,
                               (float *)call->out->data + i * matrix->columns, err);
        ptq_arena_free(&scratch);
        PTQ_TRY(status);
    }
    ptq_qmatrix_release(matrix);
    return PTQ_OK;
}

static ptq_status qmatrix_accepts(const ptq_node *node, ptq_error *err)
{
    return ptq_qmatrix_of(node, &(ptq_qmatrix){0}, err);
}

bool ptq_product_can_stream(const ptq_node *node)
{
    const ptq_tensor *bias = ptq_node_constant(node, PTQ_QMATRIX_BIAS);
    ptq_layer layer;

    return ptq_layer_find((ptq_node *)node, &layer) && !layer.convolves &&
           ptq_layer_is_plain(&layer) && !node->fusion.clamps && !node->fusion.inputs &&
           ptq_dtypes[layer.weights->constant->type].is_float &&
           layer.weights->constant->type != PTQ_F64 &&
           (!bias || (bias->shape.rank == 1 && ptq_tensor_count(bias) == layer.rows));
}

#define SLOTS PTQ_QMATRIX_CODES, PTQ_QMATRIX_SCALES, PTQ_QMATRIX_ZEROS, PTQ_QMATRIX_BIAS
#define STORED (PTQ_INPUT(PTQ_QMATRIX_CODES) | PTQ_INPUTS_FROM(PTQ_QMATRIX_SCALES))

const ptq_op ptq_op_qmatrix_gemm = {
    .name = PTQ_QMATRIX_GEMM,
    .traits.weights = {PTQ_AS_MATRIX, SLOTS},
    .min_inputs = 2,
    .max_inputs = PTQ_QMATRIX_ZEROS + 1,
    .unaligned_inputs = STORED,
    .accepts = qmatrix_accepts,
    .infer = product_infer,
    .run = product_run,
};

const ptq_op ptq_op_qmatrix_gather = {
    .name = PTQ_QMATRIX_GATHER,
    .traits.weights = {PTQ_AS_LOOKUP, SLOTS},
    .min_inputs = 2,
    .max_inputs = PTQ_QMATRIX_ZEROS + 1,
    .unaligned_inputs = STORED,
    .accepts = qmatrix_accepts,
    .infer = gather_infer,
    .run = gather_run,
};

const ptq_op ptq_op_streamed_product = {.max_inputs = PTQ_QMATRIX_BIAS + 1,
                                        .unaligned_inputs = STORED,
                                        .infer = product_infer,
                                        .run = product_run};
