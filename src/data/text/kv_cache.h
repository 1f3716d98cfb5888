/* The inputs in which a decoder takes the keys and values of earlier tokens. */
#ifndef PTQ_DATA_TEXT_KV_CACHE_H
#define PTQ_DATA_TEXT_KV_CACHE_H

#include "data/samples.h"

/* Each such input with the output that holds its next value, where the spec's data is text and the
 * model has to take that in steps: it takes one token at a time, or has a branch for a cache.
 * Otherwise none, since a whole window beside an empty cache gives every layer the same inputs. */
ptq_status ptq_kv_cache_pairs(const ptq_samples_spec *spec, const ptq_name_pairs *given,
                              ptq_arena *arena, ptq_name_pairs *pairs, ptq_error *err);

/* The axis of its tokens, which is its last dynamic one; 0 where it has none. */
int ptq_kv_cache_axis(const ptq_value *input);

ptq_status ptq_kv_cache_empty(const ptq_value *input, size_t batch, ptq_arena *arena,
                              ptq_tensor *cache, ptq_error *err);

/* Leaves its first `length` tokens, in place. */
void ptq_kv_cache_shorten(const ptq_value *input, int64_t length, ptq_tensor *cache);

#endif
