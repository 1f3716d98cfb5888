/* llama.cpp's named mixes, such as Q4_K_M: the type that llama-quantize gives each tensor. */
#ifndef PTQ_FORMATS_GGUF_MIXES_H
#define PTQ_FORMATS_GGUF_MIXES_H

#include "formats/decoder/decoder.h"

typedef struct ptq_gguf_mix ptq_gguf_mix;

/* NULL for any other name. */
const ptq_gguf_mix *ptq_gguf_mix_named(const char *name);

/* general.file_type */
uint32_t ptq_gguf_mix_file_type(const ptq_gguf_mix *mix);

/* The name of the module's type, whatever its width. `calibrated` is as with an importance matrix.
 */
const char *ptq_gguf_mix_type(const ptq_gguf_mix *mix, const ptq_decoder *decoder,
                              const ptq_module *module, bool calibrated);

/* Of the matrices that stay float: whether it has 16 bits in a mix, and not 32. */
static inline bool ptq_gguf_keeps_halves(ptq_module_role role)
{
    return role == PTQ_POOLER || role == PTQ_BLOCK_PROJECTION;
}

/* The type in blocks of 32 that stands in for one in blocks of 256. */
const char *ptq_gguf_fallback(const ptq_storage *storage);

#endif
