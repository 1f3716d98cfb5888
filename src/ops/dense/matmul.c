/* MatMul and Gemm. Constant weights are packed once, and any others on each run. */
#include "ops/arguments.h"
#include "ops/dense/matrix.h"
#include "ops/dense/strided_product.h"
#include "ops/encodings.h"
#include "ops/families.h"
#include "tensor/strided.h"

#include <cblas.h>
#include <limits.h>
#include <string.h>

/* One side of the product: a stack of matrices, as they are after any transposing. */
typedef struct operand {
    ptq_shape stack;
    size_t rows, columns;
    bool transposed;
    bool interleaved; /* the axis that would be last but one comes before the stack's */
} operand;

typedef struct product_weights {
    ptq_matrix matrix;
    ptq_finish finish;
} product_weights;

typedef struct product_plan {
    operand a, b;
    ptq_shape stack;
    ptq_strides strides[2]; /* of `a` and `b` over the stack, in matrices */
    ptq_rows rows;
    bool copies;
    size_t copy_at; /* in the scratch */
    /* For two int16 operands. */
    size_t operands_at[2], sums_at; /* in the scratch, as doubles */
    ptq_finish finish;
} product_plan;

/* A vector is one row on the left, and one column on the right. */
static operand operand_of(const ptq_call *call, size_t slot)
{
    const ptq_shape *shape = &call->in[slot]->shape;
    const bool left = slot == PTQ_LAYER_INPUT;
    const size_t last = (size_t)shape->dims[shape->rank - 1];
    operand side = {.stack = *shape, .rows = left ? 1 : last, .columns = left ? last : 1};

    side.stack.rank = PTQ_MAX(shape->rank - 2, 0);
    side.interleaved =
        shape->rank > 2 && ptq_attr_int(call->node, left ? "transBatchA" : "transBatchB", 0);
    for (int axis = 0; side.interleaved && axis < side.stack.rank; axis++)
        side.stack.dims[axis] = shape->dims[axis + 1];
    if (shape->rank > 1) {
        const size_t before_last = (size_t)shape->dims[side.interleaved ? 0 : shape->rank - 2];

        side.transposed = ptq_attr_int(call->node, left ? "transA" : "transB", 0);
        side.rows = side.transposed ? last : before_last;
        side.columns = side.transposed ? before_last : last;
    }
    return side;
}

static bool same_for_each_row(const ptq_shape *bias)
{
    return bias->rank < 2 || ptq_shape_span(bias, 0, bias->rank - 1) == 1;
}

static ptq_status check_inputs(const ptq_call *call, ptq_dtype *output, ptq_error *err)
{
    const bool gemm = ptq_node_is(call->node, "Gemm");

    PTQ_TRY(ptq_expect_rank(call, PTQ_LAYER_INPUT, 1, PTQ_MAX_RANK, err));
    PTQ_TRY(ptq_expect_rank(call, PTQ_LAYER_WEIGHTS, gemm ? 2 : 1, gemm ? 2 : PTQ_MAX_RANK, err));
    return ptq_product_check_types(call, output, err);
}

/* Packs matrix `index` of the stack on the right. */
static ptq_status pack_matrix(const ptq_call *call, const ptq_product *layer, size_t index,
                              ptq_arena *arena, product_weights *weights, ptq_error *err)
{
    const operand b = operand_of(call, PTQ_LAYER_WEIGHTS);
    ptq_matrix_source source = ptq_matrix_source_plain(layer, b.rows, b.columns);

    source.first = index * b.rows * b.columns;
    if (b.transposed) {
        source.column_stride = b.rows;
        source.channel_stride = 1;
    }
    PTQ_TRY(ptq_matrix_pack(&source, call->kernels, arena, &weights->matrix, err));
    return ptq_finish_create(call, b.columns, b.columns, arena, &weights->finish, err);
}

