#include "ops/quantized/integer.h"

#include "ops/flip_sign.h"
#include "ops/math/common.h"

/* A QLinear operator has codes, a scale and a zero point for each side. The others have both
 * sides' codes, and then both zero points. */
enum { LEFT_SCALE = 1, RIGHT_SCALE = 4, OUT_SCALE = 6, OUT_ZERO, BIAS };

static bool requantizes(const ptq_call *call)
{
    return call->in_count > OUT_ZERO;
}

static size_t codes_slot(const ptq_call *call, ptq_side side)
{
    return requantizes(call) ? 3 * side : side;
}

static size_t zero_slot(const ptq_call *call, ptq_side side)
{
    return codes_slot(call, side) + 2;
}

const ptq_tensor *ptq_integer_codes(const ptq_call *call, ptq_side side)
{
    return call->in[codes_slot(call, side)];
}

static double parameter(const ptq_call *call, size_t slot, size_t column)
{
    const ptq_tensor *in = slot < call->in_count ? call->in[slot] : NULL;

    return in ? ptq_tensor_real(in, column % ptq_tensor_count(in)) : 0;
}

int32_t ptq_integer_zero(const ptq_call *call, ptq_side side, size_t column)
{
    return (int32_t)parameter(call, zero_slot(call, side), column) -
           (int32_t)ptq_dtypes[ptq_integer_codes(call, side)->type].min;
}

bool ptq_integer_is_constant(const ptq_call *call)
{
    const ptq_tensor *weights = ptq_integer_codes(call, PTQ_RIGHT);
    const size_t zero = zero_slot(call, PTQ_RIGHT);

    return weights && ptq_tensor_count(weights) &&
           (call->in[zero] || !ptq_node_input(call->node, zero));
}

ptq_status ptq_integer_absorb(ptq_call *call, ptq_code_matrix **matrix, ptq_error *err)
{
    PTQ_NEW(*matrix, call->arena, 1, err);
    call->packed = *matrix;
    call->absorbed = PTQ_INPUT(codes_slot(call, PTQ_RIGHT));
    return PTQ_OK;
}

static ptq_status expect_one_or(const ptq_call *call, size_t slot, size_t count, ptq_error *err)
{
    if (call->in[slot] && ptq_tensor_count(call->in[slot]) == 1)
        return PTQ_OK;
    return ptq_expect_count(call, slot, count, err);
}

static ptq_status expect_bytes(const ptq_call *call, size_t slot, ptq_error *err)
{
    const ptq_dtype type = call->in[slot]->type;

    return type == PTQ_U8 || type == PTQ_I8 ? PTQ_OK : ptq_refuse_type(call, slot, err);
}

static ptq_status check_side(const ptq_call *call, ptq_side side, size_t zeros, ptq_error *err)
{
    PTQ_TRY(expect_bytes(call, codes_slot(call, side), err));
    PTQ_TRY(ptq_expect_type(call, zero_slot(call, side), ptq_integer_codes(call, side)->type, err));
    return expect_one_or(call, zero_slot(call, side), zeros, err);
}

ptq_status ptq_integer_read(const ptq_call *call, size_t columns, ptq_arena *arena,
                            ptq_product *layer, ptq_error *err)
{
    const ptq_tensor *weights = ptq_integer_codes(call, PTQ_RIGHT);
    int32_t *zeros, *no_bias;

    PTQ_TRY(check_side(call, PTQ_RIGHT, columns, err));
    PTQ_NEW(zeros, arena, columns, err);
    PTQ_NEW(no_bias, arena, columns, err);
    for (size_t column = 0; column < columns; column++)
        zeros[column] = ptq_integer_zero(call, PTQ_RIGHT, column);
    *layer = (ptq_product){
        .integer = true,
        .constant = call->absorbed,
        .weights = weights->data,
        .sign_bit = weights->type == PTQ_I8 ? 0x80 : 0,
        .weight_zeros = zeros,
        .bias = no_bias,
    };
    return PTQ_OK;
}

