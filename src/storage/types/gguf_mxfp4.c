/* MXFP4: blocks of 32 four-bit floats, after one byte with the exponent of their scale. */
#include "storage/types/compressed_floats.h"
#include "storage/types/gguf.h"

enum { LENGTH = 32, SIGN = 8, LARGEST = 7 };

/* The exponent's bias of 127 gains 1, because the levels are doubled. */
enum { EXPONENT_BIAS = 128 };

static void unpack_mxfp4(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    *steps = (ptq_affine){ldexpf(1, block[0] - EXPONENT_BIAS), 0};
    ptq_load_nibbles(codes, block + 1, LENGTH, LENGTH, 0);
    for (size_t i = 0; i < LENGTH; i++)
        codes[i] = (int8_t)(codes[i] & SIGN ? SIGN - codes[i] : codes[i]);
}

static void pack_mxfp4(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    int8_t floats[LENGTH];

    block[0] = (uint8_t)(ilogbf(fminf(fmaxf(steps->scale, 0x1p-126F), 0x1p126F)) + EXPONENT_BIAS);
    for (size_t i = 0; i < LENGTH; i++)
        floats[i] = (int8_t)(codes[i] < 0 ? SIGN - codes[i] : codes[i]);
    ptq_store_nibbles(block + 1, floats, LENGTH, LENGTH, 0);
}

const ptq_storage ptq_gguf_mxfp4_types[] = {
    {PTQ_GGUF_TYPE("MXFP4", 4, LENGTH, .min = -LARGEST, .max = LARGEST, .levels = ptq_e2m1_levels,
                   .power_scales = true),
     {LENGTH, 17, unpack_mxfp4, pack_mxfp4, .ggml_type = 39, .file_type = 38}},
    {0},
};
