/* MatMulInteger, on the dense kernels. The input's zero point may change with every sample, as it
 * does after DynamicQuantizeLinear, so it enters through the bias and not while packing. */
#include "graph/strided.h"
#include "ops/dense/matrix.h"
#include "ops/flip_sign.h"
#include "ops/math/common.h"
#include "ops/quantized/families.h"

#include <string.h>

enum { LEFT, RIGHT, LEFT_ZERO, RIGHT_ZERO };

typedef struct integer_plan {
    ptq_shape stack;
    ptq_strides strides[2]; /* of each side over the stack, in matrices */
    ptq_rows rows;
    size_t height, depth, columns;
    size_t bias_at, copy_at; /* in the scratch */
} integer_plan;

static ptq_status check_side(const ptq_call *call, size_t slot, ptq_error *err)
{
    const ptq_dtype type = call->in[slot]->type;

    if (type != PTQ_U8 && type != PTQ_I8)
        return ptq_refuse_type(call, slot, err);
    PTQ_TRY(ptq_expect_rank(call, slot, slot == LEFT ? 1 : 2, PTQ_MAX_RANK, err));
    PTQ_TRY(ptq_expect_type(call, slot + LEFT_ZERO, type, err));

    const ptq_shape *shape = &call->in[slot]->shape;
    const ptq_tensor *zero = call->in[slot + LEFT_ZERO];
    const bool by_column = slot == RIGHT && zero && ptq_tensor_count(zero) != 1;
    return ptq_expect_count(call, slot + LEFT_ZERO,
                            by_column ? (size_t)shape->dims[shape->rank - 1] : 1, err);
}

/* A side's zero point, once its codes are made unsigned. */
static int32_t unsigned_zero(const ptq_call *call, size_t slot, size_t column)
{
    const ptq_tensor *zero = call->in[slot + LEFT_ZERO];
    const int64_t given = zero ? ptq_tensor_int(zero, column % ptq_tensor_count(zero)) : 0;

    return (int32_t)(given - ptq_dtypes[call->in[slot]->type].min);
}

/* Packs for an input zero point of 1, which leaves minus each column's sum as the bias. */
static ptq_status pack_matrix(const ptq_call *call, size_t index, ptq_arena *arena,
                              ptq_matrix *matrix, ptq_error *err)
{
    const ptq_tensor *right = call->in[RIGHT];
    const size_t depth = (size_t)right->shape.dims[right->shape.rank - 2];
    const size_t columns = (size_t)right->shape.dims[right->shape.rank - 1];
    int32_t *zeros, *no_bias;

    PTQ_NEW(zeros, arena, columns, err);
    PTQ_NEW(no_bias, arena, columns, err);
    for (size_t column = 0; column < columns; column++)
        zeros[column] = unsigned_zero(call, RIGHT, column);

    const ptq_product layer = {
        .integer = true,
        .weights = (const uint8_t *)right->data + index * depth * columns,
        .sign_bit = right->type == PTQ_I8 ? 0x80 : 0,
        .input_zero = 1,
        .weight_zeros = zeros,
        .bias = no_bias,
    };
    const ptq_matrix_source source = ptq_matrix_source_plain(&layer, depth, columns);
    return ptq_matrix_pack(&source, &call->kernels->dense, arena, matrix, err);
}

static ptq_status integer_product_pack(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *right = call->in[RIGHT];
    ptq_matrix *matrix;

    if (!right || right->shape.rank != 2 || !ptq_tensor_count(right) ||
        (ptq_node_input(call->node, RIGHT_ZERO) && !call->in[RIGHT_ZERO]))
        return PTQ_OK;
    PTQ_TRY(check_side(call, RIGHT, err));
    PTQ_NEW(matrix, call->arena, 1, err);
    call->packed = matrix;
    call->absorbed = PTQ_INPUT(RIGHT) | PTQ_INPUT(RIGHT_ZERO);
    return pack_matrix(call, 0, call->arena, matrix, err);
}

static ptq_status infer_shape(ptq_call *call, integer_plan *plan, ptq_error *err)
{
    const ptq_shape *left = &call->in[LEFT]->shape, *right = &call->in[RIGHT]->shape;
    /* With one matrix on the right, the stack on the left is one tall matrix. */
    const int left_stack = right->rank == 2 ? 0 : PTQ_MAX(left->rank - 2, 0);
    ptq_tensor stacks[] = {{.shape = *left}, {.shape = *right}};
    ptq_shape *out = &call->out->shape;

    stacks[LEFT].shape.rank = left_stack;
    stacks[RIGHT].shape.rank -= 2;
    plan->height = ptq_shape_span(left, left_stack, left->rank - 1);
    plan->depth = (size_t)left->dims[left->rank - 1];
    plan->columns = (size_t)right->dims[right->rank - 1];
    if (plan->depth != (size_t)right->dims[right->rank - 2] ||
        !ptq_shape_broadcast(&stacks[LEFT].shape, &stacks[RIGHT].shape, &plan->stack))
        return ptq_fail(err, PTQ_ERR_MODEL, "shapes %s and %s cannot be multiplied",
                        ptq_shape_print(left).text, ptq_shape_print(right).text);
    for (int side = LEFT; side <= RIGHT; side++)
        plan->strides[side] = ptq_broadcast_strides(&stacks[side], &plan->stack);
    *out = plan->stack;
    for (int axis = left_stack; axis < left->rank - 1; axis++)
        out->dims[out->rank++] = left->dims[axis];
    out->dims[out->rank++] = (int64_t)plan->columns;
    call->out->type = PTQ_I32;
    return PTQ_OK;
}

