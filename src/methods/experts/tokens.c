#include "methods/experts/tokens.h"

#include "config/tuning.h"
#include "methods/rounding.h"

#include <math.h>
#include <stdlib.h>

typedef struct candidate {
    size_t index;
    float share;
    float lead; /* of its score over the lowest that the router took */
} candidate;

static int by_falling_lead(const void *first, const void *second)
{
    const candidate *a = first, *b = second;

    if (a->lead != b->lead)
        return a->lead > b->lead ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static candidate candidate_for(const ptq_routing *routing, size_t expert, size_t index)
{
    const float *scores = routing->scores + index * routing->experts;
    const float *shares = routing->shares + index * routing->experts;
    float lowest = INFINITY;

    for (size_t i = 0; i < routing->experts; i++)
        lowest = shares[i] > 0 ? fminf(lowest, scores[i]) : lowest;
    return (candidate){index, shares[expert] > 0 ? shares[expert] : 0,
                       fmaxf(scores[expert] - lowest, -INFINITY)};
}

/* Of the shares that any expert has. */
static double mean_square_share(const ptq_routing *routing)
{
    double squares = 0, count = 0;

    for (size_t i = 0; i < routing->fitted * routing->experts; i++)
        if (routing->shares[i] > 0) {
            squares += (double)routing->shares[i] * routing->shares[i];
            count++;
        }
    return count > 0 ? squares / count : 1;
}

/* An error in a token's result counts by the expert's share of it. All the chosen tokens also count
 * a little, as a prior that outweighs a few given tokens and fades beside many. */
ptq_status ptq_expert_tokens_choose(const ptq_routing *routing, size_t expert, size_t columns,
                                    ptq_arena *arena, ptq_expert_tokens *tokens, ptq_error *err)
{
    const size_t all = routing->fitted + routing->held;
    candidate *candidates;
    size_t given = 0;

    PTQ_NEW(candidates, arena, all, err);
    for (size_t i = 0; i < all; i++) {
        candidates[i] = candidate_for(routing, expert, i);
        given += i < routing->fitted && candidates[i].share > 0;
    }
    qsort(candidates, routing->fitted, sizeof *candidates, by_falling_lead);
    qsort(candidates + routing->fitted, routing->held, sizeof *candidates, by_falling_lead);
    tokens->fitted =
        PTQ_MIN(PTQ_MAX(given, PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * columns), routing->fitted);
    tokens->held =
        (routing->held * tokens->fitted + routing->fitted - 1) / PTQ_MAX(routing->fitted, 1);
    PTQ_NEW(tokens->indices, arena, tokens->fitted + tokens->held, err);
    PTQ_NEW(tokens->weights, arena, tokens->fitted + tokens->held, err);

    const double prior = ptq_expert_prior_share * (double)columns / (double)tokens->fitted *
                         mean_square_share(routing);
    for (size_t i = 0; i < tokens->fitted + tokens->held; i++) {
        const candidate *c =
            &candidates[i < tokens->fitted ? i : routing->fitted + i - tokens->fitted];

        tokens->indices[i] = c->index;
        tokens->weights[i] = (float)sqrt((double)c->share * c->share + prior);
    }
    return PTQ_OK;
}

ptq_status ptq_expert_tokens_thin(ptq_expert_tokens *tokens, size_t most, ptq_arena *arena,
                                  ptq_error *err)
{
    const ptq_expert_tokens all = *tokens;

    if (all.fitted + all.held <= most)
        return PTQ_OK;
    tokens->fitted = all.fitted * most / (all.fitted + all.held);
    tokens->held = most - tokens->fitted;
    PTQ_NEW(tokens->indices, arena, most, err);
    PTQ_NEW(tokens->weights, arena, most, err);
    for (size_t i = 0; i < most; i++) {
        const size_t from = i < tokens->fitted ? i : all.fitted + i - tokens->fitted;

        tokens->indices[i] = all.indices[from];
        tokens->weights[i] = all.weights[from];
    }
    return PTQ_OK;
}
