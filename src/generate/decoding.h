/* Runs a language model's float graph on one token of each sequence at a time, with a KV cache. */
#ifndef PTQ_GENERATE_DECODING_H
#define PTQ_GENERATE_DECODING_H

#include "exec/program.h"

typedef struct ptq_decoding ptq_decoding;

typedef struct ptq_decoding_spec {
    const ptq_graph *graph; /* from ptq_decoder_build */
    const ptq_target *target;
    const ptq_engine *engine;
    size_t batch, length;  /* how many sequences, and the most tokens in each */
    bool releases_weights; /* their pages leave memory after each product, which is slower */
} ptq_decoding_spec;

/* All its memory is in the arena. */
ptq_status ptq_decoding_create(const ptq_decoding_spec *spec, ptq_arena *arena,
                               ptq_decoding **decoding, ptq_error *err);

/* Takes each sequence's token at `position`, which is 0 for new sequences and otherwise one more
 * than in the last step. Gives a row of logits for each, which the caller may overwrite. */
ptq_status ptq_decoding_step(ptq_decoding *decoding, const int64_t *tokens, size_t position,
                             float **logits, ptq_error *err);

#endif
