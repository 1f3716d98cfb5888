/* The K-quants: super-blocks of 256, whose steps are small multiples of float16 factors. */
#include "storage/types/gguf.h"

enum { LENGTH = 256, SUB_BLOCK = 32, SHORT_SUB_BLOCK = 16, SHORT_STEPS = LENGTH / SHORT_SUB_BLOCK };

static const ptq_bit_field low_pair = {0, 2, 32}, third_bit = {2, 1, 32}, fifth_bit = {4, 1, 32},
                           top_pair = {4, 2, 32};

/* Q2_K has a byte with two 4-bit multiples for each step, the codes, and the two factors. */
enum { Q2_CODES = SHORT_STEPS, Q2_FACTORS = Q2_CODES + LENGTH / 4 };

static void unpack_q2_k(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    const float scale = ptq_load_half(block + Q2_FACTORS);
    const float depth = ptq_load_half(block + Q2_FACTORS + 2);

    for (size_t j = 0; j < SHORT_STEPS; j++)
        steps[j] = (ptq_affine){scale * (float)(block[j] & 15), -depth * (float)(block[j] >> 4)};
    memset(codes, 0, LENGTH);
    ptq_load_bits(codes, block + Q2_CODES, LENGTH, low_pair);
}

static void pack_q2_k(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    int8_t up[SHORT_STEPS], down[SHORT_STEPS];

    ptq_factor_scales(block + Q2_FACTORS, steps, SHORT_STEPS, 0, 15, up);
    ptq_factor_offsets(block + Q2_FACTORS + 2, steps, SHORT_STEPS, 15, down);
    for (size_t j = 0; j < SHORT_STEPS; j++)
        block[j] = ptq_join_nibbles((uint8_t)up[j], (uint8_t)down[j]);
    ptq_store_bits(block + Q2_CODES, codes, LENGTH, low_pair, 0);
}

/* Q3_K has the codes' third bits, their low two, a signed 6-bit multiple for each step in two
 * parts, and the factor. */
enum { Q3_LOW = LENGTH / 8, Q3_MULTIPLES = Q3_LOW + LENGTH / 4 };
enum { Q3_TOPS = Q3_MULTIPLES + SHORT_STEPS / 2, Q3_FACTOR = Q3_TOPS + SHORT_STEPS / 4 };
static const ptq_bit_field q3_multiple_top = {4, 2, 4};

static void unpack_q3_k(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    int8_t multiples[SHORT_STEPS];

    ptq_load_nibbles(multiples, block + Q3_MULTIPLES, SHORT_STEPS, SHORT_STEPS, -32);
    ptq_load_bits(multiples, block + Q3_TOPS, SHORT_STEPS, q3_multiple_top);
    ptq_multiply_scales(steps, block + Q3_FACTOR, multiples, SHORT_STEPS);
    memset(codes, -4, LENGTH);
    ptq_load_bits(codes, block + Q3_LOW, LENGTH, low_pair);
    ptq_load_bits(codes, block, LENGTH, third_bit);
}

static void pack_q3_k(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    int8_t multiples[SHORT_STEPS];

    ptq_factor_scales(block + Q3_FACTOR, steps, SHORT_STEPS, -32, 31, multiples);
    ptq_store_nibbles(block + Q3_MULTIPLES, multiples, SHORT_STEPS, SHORT_STEPS, -32);
    ptq_store_bits(block + Q3_TOPS, multiples, SHORT_STEPS, q3_multiple_top, -32);
    ptq_store_bits(block + Q3_LOW, codes, LENGTH, low_pair, -4);
    ptq_store_bits(block, codes, LENGTH, third_bit, -4);
}

/* Q4_K and Q5_K start with two factors, and twelve bytes with two 6-bit multiples for each step. */
enum { K_STEPS = LENGTH / SUB_BLOCK, K_MULTIPLES = 4, K_HEADER = 16 };

static void unpack_k_steps(const uint8_t *block, ptq_affine *steps)
{
    const float scale = ptq_load_half(block), depth = ptq_load_half(block + 2);
    const uint8_t *six = block + K_MULTIPLES;

    for (size_t j = 0; j < K_STEPS / 2; j++) {
        steps[j] = (ptq_affine){scale * (float)(six[j] & 63), -depth * (float)(six[j + 4] & 63)};
        steps[j + 4] = (ptq_affine){scale * (float)((six[j + 8] & 15) | six[j] >> 6 << 4),
                                    -depth * (float)(six[j + 8] >> 4 | six[j + 4] >> 6 << 4)};
    }
}