static ptq_status check_requantizing(const ptq_call *call, size_t columns, ptq_error *err)
{
    PTQ_TRY(ptq_expect_count(call, LEFT_SCALE, 1, err));
    PTQ_TRY(expect_one_or(call, RIGHT_SCALE, columns, err));
    PTQ_TRY(ptq_expect_count(call, OUT_SCALE, 1, err));
    PTQ_TRY(ptq_expect_count(call, OUT_ZERO, 1, err));
    PTQ_TRY(ptq_expect_type(call, BIAS, PTQ_I32, err));
    PTQ_TRY(ptq_expect_count(call, BIAS, columns, err));
    return expect_bytes(call, OUT_ZERO, err);
}

ptq_status ptq_integer_infer(ptq_call *call, size_t columns, size_t height, ptq_integer_plan *plan,
                             ptq_error *err)
{
    const ptq_shape row = {1, {(int64_t)columns + PTQ_SPARE_COLUMNS}};

    PTQ_TRY(check_side(call, PTQ_LEFT, 1, err));
    PTQ_TRY(check_side(call, PTQ_RIGHT, columns, err));
    *plan = (ptq_integer_plan){.height = height, .columns = columns};
    call->out->type = ptq_attr_int(call->node, PTQ_GIVES_FLOATS, 0) ? PTQ_F32 : PTQ_I32;
    call->scratch_bytes = ptq_code_multiply_bytes();
    PTQ_TRY(ptq_reserve_scratch(call, row, sizeof(int32_t), &plan->bias_at, err));
    PTQ_TRY(ptq_reserve_scratch(call, row, sizeof(float), &plan->scales_at, err));
    if (!requantizes(call))
        return PTQ_OK;
    PTQ_TRY(check_requantizing(call, columns, err));
    call->out->type = call->in[OUT_ZERO]->type;
    return PTQ_OK;
}

static ptq_finish requantizing(const ptq_call *call, size_t columns, float *scales)
{
    const int32_t zero =
        (int32_t)parameter(call, OUT_ZERO, 0) - (int32_t)ptq_dtypes[call->out->type].min;
    const float left = (float)parameter(call, LEFT_SCALE, 0);
    const float step = (float)parameter(call, OUT_SCALE, 0);

    for (size_t column = 0; column < columns; column++)
        scales[column] = left * (float)parameter(call, RIGHT_SCALE, column) / step;
    return (ptq_finish){.scales = scales,
                        .output.zero = zero,
                        .min = (float)-zero,
                        .max = (float)(UINT8_MAX - zero),
                        .out_size = sizeof(uint8_t)};
}

static ptq_finish finish_of(const ptq_call *call, const ptq_integer_plan *plan)
{
    float *scales = (float *)((char *)call->scratch + plan->scales_at);

    if (requantizes(call))
        return requantizing(call, plan->columns, scales);
    if (call->out->type == PTQ_I32)
        return (ptq_finish){.out_size = sizeof(int32_t)};
    for (size_t column = 0; column < plan->columns; column++)
        scales[column] = 1;
    return (ptq_finish){
        .scales = scales, .min = -INFINITY, .max = INFINITY, .out_size = sizeof(float)};
}

void ptq_integer_multiply(const ptq_call *call, const ptq_integer_plan *plan,
                          const ptq_code_matrix *matrix, const uint8_t *input, size_t part)
{
    const uint32_t zero = (uint32_t)ptq_integer_zero(call, PTQ_LEFT, 0);
    const uint32_t *given = call->in_count > BIAS && call->in[BIAS] ? call->in[BIAS]->data : NULL;
    const size_t count = plan->height * plan->columns;
    const ptq_finish finish = finish_of(call, plan);
    uint32_t *bias = (uint32_t *)((char *)call->scratch + plan->bias_at);
    uint8_t *out = (uint8_t *)call->out->data + part * count * finish.out_size;
    ptq_code_matrix biased = *matrix;

    for (size_t c = 0; c < plan->columns; c++)
        bias[c] =
            (uint32_t)biased.bias[c] - zero * (uint32_t)biased.totals[c] + (given ? given[c] : 0);
    biased.bias = (const int32_t *)bias;
    ptq_code_multiply(&biased, &finish, &plan->rows, input, out, call->scratch);
    if (call->out->type == PTQ_I8)
        ptq_flip_sign(out, out, count);
}
