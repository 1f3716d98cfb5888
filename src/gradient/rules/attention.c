/* The gradients of attention and of rotary positions, on tensors of [batch, token, heads joined].
 */
#include "gradient/rule.h"

#include "graph/decoder_nodes.h"
#include "ops/dense/strided_product.h"

#include <math.h>
#include <string.h>

enum { QUERIES, KEYS, VALUES, ROLES };

enum { POSITIONS = 1, COSINES, SINES };

/* By halves, from one first position, and over all the angles that it is given. */
static bool rotates_plainly(const ptq_gradient_call *c)
{
    const int64_t rotated = ptq_attr_int(c->node, "rotary_embedding_dim", 0);

    return c->result->shape.rank == 3 && !ptq_attr_int(c->node, "interleaved", 0) &&
           ptq_tensor_count(&c->in[POSITIONS]) == 1 &&
           (!rotated || (size_t)rotated == 2 * ptq_last_size(&c->in[COSINES]));
}

/* The transpose of a rotation is the rotation back. */
static ptq_status of_rotary(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t width = ptq_last_size(c->result), pairs = ptq_last_size(&c->in[COSINES]);
    const size_t heads = (size_t)ptq_attr_int(c->node, "num_heads", 0);
    const size_t size = heads ? width / heads : 2 * pairs, count = ptq_tensor_count(c->result);

    (void)err;
    for (size_t first = 0; first < count; first += size) {
        const size_t token = first / width % (size_t)c->result->shape.dims[1];
        const size_t angles = ((size_t)ptq_tensor_int(&c->in[POSITIONS], 0) + token) * pairs;
        const float *cosines = (const float *)c->in[COSINES].data + angles;
        const float *sines = (const float *)c->in[SINES].data + angles;
        const float *from = (const float *)c->result->data + first;
        float *to = c->to[0] + first;

        for (size_t i = 0; i < pairs; i++) {
            to[i] += from[i] * cosines[i] + from[pairs + i] * sines[i];
            to[pairs + i] += from[pairs + i] * cosines[i] - from[i] * sines[i];
        }
        for (size_t i = 2 * pairs; i < size; i++)
            to[i] += from[i];
    }
    return PTQ_OK;
}

/* One head of one batch. Each matrix has a row for each query, and a column for each key. */
typedef struct head {
    const ptq_gradient_call *call;
    size_t tokens, size;
    size_t starts[ROLES], strides[ROLES];
    float sink;              /* one more score, without a value */
    float *weights, *slopes; /* the softmax's result, and the gradient at it */
    float *caps;             /* one row: the slope of each score, where a tanh bounds them */
} head;

/* Turns one query's scores into weights, and the gradient at those into that at the scores. */
static void through_softmax(const head *h, size_t query)
{
    const ptq_node *node = h->call->node;
    const float scale = ptq_attr_float(node, "scale", 1 / sqrtf((float)h->size));
    const float cap = ptq_attr_float(node, "softcap", 0);
    const int64_t before = ptq_attr_int(node, "left_window_size", -1);
    const size_t first = before >= 0 && (size_t)before < query ? query - (size_t)before : 0;
    const size_t end = ptq_attr_int(node, "is_causal", 0) ? query + 1 : h->tokens;
    float *weights = h->weights + query * h->tokens, *slopes = h->slopes + query * h->tokens;
    float mean = 0;

    for (size_t key = first; key < end; key++) {
        const float bounded = cap > 0 ? tanhf(weights[key] * scale / cap) : 0;

        weights[key] = cap > 0 ? cap * bounded : weights[key] * scale;
        h->caps[key] = scale * (1 - bounded * bounded);
    }
    h->call->kernels->vector.softmax(weights + first, weights + first, end - first, h->sink);
    memset(weights, 0, first * sizeof *weights);
    memset(weights + end, 0, (h->tokens - end) * sizeof *weights);
    for (size_t key = first; key < end; key++)
        mean += weights[key] * slopes[key];
    for (size_t key = 0; key < h->tokens; key++)
        slopes[key] = weights[key] * (slopes[key] - mean) * h->caps[key];
}

