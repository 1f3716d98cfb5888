/* The tokenizer inside a GGUF file. */
#ifndef PTQ_FORMATS_GGUF_VOCABULARY_H
#define PTQ_FORMATS_GGUF_VOCABULARY_H

#include "tokenizer/tokenizer.h"

bool ptq_is_gguf_file(const char *path);

typedef struct ptq_gguf_vocabulary {
    ptq_tokens stops; /* each ends a text or a turn */
    ptq_bytes chat_template;
    ptq_tokenizer *tokenizer; /* for the caller to free */
} ptq_gguf_vocabulary;

/* Fills a zeroed one. Where only the tokenizer is refused, it has the rest. */
ptq_status ptq_gguf_vocabulary_read(const char *path, ptq_arena *arena,
                                    ptq_gguf_vocabulary *vocabulary, ptq_error *err);

/* As ptq_tokenizer_read, but `path` may also be a GGUF file. */
ptq_status ptq_tokenizer_read_any(const char *path, ptq_tokenizer **tokenizer, ptq_error *err);

#endif
