/* Arithmetic between tensors that broadcast together. float32 runs on kernels, and the other types,
 * which mostly hold shapes, an element at a time. */
#include "ops/families.h"
#include "ops/math/broadcast.h"
#include "ops/math/common.h"
#include "tensor/convert.h"
#include "tensor/strided.h"

static double combine_reals(double a, double b, ptq_binary kind)
{
    switch (kind) {
    case PTQ_BINARY_ADD:
        return a + b;
    case PTQ_BINARY_SUB:
        return a - b;
    case PTQ_BINARY_MUL:
        return a * b;
    case PTQ_BINARY_DIV:
        return a / b;
    case PTQ_BINARY_MIN:
        return a < b || isnan(a) ? a : b;
    case PTQ_BINARY_MAX:
        return a > b || isnan(a) ? a : b;
    default:
        return a < 0 ? a * b : a;
    }
}

/* On two's complement bits, so that overflow wraps. A divisor is not 0. */
static uint64_t combine_integers(uint64_t a, uint64_t b, ptq_binary kind, bool is_signed)
{
    const bool less = is_signed ? (int64_t)a < (int64_t)b : a < b;

    switch (kind) {
    case PTQ_BINARY_ADD:
        return a + b;
    case PTQ_BINARY_SUB:
        return a - b;
    case PTQ_BINARY_MUL:
        return a * b;
    case PTQ_BINARY_DIV:
        if (!is_signed)
            return a / b;
        return (int64_t)b == -1 ? -a : (uint64_t)((int64_t)a / (int64_t)b);
    case PTQ_BINARY_MIN:
        return less ? a : b;
    case PTQ_BINARY_MAX:
        return less ? b : a;
    default:
        return is_signed && (int64_t)a < 0 ? a * b : a;
    }
}

void ptq_combine_elements(void *out, const void *a, const void *b, size_t count, ptq_dtype type,
                          ptq_binary kind)
{
    for (size_t i = 0; i < count; i++) {
        if (type == PTQ_F64)
            ((double *)out)[i] =
                combine_reals(((const double *)a)[i], ((const double *)b)[i], kind);
        else if (ptq_dtypes[type].is_float)
            ptq_element_set_real(
                out, type, i,
                combine_reals(ptq_element_real(a, type, i), ptq_element_real(b, type, i), kind));
        else
            ptq_element_set_int(out, type, i,
                                (int64_t)combine_integers(ptq_element_int(a, type, i),
                                                          ptq_element_int(b, type, i), kind,
                                                          ptq_dtypes[type].is_signed));
    }
}

static ptq_binary kind_of(const ptq_call *call)
{
    return *(const ptq_binary *)call->state;
}

static ptq_bounds clamp_of(const ptq_call *call)
{
    const ptq_fusion *fusion = &call->node->fusion;

    return fusion->clamps ? (ptq_bounds){fusion->min, fusion->max} : PTQ_UNBOUNDED;
}

static void combine_loop(const void *job, void *out, const void *const *in, size_t count)
{
    const ptq_call *call = job;
    const ptq_dtype type = call->out->type;
    const ptq_bounds clamp = clamp_of(call);

    ptq_combine_elements(out, in[0], in[1], count, type, kind_of(call));
    for (size_t i = 0; call->node->fusion.clamps && i < count; i++) {
        const double result = ptq_element_real(out, type, i);

        if (result < clamp.min || result > clamp.max)
            ptq_element_set_real(out, type, i, result < clamp.min ? clamp.min : clamp.max);
    }
}

static ptq_status expect_number(const ptq_call *call, size_t slot, ptq_error *err)
{
    return call->in[slot]->type == PTQ_BOOL ? ptq_refuse_type(call, slot, err) : PTQ_OK;
}

static ptq_status infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(expect_number(call, 0, err));
    PTQ_TRY(ptq_expect_one_type(call, 0, err));
    call->state = (void *)ptq_variant(call->node);
    return ptq_broadcast_infer(call, call->in[0]->type, err);
}

static ptq_status pair_infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(infer(call, err));
    if (call->out->type == PTQ_F32 && call->in_count == 2)
        call->elementwise = (ptq_elementwise){2, .kind = kind_of(call), .clamp = clamp_of(call)};
    return PTQ_OK;
}

static ptq_status refuse_zero_divisors(const ptq_tensor *divisors, ptq_error *err)
{
    const size_t count = ptq_dtypes[divisors->type].is_float ? 0 : ptq_tensor_count(divisors);

    for (size_t i = 0; i < count; i++)
        if (ptq_tensor_int(divisors, i) == 0)
            return ptq_fail(err, PTQ_ERR_MODEL, "it divides an integer by zero");
    return PTQ_OK;
}