static bool can_pack(const ptq_call *call)
{
    const operand b = operand_of(call, PTQ_LAYER_WEIGHTS);
    const ptq_tensor *bias = ptq_call_input(call, PTQ_LAYER_BIAS);

    if (bias && (!same_for_each_row(&bias->shape) ||
                 (ptq_tensor_count(bias) != 1 && ptq_tensor_count(bias) != b.columns)))
        return false;
    return ptq_shape_count(&b.stack) == 1 && !ptq_attr_int(call->node, "transBatchA", 0) &&
           (call->node->fusion.inputs || ptq_attr_float(call->node, "alpha", 1) == 1);
}

static ptq_status product_pack(ptq_call *call, ptq_error *err)
{
    ptq_arena temporary = {0};
    product_weights *weights;
    ptq_dtype output;
    ptq_product layer;

    PTQ_TRY(check_inputs(call, &output, err));
    if (!ptq_product_is_constant(call) || !can_pack(call))
        return PTQ_OK;
    PTQ_NEW(weights, call->arena, 1, err);
    call->packed = weights;
    call->absorbed = PTQ_INPUTS_FROM(PTQ_LAYER_WEIGHTS);

    ptq_status status = ptq_product_read(call, operand_of(call, PTQ_LAYER_WEIGHTS).columns,
                                         &temporary, &layer, err);
    if (status == PTQ_OK)
        status = pack_matrix(call, &layer, 0, call->arena, weights, err);
    ptq_arena_free(&temporary);
    return status;
}

static ptq_status infer_shape(ptq_call *call, product_plan *plan, ptq_error *err)
{
    const ptq_shape *a = &call->in[PTQ_LAYER_INPUT]->shape;
    const ptq_shape *b = &call->in[PTQ_LAYER_WEIGHTS]->shape;
    const ptq_tensor *bias = ptq_call_input(call, PTQ_LAYER_BIAS);
    ptq_shape *out = &call->out->shape, widened;

    if (plan->a.columns != plan->b.rows ||
        !ptq_shape_broadcast(&plan->a.stack, &plan->b.stack, &plan->stack))
        return ptq_fail(err, PTQ_ERR_MODEL, "shapes %s and %s cannot be multiplied",
                        ptq_shape_print(a).text, ptq_shape_print(b).text);
    *out = plan->stack;
    if (a->rank > 1)
        out->dims[out->rank++] = (int64_t)plan->a.rows;
    if (b->rank > 1)
        out->dims[out->rank++] = (int64_t)plan->b.columns;
    if (bias &&
        !(ptq_shape_broadcast(out, &bias->shape, &widened) && ptq_shape_equal(out, &widened)))
        return ptq_fail(err, PTQ_ERR_MODEL, "a bias of shape %s does not fit a result of shape %s",
                        ptq_shape_print(&bias->shape).text, ptq_shape_print(out).text);
    return PTQ_OK;
}

/* Our kernels read plain rows, and in whole steps. */
static ptq_status plan_rows(ptq_call *call, product_plan *plan, ptq_error *err)
{
    const ptq_depth depth = {1, plan->b.rows,
                             call->node->fusion.inputs ? sizeof(uint8_t) : sizeof(float)};

    ptq_multiply_reserve(call);
    plan->copies = plan->a.transposed || ptq_depth_overreads(&depth);
    if (plan->copies) {
        PTQ_TRY(ptq_reserve_scratch(call, call->in[PTQ_LAYER_INPUT]->shape, depth.element_size,
                                    &plan->copy_at, err));
        call->scratch_bytes += PTQ_STEP_BYTES;
    }
    return ptq_rows_plain(&depth, plan->a.rows, depth.length * depth.element_size, call->arena,
                          &plan->rows, err);
}

static bool is_wide_pair(const ptq_call *call)
{
    return call->in[PTQ_LAYER_WEIGHTS]->type == PTQ_I16;
}

static ptq_status plan_pair(ptq_call *call, product_plan *plan, ptq_error *err)
{
    const int64_t m = (int64_t)plan->a.rows, k = (int64_t)plan->a.columns,
                  n = (int64_t)plan->b.columns;

    PTQ_TRY(ptq_reserve_scratch(call, (ptq_shape){2, {m, k}}, sizeof(double), &plan->operands_at[0],
                                err));
    PTQ_TRY(ptq_reserve_scratch(call, (ptq_shape){2, {k, n}}, sizeof(double), &plan->operands_at[1],
                                err));
    PTQ_TRY(ptq_reserve_scratch(call, (ptq_shape){2, {m, n}}, sizeof(double), &plan->sums_at, err));
    return ptq_finish_create(call, 1, 1, call->arena, &plan->finish, err);
}

