/* A language model's samples: runs of tokens, spread evenly over one long text. */
#ifndef PTQ_DATA_TEXT_WINDOWS_H
#define PTQ_DATA_TEXT_WINDOWS_H

#include "tokenizer/tokenizer.h"

enum { PTQ_WINDOW_LENGTH = 256, PTQ_WINDOW_COUNT = 64 };

typedef struct ptq_windowing {
    size_t length; /* the most tokens in a window */
    size_t count;  /* the most batches */
    size_t batch;  /* windows in each, which follow one another */
    ptq_pool *pool;
} ptq_windowing;

typedef struct ptq_windows {
    ptq_token *tokens; /* row after row; each starts as the tokenizer starts a text */
    size_t rows, length;
} ptq_windows;

/* No two overlap. A text that is shorter than a window gives one of its own length. */
ptq_status ptq_windows_cut(const ptq_tokenizer *tokenizer, ptq_bytes text, ptq_windowing wanted,
                           ptq_arena *arena, ptq_windows *windows, ptq_error *err);

#endif