static ptq_status run(ptq_call *call, ptq_error *err)
{
    if (kind_of(call) == PTQ_BINARY_DIV)
        PTQ_TRY(refuse_zero_divisors(call->in[1], err));
    if (call->in_count == 1)
        ptq_tensor_copy(call->out, call->in[0]);
    for (size_t slot = 1; slot < call->in_count; slot++) {
        const ptq_tensor *pair[] = {slot == 1 ? call->in[0] : call->out, call->in[slot]};

        if (call->out->type == PTQ_F32)
            ptq_broadcast_binary(call, pair[0], pair[1], kind_of(call), clamp_of(call));
        else
            ptq_broadcast_run(call, pair, 2, combine_loop, call);
    }
    return PTQ_OK;
}

static ptq_status prelu_infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(ptq_expect_broadcast(call, 1, &call->in[0]->shape, err));
    return pair_infer(call, err);
}

static ptq_status mean_infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(ptq_expect_type(call, 0, PTQ_F32, err));
    return infer(call, err);
}

static ptq_status mean_run(ptq_call *call, ptq_error *err)
{
    const ptq_tensor count = {.type = PTQ_F32, .data = &(float){call->in_count}};

    PTQ_TRY(run(call, err));
    ptq_broadcast_binary(call, call->out, &count, PTQ_BINARY_DIV, PTQ_UNBOUNDED);
    return PTQ_OK;
}

/* The remainder takes the divisor's sign, or with `fmod` the dividend's. */
static void mod_loop(const void *job, void *out, const void *const *in, size_t count)
{
    const ptq_call *call = job;
    const ptq_dtype type = call->out->type;
    const bool floors = !ptq_attr_int(call->node, "fmod", 0);

    for (size_t i = 0; i < count; i++) {
        if (ptq_dtypes[type].is_float) {
            const double b = ptq_element_real(in[1], type, i);
            double rest = fmod(ptq_element_real(in[0], type, i), b);

            if (floors && rest == 0)
                rest = copysign(0, b);
            else if (floors && (rest < 0) != (b < 0))
                rest += b;
            ptq_element_set_real(out, type, i, rest);
            continue;
        }
        const bool is_signed = ptq_dtypes[type].is_signed;
        const uint64_t a = ptq_element_int(in[0], type, i), b = ptq_element_int(in[1], type, i);
        uint64_t rest = a - combine_integers(a, b, PTQ_BINARY_DIV, is_signed) * b;

        if (floors && is_signed && rest && (int64_t)(rest ^ b) < 0)
            rest += b;
        ptq_element_set_int(out, type, i, (int64_t)rest);
    }
}

static ptq_status mod_run(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(refuse_zero_divisors(call->in[1], err));
    ptq_broadcast_run(call, call->in, 2, mod_loop, call);
    return PTQ_OK;
}

static uint64_t integer_power(uint64_t base, uint64_t exponent)
{
    uint64_t power = 1;

    for (; exponent; exponent /= 2, base *= base)
        if (exponent % 2)
            power *= base;
    return power;
}

static void pow_loop(const void *job, void *out, const void *const *in, size_t count)
{
    const ptq_call *call = job;
    const ptq_dtype type = call->out->type, exponent_type = call->in[1]->type;
    const bool whole = !ptq_dtypes[type].is_float && !ptq_dtypes[exponent_type].is_float;

    for (size_t i = 0; i < count; i++) {
        const double exponent = ptq_element_real(in[1], exponent_type, i);

        if (whole && exponent >= 0)
            ptq_element_set_int(out, type, i,
                                (int64_t)integer_power(ptq_element_int(in[0], type, i),
                                                       ptq_element_int(in[1], exponent_type, i)));
        else
            ptq_element_set_real(out, type, i, pow(ptq_element_real(in[0], type, i), exponent));
    }
}

/* Halves are not widened: the exponent's type must not become the result's. */
static ptq_status pow_infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(expect_number(call, 0, err));
    PTQ_TRY(expect_number(call, 1, err));
    return ptq_broadcast_infer(call, call->in[0]->type, err);
}

static ptq_status pow_run(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *base = call->in[0], *out = call->out;
    const bool simple =
        base->type == PTQ_F32 && base->layout == out->layout && ptq_tensor_count(call->in[1]) == 1;
    const double exponent = simple ? ptq_tensor_real(call->in[1], 0) : 0;

    (void)err;
    if (exponent == 2 || exponent == 3)
        call->kernels->vector.unary(
            out->data, base->data, ptq_tensor_count(out),
            (ptq_function){.kind = exponent == 2 ? PTQ_UNARY_SQUARE : PTQ_UNARY_CUBE});
    else
        ptq_broadcast_run(call, call->in, 2, pow_loop, call);
    return PTQ_OK;
}