static void pack_k_steps(uint8_t *block, const ptq_affine *steps)
{
    int8_t up[K_STEPS], down[K_STEPS];
    uint8_t *six = block + K_MULTIPLES;

    ptq_factor_scales(block, steps, K_STEPS, 0, 63, up);
    ptq_factor_offsets(block + 2, steps, K_STEPS, 63, down);
    for (size_t j = 0; j < K_STEPS / 2; j++) {
        six[j] = (uint8_t)(up[j] | up[j + 4] >> 4 << 6);
        six[j + 4] = (uint8_t)(down[j] | down[j + 4] >> 4 << 6);
        six[j + 8] = (uint8_t)((up[j + 4] & 15) | (down[j + 4] & 15) << 4);
    }
}

static void unpack_q4_k(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    unpack_k_steps(block, steps);
    ptq_load_nibbles(codes, block + K_HEADER, LENGTH, 2 * SUB_BLOCK, 0);
}

static void pack_q4_k(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    pack_k_steps(block, steps);
    ptq_store_nibbles(block + K_HEADER, codes, LENGTH, 2 * SUB_BLOCK, 0);
}

/* Q5_K has the codes' fifth bits before the nibbles. */
enum { Q5_NIBBLES = K_HEADER + LENGTH / 8 };

static void unpack_q5_k(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    unpack_k_steps(block, steps);
    ptq_load_nibbles(codes, block + Q5_NIBBLES, LENGTH, 2 * SUB_BLOCK, 0);
    ptq_load_bits(codes, block + K_HEADER, LENGTH, fifth_bit);
}

static void pack_q5_k(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    pack_k_steps(block, steps);
    ptq_store_nibbles(block + Q5_NIBBLES, codes, LENGTH, 2 * SUB_BLOCK, 0);
    ptq_store_bits(block + K_HEADER, codes, LENGTH, fifth_bit, 0);
}

/* Q6_K has the low four bits, the high two, a signed multiple for each step, and the factor. */
enum { Q6_HIGH = LENGTH / 2, Q6_MULTIPLES = Q6_HIGH + LENGTH / 4 };
enum { Q6_FACTOR = Q6_MULTIPLES + SHORT_STEPS };

static void unpack_q6_k(const uint8_t *block, int8_t *codes, ptq_affine *steps)
{
    ptq_multiply_scales(steps, block + Q6_FACTOR, (const int8_t *)block + Q6_MULTIPLES,
                        SHORT_STEPS);
    ptq_load_nibbles(codes, block, LENGTH, LENGTH / 2, -32);
    ptq_load_bits(codes, block + Q6_HIGH, LENGTH, top_pair);
}

static void pack_q6_k(uint8_t *block, const int8_t *codes, const ptq_affine *steps)
{
    ptq_factor_scales(block + Q6_FACTOR, steps, SHORT_STEPS, -127, 127,
                      (int8_t *)block + Q6_MULTIPLES);
    ptq_store_nibbles(block, codes, LENGTH, LENGTH / 2, -32);
    ptq_store_bits(block + Q6_HIGH, codes, LENGTH, top_pair, -32);
}

const ptq_storage ptq_gguf_k_types[] = {
    {PTQ_GGUF_TYPE("Q2_K", 2, SHORT_SUB_BLOCK, .max = 3, .asymmetric = true, .most_multiple = 15),
     {LENGTH, 84, unpack_q2_k, pack_q2_k, .ggml_type = 10, .file_type = 10}},
    {PTQ_GGUF_TYPE("Q3_K", 3, SHORT_SUB_BLOCK, .min = -4, .max = 3, .signed_scales = true,
                   .least_multiple = -32, .most_multiple = 31),
     {LENGTH, 110, unpack_q3_k, pack_q3_k, .ggml_type = 11, .file_type = 11}},
    {PTQ_GGUF_TYPE("Q4_K", 4, SUB_BLOCK, .max = 15, .asymmetric = true, .most_multiple = 63),
     {LENGTH, 144, unpack_q4_k, pack_q4_k, .ggml_type = 12, .file_type = 14}},
    {PTQ_GGUF_TYPE("Q5_K", 5, SUB_BLOCK, .max = 31, .asymmetric = true, .most_multiple = 63),
     {LENGTH, 176, unpack_q5_k, pack_q5_k, .ggml_type = 13, .file_type = 16}},
    {PTQ_GGUF_TYPE("Q6_K", 6, SHORT_SUB_BLOCK, .min = -32, .max = 31, .signed_scales = true,
                   .least_multiple = -127, .most_multiple = 127),
     {LENGTH, 210, unpack_q6_k, pack_q6_k, .ggml_type = 14, .file_type = 18}},
    {0},
};
