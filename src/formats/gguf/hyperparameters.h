/* A decoder's hyperparameters as GGUF's keys, with the meaning that llama.cpp gives them. */
#ifndef PTQ_FORMATS_GGUF_HYPERPARAMETERS_H
#define PTQ_FORMATS_GGUF_HYPERPARAMETERS_H

#include "formats/decoder/decoder.h"
#include "formats/gguf/container.h"

/* The tensors that hold a rope's divisors. */
#define PTQ_GGUF_DIVISORS "rope_freqs"
#define PTQ_GGUF_SHORT_DIVISORS "rope_factors_short"
#define PTQ_GGUF_LONG_DIVISORS "rope_factors_long"

/* Fills in all but the modules. */
ptq_status ptq_gguf_read_hyperparameters(const ptq_gguf *gguf, ptq_decoder *decoder,
                                         ptq_arena *arena, ptq_error *err);
void ptq_gguf_put_hyperparameters(ptq_gguf_keys *keys, const ptq_decoder *decoder);

/* The context length, or the length of a sliding window that llama.cpp does not know of. */
size_t ptq_gguf_context(const ptq_decoder *d);

/* The setting of config.json that llama.cpp would get wrong, or NULL. */
const char *ptq_gguf_unsupported_option(const ptq_decoder *decoder);

#endif
