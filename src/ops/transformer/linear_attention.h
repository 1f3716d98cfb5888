/* The operators of linear attention (see graph/decoder_nodes.h), and their steps for one token,
 * which decoding and the backward pass take too. */
#ifndef PTQ_OPS_TRANSFORMER_LINEAR_ATTENTION_H
#define PTQ_OPS_TRANSFORMER_LINEAR_ATTENTION_H

#include "graph/decoder_nodes.h"
#include "ops/op.h"

extern const ptq_op ptq_op_causal_conv, ptq_op_delta_rule;

/* The result for the last of `count` rows, which are no more than the filter's taps. */
void ptq_convolve_token(const ptq_tensor *filter, const float *rows, size_t count, float *result);

typedef struct ptq_delta_rule {
    size_t heads, key_heads, key_size, value_size;
    size_t width; /* of a token's queries, keys and values */
    const float *in[PTQ_DELTA_INPUTS];
} ptq_delta_rule;

ptq_delta_rule ptq_delta_rule_of(const ptq_node *node, const ptq_tensor *const *in);

/* What one head made of one token. */
typedef struct ptq_delta_step {
    size_t query_at, key_at, value_at; /* in the first input */
    float query_factor, key_factor;    /* that give those length 1 */
    float decay, strength;
    float *query, *key; /* of length 1 */
    float *error;       /* v - Sᵀ k */
} ptq_delta_step;

static inline size_t ptq_delta_step_floats(const ptq_delta_rule *rule)
{
    return 2 * rule->key_size + rule->value_size;
}

/* Takes a head's `state`, with a row for each element of a key, past `token`, which counts through
 * the batch. The step's vectors are in `room`. */
ptq_delta_step ptq_delta_advance(const ptq_delta_rule *rule, size_t token, size_t head,
                                 float *state, float *room, float *result);

#endif