static ptq_operand part_of(const head *h, size_t role)
{
    return ptq_rows_at((const float *)h->call->in[role].data + h->starts[role], h->strides[role]);
}

/* out = left · rightᵀ */
static ptq_status score(const head *h, ptq_operand left, ptq_operand right, float *out,
                        ptq_error *err)
{
    right.transposed = true;
    return ptq_multiply_strided(
        h->call->kernels,
        (ptq_strided_product){h->tokens, h->tokens, h->size, left, right, .out = out}, err);
}

static ptq_status add_to(const head *h, size_t role, ptq_operand left, ptq_operand right,
                         ptq_error *err)
{
    return ptq_multiply_strided(h->call->kernels,
                                (ptq_strided_product){h->tokens, h->size, h->tokens, left, right,
                                                      h->call->to[role] + h->starts[role],
                                                      h->strides[role], .accumulation = PTQ_ADD_TO},
                                err);
}

static ptq_status through_head(const head *h, ptq_error *err)
{
    const ptq_operand gradient =
        ptq_rows_at((const float *)h->call->result->data + h->starts[QUERIES], h->strides[QUERIES]);

    PTQ_TRY(score(h, part_of(h, QUERIES), part_of(h, KEYS), h->weights, err));
    PTQ_TRY(score(h, gradient, part_of(h, VALUES), h->slopes, err));
    for (size_t query = 0; query < h->tokens; query++)
        through_softmax(h, query);
    PTQ_TRY(add_to(h, VALUES, ptq_columns_at(h->weights, h->tokens), gradient, err));
    PTQ_TRY(add_to(h, QUERIES, ptq_rows_at(h->slopes, h->tokens), part_of(h, KEYS), err));
    return add_to(h, KEYS, ptq_columns_at(h->slopes, h->tokens), part_of(h, QUERIES), err);
}

/* Without a mask, a cache or a window ahead. */
static bool attends_plainly(const ptq_gradient_call *c)
{
    return c->node->inputs.count == ROLES + (size_t)ptq_node_is(c->node, PTQ_SINK_ATTENTION) &&
           c->result->shape.rank == 3 && ptq_attr_int(c->node, "right_window_size", -1) < 0 &&
           ptq_shape_equal(&c->in[KEYS].shape, &c->in[VALUES].shape) &&
           c->in[KEYS].shape.rank == 3 && c->in[KEYS].shape.dims[1] == c->result->shape.dims[1];
}

static ptq_status of_attention(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t heads = (size_t)ptq_attr_int(c->node, "q_num_heads", 0);
    const bool has_sinks = ptq_node_is(c->node, PTQ_SINK_ATTENTION);

    PTQ_TRY(ptq_gradient_want_all(c, ROLES, err));

    head h = {c, (size_t)c->result->shape.dims[1], .size = ptq_last_size(c->result) / heads};
    PTQ_NEW(h.weights, c->scratch, h.tokens * h.tokens, err);
    PTQ_NEW(h.slopes, c->scratch, h.tokens * h.tokens, err);
    PTQ_NEW(h.caps, c->scratch, h.tokens, err);
    for (size_t index = 0; index < (size_t)c->result->shape.dims[0] * heads; index++) {
        for (size_t role = 0; role < ROLES; role++) {
            const size_t width = h.strides[role] = ptq_last_size(&c->in[role]);

            h.starts[role] = index / heads * h.tokens * width +
                             index % heads * (width / h.size) / heads * h.size;
        }
        h.sink = has_sinks ? (float)ptq_tensor_real(&c->in[ROLES], index % heads) : -INFINITY;
        PTQ_TRY(through_head(&h, err));
    }
    return PTQ_OK;
}

#define ATTENDS                                                                  \
    of_attention, .slots = ~PTQ_INPUTS_FROM(ROLES), .reads_own = PTQ_ALL_INPUTS, \
                  .reads_others = true, .covers = attends_plainly

const ptq_gradient_rule ptq_attention_gradients[] = {
    {"Attention", ATTENDS},
    {PTQ_SINK_ATTENTION, ATTENDS},
    {"com.microsoft.RotaryEmbedding", of_rotary, .reads_others = true, .covers = rotates_plainly},
    {0},
};
