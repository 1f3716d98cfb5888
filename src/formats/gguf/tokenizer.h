/* A checkpoint's tokenizer and chat template, as GGUF's keys. */
#ifndef PTQ_FORMATS_GGUF_TOKENIZER_H
#define PTQ_FORMATS_GGUF_TOKENIZER_H

#include "formats/decoder/decoder.h"
#include "formats/gguf/container.h"

/* The items of tokenizer.ggml.token_type. */
enum {
    PTQ_TOKEN_NORMAL = 1,
    PTQ_TOKEN_UNKNOWN,
    PTQ_TOKEN_CONTROL,
    PTQ_TOKEN_USER_DEFINED,
    PTQ_TOKEN_UNUSED,
    PTQ_TOKEN_BYTE
};

/* From tokenizer.json and the files beside it. */
ptq_status ptq_gguf_put_tokenizer(ptq_gguf_keys *keys, const char *folder,
                                  const ptq_decoder *decoder, ptq_error *err);

#endif
