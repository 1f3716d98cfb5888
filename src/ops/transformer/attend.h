/* The attention that every such operator runs. An operator's `infer` only describes its inputs. */
#ifndef PTQ_OPS_TRANSFORMER_ATTEND_H
#define PTQ_OPS_TRANSFORMER_ATTEND_H

#include "ops/transformer/heads.h"

enum { PTQ_QUERIES, PTQ_KEYS, PTQ_VALUES, PTQ_ROLES };

/* Where one batch's keys lie. */
typedef struct ptq_key_span {
    size_t past;    /* how many come from the past; the new ones follow them */
    int64_t offset; /* the first query's position among them */
    size_t valid;   /* the rest are padding */
} ptq_key_span;

/* In the order of ONNX's `qk_matmul_output_mode`. */
typedef enum ptq_score_stage {
    PTQ_SCORES_SCALED,
    PTQ_SCORES_CAPPED,
    PTQ_SCORES_MASKED,
    PTQ_SCORES_NORMALIZED,
} ptq_score_stage;

/* Whatever an operator lacks stays as ptq_attention_create left it. */
typedef struct ptq_attention {
    ptq_heads given[PTQ_ROLES], past[PTQ_ROLES];
    /* Added to what is given: the queries' part, then the keys', then the values'. */
    const ptq_tensor *projection_bias;
    ptq_rotary rotary;
    /* How many keys the cache holds, where that is more than the past and the new ones. */
    size_t capacity;
    /* Changes the span, which starts as all of the past and all of the new keys. */
    ptq_status (*find_span)(const ptq_call *call, size_t batch, ptq_key_span *span, ptq_error *err);

    float scale; /* 0 for the inverse root of the head size */
    float softcap;
    /* Floats to add, or bools that keep, broadcast over [batch, head, query, key]. It may end
     * before the last keys, which hides them. */
    const ptq_tensor *mask;
    /* int32: each batch's end, and perhaps then each one's start; or nonzero for each key to keep,
     * by batch or by query. `padding_score` is added to the others. */
    const ptq_tensor *padding;
    float padding_score;
    /* How far a query sees before and after its own position; negative for no limit. */
    int64_t before, after;
    float hidden_score; /* of the keys that it does not see */
    /* Each head's softmax has one more score, from `sinks` or else 0, that belongs to no key. */
    bool has_sink;
    const ptq_tensor *sinks;

    bool joins_heads; /* in output 0 */
    /* The outputs for the cache of keys and of values. One output may stack both. */
    size_t cache_slots[PTQ_ROLES];
    size_t scores_slot; /* 0 for none */
    ptq_score_stage scores_stage;

    void *own; /* whatever else the operator keeps */

    /* The rest is ptq_attention_plan's. */
    ptq_heads ready[PTQ_ROLES], out;
    ptq_tensor staged[PTQ_ROLES]; /* what is ready in the scratch, and not in an output */
    size_t staged_at[PTQ_ROLES], scores_at;
} ptq_attention;

/* Becomes the call's state. Reads the attributes `scale` and `softcap`. */
ptq_status ptq_attention_create(ptq_call *call, ptq_attention **attention, ptq_error *err);

/* Takes the past keys from input `slot` and the values from the next, where they are given. */
ptq_status ptq_attention_read_past(const ptq_call *call, size_t slot, ptq_error *err);

/* Checks that the parts fit each other, sets the outputs, and adds to the scratch. */
ptq_status ptq_attention_plan(ptq_call *call, ptq_error *err);

ptq_status ptq_attention_run(ptq_call *call, ptq_error *err);

#endif
