/* From rows of tokens to a model's inputs: ids, mask, types and positions. */
#ifndef PTQ_DATA_TEXT_INPUTS_H
#define PTQ_DATA_TEXT_INPUTS_H

#include "data/samples.h"
#include "tokenizer/tokenizer.h"

typedef enum ptq_token_role {
    PTQ_TOKEN_IDS,
    PTQ_TOKEN_MASK,
    PTQ_TOKEN_INVERTED_MASK, /* 1 marks the padding */
    PTQ_TOKEN_TYPES,
    PTQ_TOKEN_POSITIONS,
    PTQ_TOKEN_CACHE,         /* of the keys or values of earlier tokens: see kv_cache.h */
    PTQ_TOKEN_CACHE_IS_USED, /* Optimum's flag that picks the branch for that */
} ptq_token_role;

typedef struct ptq_token_inputs {
    const ptq_values *values;
    ptq_token_role *roles; /* one for each */
    size_t batch;
    size_t length; /* 0 where it is dynamic */
    bool has_mask, has_batch_axis;
} ptq_token_inputs;

ptq_token_role ptq_token_role_by_name(const ptq_value *input);

/* The first that could take token ids, or NULL. */
const ptq_value *ptq_token_ids_input(const ptq_values *inputs);

/* Fails unless text can fill every input of the spec's graph. */
ptq_status ptq_token_inputs_plan(const ptq_samples_spec *spec, ptq_arena *arena,
                                 ptq_token_inputs *inputs, ptq_error *err);

/* From a batch of `rows`, each padded to `length`. The first `cached` tokens of each are in the
 * cache already, and count only for the mask and the positions. A cache among the inputs is empty.
 */
ptq_status ptq_token_inputs_fill(const ptq_token_inputs *inputs, const ptq_tokenizer_facts *facts,
                                 const ptq_tokens *rows, size_t length, size_t cached,
                                 ptq_arena *arena, ptq_tensor *tensors, ptq_error *err);

#endif
