/* Only the decoder's builder makes these nodes. */
#include "ops/transformer/linear_attention.h"

#include "ops/arguments.h"
#include "ops/dense/product.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

static size_t width_of(const ptq_tensor *tensor)
{
    return (size_t)tensor->shape.dims[tensor->shape.rank - 1];
}

void ptq_convolve_token(const ptq_tensor *filter, const float *rows, size_t count, float *result)
{
    const size_t channels = (size_t)filter->shape.dims[0], taps = width_of(filter);
    const float *weights = (const float *)filter->data + taps - count;

    memset(result, 0, channels * sizeof *result);
    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < channels; i++)
            result[i] += weights[i * taps + row] * rows[row * channels + i];
}

static ptq_status conv_infer(ptq_call *call, ptq_error *err)
{
    for (size_t slot = 0; slot < call->in_count; slot++) {
        PTQ_TRY(ptq_expect_type(call, slot, PTQ_F32, err));
        PTQ_TRY(ptq_expect_rank(call, slot, 3, 3, err));
    }
    if (call->in[1]->shape.dims[0] != call->in[0]->shape.dims[2] || call->in[1]->shape.dims[1] != 1)
        return ptq_fail(err, PTQ_ERR_MODEL, "it needs a filter for each channel");
    ptq_shape_like_input(call, PTQ_F32);
    return PTQ_OK;
}

static ptq_status conv_run(ptq_call *call, ptq_error *err)
{
    const size_t channels = width_of(call->out), length = (size_t)call->out->shape.dims[1];

    (void)err;
    for (size_t token = 0; token < ptq_tensor_count(call->out) / channels; token++) {
        const size_t count = PTQ_MIN(token % length + 1, width_of(call->in[1]));

        ptq_convolve_token(call->in[1],
                           (const float *)call->in[0]->data + (token + 1 - count) * channels, count,
                           (float *)call->out->data + token * channels);
    }
    return PTQ_OK;
}

ptq_delta_rule ptq_delta_rule_of(const ptq_node *node, const ptq_tensor *const *in)
{
    ptq_delta_rule rule = {
        width_of(in[PTQ_DELTA_STEPS]), (size_t)ptq_attr_int(node, "key_heads", 0),
        (size_t)ptq_attr_int(node, "key_size", 0), .width = width_of(in[PTQ_DELTA_QKV])};

    rule.value_size = (rule.width - 2 * rule.key_heads * rule.key_size) / PTQ_MAX(rule.heads, 1);
    for (size_t slot = 0; slot < PTQ_DELTA_INPUTS; slot++)
        rule.in[slot] = in[slot]->data;
    return rule;
}

/* Returns the factor. */
static float normalize(const float *from, size_t count, float *to)
{
    const float factor = 1 / sqrtf(cblas_sdot((int)count, from, 1, from, 1) + 1e-6F);

    for (size_t i = 0; i < count; i++)
        to[i] = from[i] * factor;
    return factor;
}

/* A decay that is all but 0 is 0, since it would leave subnormal numbers, which are slow. */
static float decay_of(float step, float rate)
{
    const float exponent = rate * (fmaxf(step, 0) + log1pf(expf(-fabsf(step))));

    return exponent < -30 ? 0 : expf(exponent);
}