/* From one stored row to the next, in elements. */
static size_t row_stride(const operand *side)
{
    const size_t length = side->transposed ? side->rows : side->columns;

    return PTQ_MAX(side->interleaved ? length * ptq_shape_count(&side->stack) : length, 1);
}

/* From one matrix to the next. */
static size_t matrix_stride(const operand *side)
{
    if (side->interleaved)
        return side->transposed ? side->rows : side->columns;
    return side->rows * side->columns;
}

static ptq_status product_infer(ptq_call *call, ptq_error *err)
{
    product_plan *plan;

    PTQ_TRY(check_inputs(call, &call->out->type, err));
    PTQ_NEW_STATE(plan, call, err);
    plan->a = operand_of(call, PTQ_LAYER_INPUT);
    plan->b = operand_of(call, PTQ_LAYER_WEIGHTS);
    PTQ_TRY(infer_shape(call, plan, err));
    if (!ptq_product_will_run(call))
        return PTQ_OK;

    /* With one matrix on the right, the stack on the left is one tall matrix. */
    if (call->packed) {
        plan->a.rows *= ptq_shape_count(&plan->a.stack);
        PTQ_TRY(plan_rows(call, plan, err));
        plan->rows.follower = &call->follower;
        return PTQ_OK;
    }
    plan->strides[0] = ptq_broadcast_strides(&(ptq_tensor){.shape = plan->a.stack}, &plan->stack);
    plan->strides[1] = ptq_broadcast_strides(&(ptq_tensor){.shape = plan->b.stack}, &plan->stack);
    if (!is_wide_pair(call))
        return call->node->fusion.inputs ? plan_rows(call, plan, err) : PTQ_OK;
    if (PTQ_MAX(PTQ_MAX(plan->a.rows, plan->a.columns), plan->b.columns) > INT_MAX)
        return ptq_fail(err, PTQ_ERR_MODEL, "its matrices are too large");
    return plan_pair(call, plan, err);
}

/* Which matrix of one side goes into matrix `index` of the result. */
static size_t matrix_of(const product_plan *plan, size_t slot, size_t index)
{
    size_t matrix = 0;

    for (int axis = plan->stack.rank - 1; axis >= 0; index /= (size_t)plan->stack.dims[axis--])
        matrix += index % (size_t)plan->stack.dims[axis] * (size_t)plan->strides[slot].of[axis];
    return matrix;
}

static const uint8_t *readable_rows(const ptq_call *call)
{
    const product_plan *plan = call->state;
    const ptq_tensor *a = call->in[PTQ_LAYER_INPUT];
    uint8_t *copy = (uint8_t *)call->scratch + plan->copy_at;

    if (!plan->copies || !ptq_tensor_count(a))
        return a->data;
    if (!plan->a.transposed)
        return memcpy(copy, a->data, ptq_tensor_bytes(a));

    const int64_t depth = a->shape.dims[a->shape.rank - 2], rows = a->shape.dims[a->shape.rank - 1];
    const ptq_shape shape = {3, {(int64_t)ptq_shape_count(&plan->a.stack), rows, depth}};
    ptq_copy_strided(copy, &(ptq_strides){{rows * depth, depth, 1}}, a->data,
                     &(ptq_strides){{rows * depth, 1, rows}}, &shape, ptq_dtype_size(a->type));
    return copy;
}

