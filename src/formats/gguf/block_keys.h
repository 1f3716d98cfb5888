/* The keys by which one block of a decoder differs from another. */
#ifndef PTQ_FORMATS_GGUF_BLOCK_KEYS_H
#define PTQ_FORMATS_GGUF_BLOCK_KEYS_H

#include "formats/decoder/decoder.h"
#include "formats/gguf/container.h"

/* Of a key that has one size for all blocks, or a list. A `fallback` of 0 makes it a must. */
ptq_status ptq_gguf_read_size(const ptq_gguf *gguf, const ptq_decoder *d, const char *name,
                              size_t block, size_t fallback, size_t *size, ptq_error *err);

/* After the sizes of the first block and the window's length. */
ptq_status ptq_gguf_read_blocks(const ptq_gguf *gguf, ptq_decoder *d, ptq_arena *arena,
                                ptq_error *err);
void ptq_gguf_put_blocks(ptq_gguf_keys *keys, const ptq_decoder *d);

/* The setting of config.json that llama.cpp would get wrong, or NULL. */
const char *ptq_gguf_unsupported_blocks(const ptq_decoder *d);

#endif
