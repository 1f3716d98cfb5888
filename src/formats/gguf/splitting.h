/* How tokenizer.json prepares text before it merges. llama.cpp has each way built in, by name. */
#ifndef PTQ_FORMATS_GGUF_SPLITTING_H
#define PTQ_FORMATS_GGUF_SPLITTING_H

#include "formats/safetensors/json.h"

/* llama.cpp's name for BPE on pieces that goes by a list of merges. */
#define PTQ_GGUF_MERGED_PIECES "gemma4"

typedef enum ptq_token_scheme { PTQ_BY_MERGES, PTQ_BY_WORD_PIECE, PTQ_BY_UNIGRAM } ptq_token_scheme;

typedef struct ptq_splitting {
    ptq_token_scheme scheme;
    const char *name;     /* of a way to split bytes; NULL for the others */
    const char *charsmap; /* Unigram's replacements in Base64, or NULL */
    bool joins_spaces;    /* a run of them counts as one */
    bool adds_space;      /* before the text */
    bool adds_start;      /* a token before the text */
} ptq_splitting;

ptq_status ptq_splitting_identify(const json_t *tokenizer, ptq_splitting *splitting,
                                  ptq_error *err);

/* The expression of a way that splits by one, or NULL. */
const char *ptq_splitting_pattern(const char *name);

#endif
