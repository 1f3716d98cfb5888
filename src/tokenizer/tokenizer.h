/* Text to token ids, as Hugging Face's `tokenizers` package does it from a tokenizer.json.
 *
 * This is all that other folders use. Threads may share a tokenizer. */
#ifndef PTQ_TOKENIZER_TOKENIZER_H
#define PTQ_TOKENIZER_TOKENIZER_H

#include "base/arena.h"
#include "base/digest.h"
#include "base/pool.h"

struct json_t;
typedef struct ptq_tokenizer ptq_tokenizer;

typedef struct ptq_token {
    uint32_t id;
    uint32_t type;   /* which text of a pair it belongs to, as the model counts them */
    uint32_t offset; /* of the byte of the text that it starts at; 0 for a special token */
} ptq_token;

typedef PTQ_LIST(ptq_token) ptq_tokens;

typedef struct ptq_tokenizer_facts {
    size_t vocabulary;           /* without the added tokens */
    ptq_tokens opening, closing; /* the special tokens before and after a single text */
    ptq_token padding;
    bool pads_left;
} ptq_tokenizer_facts;

/* `path` is a tokenizer.json, or a folder with one. A part that we cannot follow is refused. */
ptq_status ptq_tokenizer_read(const char *path, ptq_tokenizer **tokenizer, ptq_error *err);
ptq_status ptq_tokenizer_from_json(const struct json_t *root, ptq_tokenizer **tokenizer,
                                   ptq_error *err);
void ptq_tokenizer_free(ptq_tokenizer *tokenizer);

const ptq_tokenizer_facts *ptq_tokenizer_facts_of(const ptq_tokenizer *tokenizer);

/* The tokens of UTF-8 text, with no special ones around them. `pool` only tells of a cancellation,
 * and may be NULL. */
ptq_status ptq_tokenize(const ptq_tokenizer *tokenizer, ptq_bytes text, ptq_pool *pool,
                        ptq_arena *arena, ptq_tokens *tokens, ptq_error *err);

/* Puts the special tokens around `count` texts, which is 1 or 2. Where that would give more than
 * `most` tokens, the longer text loses its end first. */
ptq_status ptq_add_special_tokens(const ptq_tokenizer *tokenizer, const ptq_tokens *texts,
                                  size_t count, size_t most, ptq_arena *arena, ptq_tokens *tokens,
                                  ptq_error *err);

/* Adds the releases of the libraries whose Unicode tables the tokens depend on. */
void ptq_tokenizer_digest_libraries(ptq_digest *digest);

#endif