ptq_delta_step ptq_delta_advance(const ptq_delta_rule *rule, size_t token, size_t head,
                                 float *state, float *room, float *result)
{
    const int rows = (int)rule->key_size, columns = (int)rule->value_size;
    const size_t keys = rule->key_heads * rule->key_size, own = token * rule->heads + head;
    const size_t first =
        token * rule->width + head / (rule->heads / rule->key_heads) * rule->key_size;
    const float *qkv = rule->in[PTQ_DELTA_QKV];
    ptq_delta_step s = {first,
                        first + keys,
                        token * rule->width + 2 * keys + head * rule->value_size,
                        .query = room,
                        .key = room + rule->key_size,
                        .error = room + 2 * rule->key_size};

    s.query_factor = normalize(qkv + s.query_at, rule->key_size, s.query);
    s.key_factor = normalize(qkv + s.key_at, rule->key_size, s.key);
    s.decay = decay_of(rule->in[PTQ_DELTA_STEPS][own] + rule->in[PTQ_DELTA_STEP_BIAS][head],
                       rule->in[PTQ_DELTA_RATES][head]);
    s.strength = 1 / (1 + expf(-rule->in[PTQ_DELTA_STRENGTHS][own]));
    memcpy(s.error, qkv + s.value_at, rule->value_size * sizeof *s.error);
    memset(result, 0, rule->value_size * sizeof *result);
    cblas_sscal(rows * columns, s.decay, state, 1);
    cblas_sgemv(CblasRowMajor, CblasTrans, rows, columns, -1, state, columns, s.key, 1, 1, s.error,
                1);
    cblas_sger(CblasRowMajor, rows, columns, s.strength, s.key, 1, s.error, 1, state, columns);
    cblas_sgemv(CblasRowMajor, CblasTrans, rows, columns, 1 / sqrtf((float)rows), state, columns,
                s.query, 1, 1, result, 1);
    return s;
}

static ptq_status delta_infer(ptq_call *call, ptq_error *err)
{
    const ptq_shape *shape = &call->in[PTQ_DELTA_QKV]->shape;

    for (size_t slot = 0; slot < PTQ_DELTA_INPUTS; slot++)
        PTQ_TRY(ptq_expect_type(call, slot, PTQ_F32, err));
    PTQ_TRY(ptq_expect_rank(call, PTQ_DELTA_QKV, 3, 3, err));
    PTQ_TRY(ptq_expect_rank(call, PTQ_DELTA_STEPS, 3, 3, err));

    const ptq_delta_rule rule = ptq_delta_rule_of(call->node, call->in);
    const size_t values = rule.heads * rule.value_size;
    if (!rule.key_heads || !rule.key_size || !values || rule.heads % rule.key_heads ||
        PTQ_MAX(rule.key_size, rule.value_size) > INT16_MAX ||
        2 * rule.key_heads * rule.key_size + values != rule.width)
        return ptq_fail(err, PTQ_ERR_MODEL, "its heads do not fit its input");
    for (size_t slot = PTQ_DELTA_STRENGTHS; slot < PTQ_DELTA_INPUTS; slot++)
        PTQ_TRY(ptq_expect_count(
            call, slot, rule.heads * (slot < PTQ_DELTA_STEP_BIAS ? ptq_shape_span(shape, 0, 2) : 1),
            err));
    *call->out = (ptq_tensor){.type = PTQ_F32,
                              .shape = {3, {shape->dims[0], shape->dims[1], (int64_t)values}}};
    call->scratch_bytes =
        (rule.key_size * rule.value_size + ptq_delta_step_floats(&rule)) * sizeof(float);
    return PTQ_OK;
}

/* A head at a time, so that its state stays in the cache. */
static ptq_status delta_run(ptq_call *call, ptq_error *err)
{
    const ptq_delta_rule rule = ptq_delta_rule_of(call->node, call->in);
    const size_t length = (size_t)call->out->shape.dims[1], size = rule.key_size * rule.value_size;
    float *state = call->scratch, *results = call->out->data;

    (void)err;
    for (size_t head = 0; head < rule.heads; head++)
        for (size_t token = 0; token < ptq_shape_span(&call->out->shape, 0, 2); token++) {
            if (token % length == 0)
                memset(state, 0, size * sizeof *state);
            ptq_delta_advance(&rule, token, head, state, state + size,
                              results + (token * rule.heads + head) * rule.value_size);
        }
    return PTQ_OK;
}

const ptq_op ptq_op_causal_conv = {PTQ_CAUSAL_CONV, .min_inputs = 2, .max_inputs = 2,
                                   .infer = conv_infer, .run = conv_run};
const ptq_op ptq_op_delta_rule = {
    PTQ_DELTA_RULE,           .min_inputs = PTQ_DELTA_INPUTS, .max_inputs = PTQ_DELTA_INPUTS,
    .pack = ptq_prepare_blas, .infer = delta_infer,           .run = delta_run};
