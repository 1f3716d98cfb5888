/* Add and Mul on codes. Each `run` is the one place that chooses a rounding: ONNX Runtime's. */
#include "ops/math/broadcast.h"
#include "ops/math/common.h"
#include "ops/math/families.h"

static ptq_status infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(ptq_expect_type(call, 0, PTQ_U8, err));
    PTQ_TRY(ptq_expect_type(call, 1, PTQ_U8, err));
    return ptq_broadcast_infer(call, PTQ_U8, err);
}

typedef struct add_job {
    const ptq_vector_kernels *kernels;
    ptq_code_sum sum;
} add_job;

static void add_loop(const void *job, void *out, const void *const *in, size_t count)
{
    const add_job *j = job;

    j->kernels->add_codes(out, in[0], in[1], count, &j->sum);
}

static ptq_status add_run(ptq_call *call, ptq_error *err)
{
    /* The order of the operands shows in the last bit, and the runtime puts a repeated one last. */
    const size_t first = ptq_broadcast_repeats(call->in[0], call->out), second = 1 - first;
    const ptq_coding a = ptq_input_coding(call->node, first);
    const ptq_coding b = ptq_input_coding(call->node, second);
    const ptq_coding y = ptq_output_coding(call);
    const float a_factor = a.scale / y.scale, b_factor = b.scale / y.scale;
    const float offset = (float)y.zero - fmaf(a_factor, (float)a.zero, b_factor * (float)b.zero);
    const add_job job = {&call->kernels->vector, {a_factor, b_factor, offset, {y.min, y.max}}};

    (void)err;
    ptq_broadcast_run(call, (const ptq_tensor *[]){call->in[first], call->in[second]}, 2, add_loop,
                      &job);
    return PTQ_OK;
}

typedef struct mul_job {
    const ptq_vector_kernels *kernels;
    ptq_code_product product;
} mul_job;

static void mul_loop(const void *job, void *out, const void *const *in, size_t count)
{
    const mul_job *j = job;

    j->kernels->multiply_codes(out, in[0], in[1], count, &j->product);
}

static ptq_status mul_run(ptq_call *call, ptq_error *err)
{
    const ptq_coding a = ptq_input_coding(call->node, 0), b = ptq_input_coding(call->node, 1);
    const ptq_coding y = ptq_output_coding(call);
    const mul_job job = {&call->kernels->vector,
                         {a.zero, b.zero, a.scale * b.scale / y.scale, y.zero, {y.min, y.max}}};

    (void)err;
    ptq_broadcast_run(call, call->in, 2, mul_loop, &job);
    return PTQ_OK;
}

const ptq_op ptq_integer_add = {
    .layout = PTQ_TAKES_ANY_LAYOUT, .accepts = ptq_accepts_codes, .infer = infer, .run = add_run};

const ptq_op ptq_integer_mul = {
    .layout = PTQ_TAKES_ANY_LAYOUT, .accepts = ptq_accepts_codes, .infer = infer, .run = mul_run};
