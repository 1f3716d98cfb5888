/* Text to token ids, as jobs do it for their text files. */
#ifndef PTQ_TOKENIZER_H
#define PTQ_TOKENIZER_H

#include <ptq/context.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

PTQ_BEGIN_PUBLIC

/* Threads may share one, each with its own context. */
typedef struct ptq_tokenizer ptq_tokenizer;

/* The library makes it, and later versions may add fields at its end. */
typedef struct ptq_token_ids {
    const int64_t *ids; /* row after row */
    size_t rows, length;
} ptq_token_ids;

/* `path` is a tokenizer.json, or a folder with one. The caller closes the result. */
ptq_status ptq_tokenizer_open(ptq_context *context, const char *path, ptq_tokenizer **tokenizer);

/* One row for `size` bytes of UTF-8, neither cut nor padded. The caller frees the result. */
ptq_status ptq_tokenizer_encode(ptq_context *context, const ptq_tokenizer *tokenizer,
                                const char *text, size_t size, bool special_tokens,
                                ptq_token_ids **ids);

/* Up to `count` rows of `length` tokens, spread evenly over the text and without overlap. Each
 * starts as the tokenizer starts a text. A shorter text gives one row of its own length. */
ptq_status ptq_tokenizer_windows(ptq_context *context, const ptq_tokenizer *tokenizer,
                                 const char *text, size_t size, size_t length, size_t count,
                                 ptq_token_ids **ids);

/* NULL is fine. */
void ptq_token_ids_free(ptq_token_ids *ids);

/* NULL is fine. */
void ptq_tokenizer_close(ptq_tokenizer *tokenizer);

PTQ_END_PUBLIC

#endif