static ptq_status multiply_codes(const ptq_call *call, ptq_error *err)
{
    const product_plan *plan = call->state;
    const size_t count = ptq_shape_count(&plan->stack);
    const size_t out_bytes = ptq_tensor_bytes(call->out) / count;
    const uint8_t *a = readable_rows(call);
    ptq_arena layer_arena = {0};
    ptq_product layer;
    ptq_status status = ptq_product_read(call, plan->b.columns, &layer_arena, &layer, err);

    for (size_t i = 0; i < count && status == PTQ_OK; i++) {
        ptq_arena arena = {0};
        product_weights weights;

        status =
            pack_matrix(call, &layer, matrix_of(plan, PTQ_LAYER_WEIGHTS, i), &arena, &weights, err);
        if (status == PTQ_OK)
            ptq_multiply(&weights.matrix, &weights.finish, &plan->rows,
                         a + matrix_of(plan, PTQ_LAYER_INPUT, i) * plan->a.rows * plan->a.columns,
                         (uint8_t *)call->out->data + i * out_bytes, call->scratch);
        ptq_arena_free(&arena);
    }
    ptq_arena_free(&layer_arena);
    return status;
}

static ptq_operand matrix_at(const ptq_call *call, size_t slot, size_t index)
{
    const product_plan *plan = call->state;
    const operand *side = slot == PTQ_LAYER_INPUT ? &plan->a : &plan->b;
    const float *stack = call->in[slot]->data;

    return (ptq_operand){stack + matrix_of(plan, slot, index) * matrix_stride(side),
                         row_stride(side), side->transposed};
}

/* result = alpha * result + beta * bias */
static void scale_and_shift(const ptq_call *call)
{
    const float alpha = ptq_attr_float(call->node, "alpha", 1);
    const float beta = ptq_attr_float(call->node, "beta", 1);
    const ptq_tensor *bias = ptq_call_input(call, PTQ_LAYER_BIAS), *out = call->out;
    float *y = out->data;

    if (alpha != 1)
        call->kernels->vector.unary(y, y, ptq_tensor_count(out),
                                    (ptq_function){PTQ_UNARY_RESCALE, .beta = alpha});
    if (!bias || beta == 0)
        return;

    const ptq_strides views[] = {ptq_tensor_strides(out), ptq_broadcast_strides(bias, &out->shape)};
    const float *offsets = bias->data;
    for (ptq_walk w = ptq_walk_start(&out->shape, views, 2); !w.done; ptq_walk_next(&w))
        for (int64_t i = 0; i < w.length; i++)
            y[w.offset[0] + i] += beta * offsets[w.offset[1] + i * w.step[1]];
}

static ptq_status multiply_floats(const ptq_call *call, ptq_error *err)
{
    const product_plan *plan = call->state;
    const size_t m = plan->a.rows, k = plan->a.columns, n = plan->b.columns;

    for (size_t i = 0; i < ptq_shape_count(&plan->stack); i++)
        PTQ_TRY(
            ptq_multiply_strided(call->kernels,
                                 (ptq_strided_product){m, n, k, matrix_at(call, PTQ_LAYER_INPUT, i),
                                                       matrix_at(call, PTQ_LAYER_WEIGHTS, i),
                                                       .out = (float *)call->out->data + i * m * n},
                                 err));
    scale_and_shift(call);
    ptq_clamp_output(call);
    return PTQ_OK;
}

static ptq_status product_run(ptq_call *call, ptq_error *err)
{
    const product_weights *weights = call->packed;
    const product_plan *plan = call->state;

    if (weights)
        ptq_multiply(&weights->matrix, &weights->finish, &plan->rows, readable_rows(call),
                     call->out->data, call->scratch);
    else
        return (call->node->fusion.inputs ? multiply_codes : multiply_floats)(call, err);
    return PTQ_OK;
}

/* One side's matrix for result `index`, less its zero point. */
static const double *load_steps(const ptq_call *call, size_t slot, size_t index)
{
    const product_plan *plan = call->state;
    const operand *side = slot == PTQ_LAYER_INPUT ? &plan->a : &plan->b;
    const ptq_encoding encoding = ptq_input_encoding(call->node, slot);
    const size_t count = side->rows * side->columns, first = matrix_of(plan, slot, index) * count;
    double *steps = (double *)call->scratch + plan->operands_at[slot] / sizeof(double);

    for (size_t i = 0; i < count; i++)
        steps[i] = ptq_steps_at(&encoding, call->in[slot]->data, first + i);
    return steps;
}

