/* Q4_0 to Q8_0: blocks of 32 with a float16 scale, and in the types _1 a float16 offset. */
#include "storage/types/gguf.h"

enum { LENGTH = 32 };

static void unpack_q4_0(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    *steps = (ptq_affine){ptq_load_half(block), 0};
    ptq_load_nibbles(codes, block + 2, LENGTH, LENGTH, -8);
}

static void pack_q4_0(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    ptq_store_scale(block, steps->scale);
    ptq_store_nibbles(block + 2, codes, LENGTH, LENGTH, -8);
}

static void unpack_q4_1(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    *steps = (ptq_affine){ptq_load_half(block), ptq_load_half(block + 2)};
    ptq_load_nibbles(codes, block + 4, LENGTH, LENGTH, 0);
}

static void pack_q4_1(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    ptq_store_scale(block, steps->scale);
    ptq_store_half(block + 2, steps->offset, 0);
    ptq_store_nibbles(block + 4, codes, LENGTH, LENGTH, 0);
}

/* Four bytes with each code's fifth bit come before the nibbles. */
static const ptq_bit_field fifth_bit = {4, 1, 1};

static void unpack_q5_0(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    *steps = (ptq_affine){ptq_load_half(block), 0};
    ptq_load_nibbles(codes, block + 6, LENGTH, LENGTH, -16);
    ptq_load_bits(codes, block + 2, LENGTH, fifth_bit);
}

static void pack_q5_0(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    ptq_store_scale(block, steps->scale);
    ptq_store_bits(block + 2, codes, LENGTH, fifth_bit, -16);
    ptq_store_nibbles(block + 6, codes, LENGTH, LENGTH, -16);
}

static void unpack_q5_1(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    *steps = (ptq_affine){ptq_load_half(block), ptq_load_half(block + 2)};
    ptq_load_nibbles(codes, block + 8, LENGTH, LENGTH, 0);
    ptq_load_bits(codes, block + 4, LENGTH, fifth_bit);
}

static void pack_q5_1(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    ptq_store_scale(block, steps->scale);
    ptq_store_half(block + 2, steps->offset, 0);
    ptq_store_bits(block + 4, codes, LENGTH, fifth_bit, 0);
    ptq_store_nibbles(block + 8, codes, LENGTH, LENGTH, 0);
}

static void unpack_q8_0(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    *steps = (ptq_affine){ptq_load_half(block), 0};
    memcpy(codes, block + 2, LENGTH);
}

static void pack_q8_0(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    ptq_store_scale(block, steps->scale);
    memcpy(block + 2, codes, LENGTH);
}

const ptq_storage ptq_gguf_legacy_types[] = {
    {PTQ_GGUF_TYPE("Q4_0", 4, LENGTH, .min = -8, .max = 7, .signed_scales = true),
     {LENGTH, 18, unpack_q4_0, pack_q4_0, .ggml_type = 2, .file_type = 2}},
    {PTQ_GGUF_TYPE("Q4_1", 4, LENGTH, .max = 15, .asymmetric = true),
     {LENGTH, 20, unpack_q4_1, pack_q4_1, .ggml_type = 3, .file_type = 3}},
    {PTQ_GGUF_TYPE("Q5_0", 5, LENGTH, .min = -16, .max = 15, .signed_scales = true),
     {LENGTH, 22, unpack_q5_0, pack_q5_0, .ggml_type = 6, .file_type = 8}},
    {PTQ_GGUF_TYPE("Q5_1", 5, LENGTH, .max = 31, .asymmetric = true),
     {LENGTH, 24, unpack_q5_1, pack_q5_1, .ggml_type = 7, .file_type = 9}},
    {PTQ_GGUF_TYPE("Q8_0", 8, LENGTH, .min = -127, .max = 127),
     {LENGTH, 34, unpack_q8_0, pack_q8_0, .ggml_type = 8, .file_type = 7}},
    {0},
};
