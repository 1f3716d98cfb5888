/* The gradients of linear attention. */
#include "gradient/rule.h"

#include "ops/transformer/linear_attention.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

static ptq_status of_convolution(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t channels = ptq_last_size(c->result), taps = ptq_last_size(&c->in[1]);
    const size_t length = (size_t)c->result->shape.dims[1];
    const float *filter = c->in[1].data, *gradient = c->result->data;

    (void)err;
    for (size_t token = 0; token < ptq_tensor_count(c->result) / channels; token++)
        for (size_t back = 0; back < PTQ_MIN(taps, token % length + 1); back++)
            for (size_t i = 0; i < channels; i++)
                c->to[0][(token - back) * channels + i] +=
                    filter[i * taps + taps - 1 - back] * gradient[token * channels + i];
    return PTQ_OK;
}

/* One head of one sequence. */
typedef struct head {
    const ptq_gradient_call *call;
    ptq_delta_rule rule;
    size_t number, first_token, size;
    float *states; /* before each token, and after the last */
    ptq_delta_step *steps;
    float *rooms;                        /* of those steps */
    float *at_state, *at_key, *at_value; /* gradients; a query's takes the place of a key's */
} head;

static void go_forward(const head *h, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        float *state =
            memcpy(h->states + (i + 1) * h->size, h->states + i * h->size, h->size * sizeof *state);

        h->steps[i] =
            ptq_delta_advance(&h->rule, h->first_token + i, h->number, state,
                              h->rooms + i * ptq_delta_step_floats(&h->rule), h->at_value);
    }
}

/* result = factor * matrix · vector + kept * result, for a matrix of a state's shape. */
static void multiply(const head *h, enum CBLAS_TRANSPOSE turn, float factor, const float *matrix,
                     const float *vector, float kept, float *result)
{
    const int columns = (int)h->rule.value_size;

    cblas_sgemv(CblasRowMajor, turn, (int)h->rule.key_size, columns, factor, matrix, columns,
                vector, 1, kept, result, 1);
}

static void add_outer(const head *h, float factor, const float *left, const float *right)
{
    const int columns = (int)h->rule.value_size;

    cblas_sger(CblasRowMajor, (int)h->rule.key_size, columns, factor, left, 1, right, 1,
               h->at_state, columns);
}

/* From `at_key` to the vector that `factor` made `unit` of. */
static void through_length(const head *h, const float *unit, float factor, size_t place)
{
    const float along = cblas_sdot((int)h->rule.key_size, unit, 1, h->at_key, 1);

    for (size_t i = 0; i < h->rule.key_size; i++)
        h->call->to[PTQ_DELTA_QKV][place + i] += (h->at_key[i] - unit[i] * along) * factor;
}

static void go_back(const head *h, size_t i)
{
    const ptq_delta_rule *rule = &h->rule;
    const ptq_delta_step *s = &h->steps[i];
    const size_t own = (h->first_token + i) * rule->heads + h->number;
    const float *before = h->states + i * h->size, scale = 1 / sqrtf((float)rule->key_size);
    const float *at_result = (const float *)h->call->result->data + own * rule->value_size;
    const float step = rule->in[PTQ_DELTA_STEPS][own] + rule->in[PTQ_DELTA_STEP_BIAS][h->number];
    float *const *to = h->call->to;

    multiply(h, CblasNoTrans, scale, before + h->size, at_result, 0, h->at_key);
    through_length(h, s->query, s->query_factor, s->query_at);
    add_outer(h, scale, s->query, at_result);

    multiply(h, CblasTrans, s->strength, h->at_state, s->key, 0, h->at_value);
    cblas_saxpy((int)rule->value_size, 1, h->at_value, 1, to[PTQ_DELTA_QKV] + s->value_at, 1);
    to[PTQ_DELTA_STRENGTHS][own] +=
        (1 - s->strength) * cblas_sdot((int)rule->value_size, h->at_value, 1, s->error, 1);
    multiply(h, CblasNoTrans, s->strength, h->at_state, s->error, 0, h->at_key);
    multiply(h, CblasNoTrans, -s->decay, before, h->at_value, 1, h->at_key);
    through_length(h, s->key, s->key_factor, s->key_at);
    add_outer(h, -1, s->key, h->at_value);

    cblas_sscal((int)h->size, s->decay, h->at_state, 1);
    to[PTQ_DELTA_STEPS][own] += cblas_sdot((int)h->size, h->at_state, 1, before, 1) *
                                rule->in[PTQ_DELTA_RATES][h->number] / (1 + expf(-step));
}

static ptq_status of_delta_rule(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_tensor *const in[PTQ_DELTA_INPUTS] = {c->in, c->in + 1, c->in + 2, c->in + 3,
                                                    c->in + 4};
    const size_t length = (size_t)c->result->shape.dims[1];
    head h = {c, .rule = ptq_delta_rule_of(c->node, in)};

    PTQ_TRY(ptq_gradient_want_all(c, PTQ_DELTA_STEP_BIAS, err));
    h.size = h.rule.key_size * h.rule.value_size;
    PTQ_NEW(h.states, c->scratch, (length + 1) * h.size, err);
    PTQ_NEW(h.steps, c->scratch, length, err);
    PTQ_NEW(h.rooms, c->scratch, length * ptq_delta_step_floats(&h.rule), err);
    PTQ_NEW(h.at_state, c->scratch, h.size, err);
    PTQ_NEW(h.at_key, c->scratch, h.rule.key_size, err);
    PTQ_NEW(h.at_value, c->scratch, h.rule.value_size, err);
    for (size_t index = 0; index < (size_t)c->result->shape.dims[0] * h.rule.heads; index++) {
        h.number = index % h.rule.heads;
        h.first_token = index / h.rule.heads * length;
        go_forward(&h, length);
        memset(h.at_state, 0, h.size * sizeof *h.at_state);
        for (size_t i = length; i-- > 0;)
            go_back(&h, i);
    }
    return PTQ_OK;
}

const ptq_gradient_rule ptq_linear_attention_gradients[] = {
    {PTQ_CAUSAL_CONV, of_convolution, .reads_others = true},
    {PTQ_DELTA_RULE, of_delta_rule, .slots = ~PTQ_INPUTS_FROM(PTQ_DELTA_STEP_BIAS),
     .reads_own = PTQ_ALL_INPUTS, .reads_others = true},
    {0},
};
