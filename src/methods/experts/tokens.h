/* Which tokens an expert is fitted to, and how much each counts. */
#ifndef PTQ_METHODS_EXPERTS_TOKENS_H
#define PTQ_METHODS_EXPERTS_TOKENS_H

#include "base/arena.h"

/* With a row of the router's scores and of the shares for each token. */
typedef struct ptq_routing {
    size_t experts;
    size_t fitted, held; /* tokens; the held-out ones come last */
    float *scores, *shares;
} ptq_routing;

typedef struct ptq_expert_tokens {
    size_t fitted, held;
    size_t *indices;
    float *weights; /* of their rows */
} ptq_expert_tokens;

/* Those that it is given, and then those that it missed most narrowly, until a layer of `columns`
 * inputs has enough. */
ptq_status ptq_expert_tokens_choose(const ptq_routing *routing, size_t expert, size_t columns,
                                    ptq_arena *arena, ptq_expert_tokens *tokens, ptq_error *err);

/* Keeps the `most` that the router ranks highest, fitted and held in the same shares. */
ptq_status ptq_expert_tokens_thin(ptq_expert_tokens *tokens, size_t most, ptq_arena *arena,
                                  ptq_error *err);

#endif
