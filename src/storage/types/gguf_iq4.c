/* IQ4_NL and IQ4_XS, whose 4-bit codes pick among non-uniform levels. 32 codes share a scale: a
 * float16 in the first, and in the second a multiple of the one that 256 share. */
#include "storage/types/gguf.h"

enum { LENGTH = 32, XS_LENGTH = 256, XS_STEPS = XS_LENGTH / LENGTH };

static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                               1,    13,   25,  38,  53,  69,  89,  113};

static void unpack_iq4_nl(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    *steps = (ptq_affine){ptq_load_half(block), 0};
    ptq_load_nibbles(codes, block + 2, LENGTH, LENGTH, 0);
}

static void pack_iq4_nl(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    ptq_store_scale(block, steps->scale);
    ptq_store_nibbles(block + 2, codes, LENGTH, LENGTH, 0);
}

/* After the factor come the top and the low bits of the multiples, and then the codes. */
enum { XS_TOPS = 2, XS_LOWS = 4, XS_CODES = 8 };
static const ptq_bit_field multiple_top = {4, 2, 1}, multiple_low = {0, 4, 1};

static void unpack_iq4_xs(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    int8_t multiples[XS_STEPS];

    memset(multiples, -32, sizeof multiples);
    ptq_load_bits(multiples, block + XS_TOPS, XS_STEPS, multiple_top);
    ptq_load_bits(multiples, block + XS_LOWS, XS_STEPS, multiple_low);
    ptq_multiply_scales(steps, block, multiples, XS_STEPS);
    ptq_load_nibbles(codes, block + XS_CODES, XS_LENGTH, LENGTH, 0);
}

static void pack_iq4_xs(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    int8_t multiples[XS_STEPS];

    ptq_factor_scales(block, steps, XS_STEPS, -32, 31, multiples);
    ptq_store_bits(block + XS_TOPS, multiples, XS_STEPS, multiple_top, -32);
    ptq_store_bits(block + XS_LOWS, multiples, XS_STEPS, multiple_low, -32);
    ptq_store_nibbles(block + XS_CODES, codes, XS_LENGTH, LENGTH, 0);
}

const ptq_storage ptq_gguf_iq4_types[] = {
    {PTQ_GGUF_TYPE("IQ4_NL", 4, LENGTH, .max = 15, .levels = levels, .signed_scales = true),
     {LENGTH, 18, unpack_iq4_nl, pack_iq4_nl, .ggml_type = 20, .file_type = 25}},
    {PTQ_GGUF_TYPE("IQ4_XS", 4, LENGTH, .max = 15, .levels = levels, .signed_scales = true,
                   .least_multiple = -32, .most_multiple = 31),
     {XS_LENGTH, 136, unpack_iq4_xs, pack_iq4_xs, .ggml_type = 23, .file_type = 30}},
    {0},
};