/* Add, Sub, Mul and PRelu on codes. */
typedef struct codes_job {
    ptq_pair pair;
    ptq_combiner *combine;
} codes_job;

static void combine_in_float(const ptq_pair *p, void *y, const void *a, const void *b, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const float left = p->a.scale * (float)ptq_steps_at(&p->a, a, i);
        const float right = p->b.scale * (float)ptq_steps_at(&p->b, b, i);
        const float result = p->kind == PTQ_BINARY_SUB ? left - right
                             : left < 0                ? left * right
                                                       : left;

        ptq_store_steps(&p->y, y, i, ptq_whole_steps(rintf(result / p->y.scale)));
    }
}

static ptq_status codes_infer(ptq_call *call, ptq_error *err)
{
    const ptq_binary kind = *(const ptq_binary *)ptq_variant(call->node);
    codes_job *job;

    PTQ_TRY(ptq_infer_code_map(call, err));
    PTQ_TRY(ptq_broadcast_infer(call, call->out->type, err));
    PTQ_NEW_STATE(job, call, err);
    job->combine = call->target->arithmetic->combine[kind];
    job->combine = job->combine ? job->combine : combine_in_float;
    job->pair = (ptq_pair){
        .kernels = &call->kernels->vector,
        .kind = kind,
        .a = ptq_input_encoding(call->node, 0),
        .b = ptq_input_encoding(call->node, 1),
        .y = ptq_output_encoding(call),
    };
    return PTQ_OK;
}

static void codes_loop(const void *job, void *out, const void *const *in, size_t count)
{
    const codes_job *j = job;

    j->combine(&j->pair, out, in[0], in[1], count);
}

static ptq_status codes_run(ptq_call *call, ptq_error *err)
{
    codes_job *job = call->state;

    (void)err;
    job->pair.a_repeats = ptq_broadcast_repeats(call->in[0], call->out);
    ptq_broadcast_run(call, call->in, 2, codes_loop, job);
    return PTQ_OK;
}

static const ptq_op on_codes = {.layout = PTQ_TAKES_ANY_LAYOUT,
                                .accepts = ptq_accepts_codes,
                                .infer = codes_infer,
                                .run = codes_run};

#define BROADCASTS(least, most) \
    .min_inputs = (least), .max_inputs = (most), .layout = PTQ_TAKES_ANY_LAYOUT
#define COMBINES(kind) .variant = &(const ptq_binary){kind}, .widens_halves = true
#define ALL_DATA .data_inputs = PTQ_INPUTS_FROM(0)
#define PAIR(kind) \
    .fuses_clamp = true, .infer = pair_infer, .run = run, ALL_DATA, BROADCASTS(2, 2), COMBINES(kind)
#define MANY(kind) ALL_DATA, BROADCASTS(1, PTQ_ANY_COUNT), COMBINES(kind)

const ptq_op ptq_arithmetic_ops[] = {
    {"Add", .traits.operation = PTQ_ADDITION, PAIR(PTQ_BINARY_ADD), .integer = &on_codes},
    {"Sub", .traits.operation = PTQ_SUBTRACTION, PAIR(PTQ_BINARY_SUB), .integer = &on_codes},
    {"Mul", .traits.operation = PTQ_MULTIPLICATION, PAIR(PTQ_BINARY_MUL), .integer = &on_codes},
    {"Div", .traits = {.operation = PTQ_DIVISION, .steep = PTQ_INPUT(1)}, PAIR(PTQ_BINARY_DIV)},
    {"Min", .traits = {PTQ_OP_HIDES_NAN, .on_mask = fmin}, MANY(PTQ_BINARY_MIN),
     .infer = pair_infer, .run = run},
    {"Max", .traits = {PTQ_OP_HIDES_NAN, .is_homogeneous = true}, MANY(PTQ_BINARY_MAX),
     .infer = pair_infer, .run = run},
    {"Sum", MANY(PTQ_BINARY_ADD), .infer = pair_infer, .run = run},
    {"Mean", MANY(PTQ_BINARY_ADD), .infer = mean_infer, .run = mean_run},
    {"PRelu", .traits.flags = PTQ_OP_COMMUTES_WITH_SCALE, ALL_DATA, BROADCASTS(2, 2),
     COMBINES(PTQ_BINARY_PRELU), .infer = prelu_infer, .run = run, .integer = &on_codes},
    {"Mod", BROADCASTS(2, 2), .widens_halves = true, .infer = infer, .run = mod_run},
    {"Pow", .traits.is_homogeneous = true, BROADCASTS(2, 2), .infer = pow_infer, .run = pow_run},
    {0},
};