/* The sums of two int16 matrices are whole numbers that a double holds exactly, for any depth up
 * to 2^23, so OpenBLAS can make them. */
static ptq_status pair_run(ptq_call *call, ptq_error *err)
{
    const product_plan *plan = call->state;
    const int m = (int)plan->a.rows, k = (int)plan->a.columns, n = (int)plan->b.columns;
    const size_t count = plan->a.rows * plan->b.columns;
    const ptq_finish *finish = &plan->finish;
    double *sums = (double *)call->scratch + plan->sums_at / sizeof(double);

    (void)err;
    for (size_t y = 0; y < ptq_shape_count(&plan->stack); y++) {
        cblas_dgemm(CblasRowMajor, plan->a.transposed ? CblasTrans : CblasNoTrans,
                    plan->b.transposed ? CblasTrans : CblasNoTrans, m, n, k, 1,
                    load_steps(call, PTQ_LAYER_INPUT, y), plan->a.transposed ? m : PTQ_MAX(k, 1),
                    load_steps(call, PTQ_LAYER_WEIGHTS, y), plan->b.transposed ? PTQ_MAX(k, 1) : n,
                    0, sums, n);
        for (size_t i = 0; i < count; i++)
            ptq_store_steps(&finish->output, call->out->data, y * count + i,
                            finish->scaler((int64_t)sums[i], finish->factors));
    }
    return PTQ_OK;
}

static ptq_status pair_accepts(const ptq_node *node, ptq_error *err)
{
    if (!ptq_node_is(node, "MatMul"))
        return ptq_fail(err, PTQ_ERR_MODEL, "its weights are not codes of 8 bits or fewer");
    return ptq_accepts_codes(node, err);
}

static ptq_status product_accepts_codes(const ptq_node *node, ptq_error *err)
{
    const ptq_tensor *weights = ptq_node_constant(node, PTQ_LAYER_WEIGHTS);
    const ptq_tensor *bias = ptq_node_constant(node, PTQ_LAYER_BIAS);
    const int last_axis = weights ? PTQ_MAX(weights->shape.rank - 1, 1) : 1;

    PTQ_TRY(ptq_refuse_attribute(node, "transBatchA", 0, err));
    PTQ_TRY(ptq_refuse_attribute(node, "transBatchB", 0, err));
    if (ptq_node_input(node, PTQ_LAYER_BIAS) &&
        !(bias && same_for_each_row(&bias->shape) && ptq_attr_float(node, "alpha", 1) == 1 &&
          ptq_attr_float(node, "beta", 1) == 1))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its bias needs to be one constant row, with alpha and beta at 1");
    return ptq_product_accepts_codes(node, last_axis - (ptq_attr_int(node, "transB", 0) != 0), err);
}

static const ptq_op pair_product = {
    .accepts = pair_accepts, .pack = ptq_prepare_blas, .infer = product_infer, .run = pair_run};

static const ptq_op integer_product = {
    .accepts = product_accepts_codes,
    .pack = product_pack,
    .infer = product_infer,
    .run = product_run,
    .wide = &ptq_wide_product,
    .wide_pair = &pair_product,
};

#define PRODUCT(most_inputs)                                                                  \
    .min_inputs = 2, .max_inputs = (most_inputs), .data_inputs = PTQ_INPUT(0) | PTQ_INPUT(1), \
    .widens_halves = true, .fuses_clamp = true, .pack = product_pack, .infer = product_infer, \
    .run = product_run, .integer = &integer_product

const ptq_op ptq_product_ops[] = {
    {"Gemm",
     .traits = {PTQ_OP_IS_LAYER, .weights = {PTQ_AS_FULLY_CONNECTED, .matrix = 1, .bias = 2}},
     PRODUCT(3)},
    {"MatMul", .traits = {PTQ_OP_IS_LAYER, .weights = {PTQ_AS_MATRIX, .matrix = 1}}, PRODUCT(2)},
    {"com.microsoft.FusedMatMul", .traits.weights = {PTQ_AS_MATRIX, .matrix = 1}, PRODUCT(2)},
    {0},
};