static ptq_status integer_product_infer(ptq_call *call, ptq_error *err)
{
    integer_plan *plan;

    PTQ_TRY(check_side(call, LEFT, err));
    PTQ_TRY(check_side(call, RIGHT, err));
    PTQ_NEW(plan, call->arena, 1, err);
    call->state = plan;
    PTQ_TRY(infer_shape(call, plan, err));
    if (!ptq_product_will_run(call))
        return PTQ_OK;
    ptq_multiply_reserve(call);
    PTQ_TRY(ptq_reserve_scratch(call, (ptq_shape){1, {(int64_t)plan->columns}}, sizeof(int32_t),
                                &plan->bias_at, err));
    PTQ_TRY(ptq_reserve_scratch(call, call->in[LEFT]->shape, sizeof(uint8_t), &plan->copy_at, err));
    call->scratch_bytes += PTQ_STEP_BYTES;
    return ptq_rows_plain(&(ptq_depth){1, plan->depth, sizeof(uint8_t)}, plan->height, plan->depth,
                          call->arena, &plan->rows, err);
}

/* The kernels read unsigned codes, and in whole steps. */
static const uint8_t *readable_input(const ptq_call *call)
{
    const integer_plan *plan = call->state;
    const ptq_tensor *left = call->in[LEFT];
    uint8_t *copy = (uint8_t *)call->scratch + plan->copy_at;

    if (left->type == PTQ_I8)
        ptq_flip_sign(copy, left->data, ptq_tensor_count(left));
    else if (plan->depth % PTQ_STEP_BYTES)
        memcpy(copy, left->data, ptq_tensor_count(left));
    else
        return left->data;
    return copy;
}

static void multiply(const ptq_call *call, ptq_matrix matrix, const uint8_t *input, int32_t *out)
{
    const integer_plan *plan = call->state;
    const uint32_t zero = (uint32_t)unsigned_zero(call, LEFT, 0), *unit = matrix.bias;
    uint32_t *bias = (uint32_t *)((char *)call->scratch + plan->bias_at);

    for (size_t column = 0; column < matrix.columns; column++)
        bias[column] = unit[column] * zero;
    matrix.bias = bias;
    ptq_multiply(&matrix, NULL, &plan->rows, input, out, call->scratch);
}

static ptq_status pack_and_multiply(const ptq_call *call, size_t index, const uint8_t *input,
                                    int32_t *out, ptq_error *err)
{
    ptq_arena arena = {0};
    ptq_matrix matrix;
    const ptq_status status = pack_matrix(call, index, &arena, &matrix, err);

    if (status == PTQ_OK)
        multiply(call, matrix, input, out);
    ptq_arena_free(&arena);
    return status;
}

static ptq_status integer_product_run(ptq_call *call, ptq_error *err)
{
    const integer_plan *plan = call->state;
    const ptq_strides views[] = {ptq_tensor_strides(&(ptq_tensor){.shape = plan->stack}),
                                 plan->strides[LEFT], plan->strides[RIGHT]};
    const uint8_t *input = readable_input(call);
    int32_t *out = call->out->data;

    if (call->packed) {
        multiply(call, *(const ptq_matrix *)call->packed, input, out);
        return PTQ_OK;
    }
    for (ptq_walk w = ptq_walk_start(&plan->stack, views, 3); !w.done; ptq_walk_next(&w))
        for (int64_t i = 0; i < w.length; i++, out += plan->height * plan->columns) {
            const size_t left = (size_t)(w.offset[1] + i * w.step[1]);

            PTQ_TRY(pack_and_multiply(call, (size_t)(w.offset[2] + i * w.step[2]),
                                      input + left * plan->height * plan->depth, out, err));
        }
    return PTQ_OK;
}

const ptq_op ptq_integer_product_ops[] = {
    {"MatMulInteger", .min_inputs = 2, .max_inputs = 4, .pack = integer_product_pack,
     .infer = integer_product_infer, .run = integer_product_run},
    {0},
};
