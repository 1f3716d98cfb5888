/* How tokenizer.json prepares text before it merges. llama.cpp has each way built in, by name. */
#ifndef PTQ_FORMATS_GGUF_SPLITTING_H
#define PTQ_FORMATS_GGUF_SPLITTING_H

#include "formats/safetensors/json.h"

typedef struct ptq_splitting {
    const char *name; /* of a way to split bytes; NULL for SentencePiece, which splits nothing */
    bool adds_space;  /* before the text */
    bool adds_start;  /* a token before the text */
} ptq_splitting;

ptq_status ptq_splitting_identify(const json_t *tokenizer, ptq_splitting *splitting,
                                  ptq_error *err);

/* The expression of a way that splits by one, or NULL. */
const char *ptq_splitting_pattern(const char *name);

#endif
