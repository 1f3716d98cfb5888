/* Products with weights of 4 to 8 bits that have a scale for each block along the depth. */
#ifndef PTQ_KERNELS_BLOCKS_H
#define PTQ_KERNELS_BLOCKS_H

#include "kernels/isa.h"

#include <stddef.h>
#include <stdint.h>

/* A block's length is a power of two between these. Sums over the longest stay exact in a float. */
enum { PTQ_SHORTEST_BLOCK = 16, PTQ_LONGEST_BLOCK = 256 };

/* Codes have 4 to 8 bits. The fewer, the more of their products add up in 16 bits. With 7 that is
 * two, so codes may be larger where the activations are as much smaller. */
typedef struct ptq_block_format {
    size_t bits, length;
} ptq_block_format;

/* A code takes a nibble or a byte. */
static inline size_t ptq_block_stored_bits(ptq_block_format format)
{
    return format.bits == 4 ? 4 : 8;
}

/* A panel holds a kernel's columns, block after block. A block is rows of one 32-bit word for each
 * column: the float scales, the float zero points, and then the unsigned codes, each word filled
 * from its low end. */
enum { PTQ_SCALE_ROW, PTQ_ZERO_ROW, PTQ_FIRST_CODE_ROW };

static inline size_t ptq_block_rows(ptq_block_format format)
{
    return PTQ_FIRST_CODE_ROW + format.length * ptq_block_stored_bits(format) / 32;
}

/* Where activation `i` of a row goes. Against 4 bits, every eight have their even members first, to
 * meet the low nibbles of a word. */
static inline size_t ptq_block_place(ptq_block_format format, size_t i)
{
    return format.bits == 4 ? i / 8 * 8 + i % 2 * 4 + i % 8 / 2 : i;
}

/* Of one block of activations: what a code stands for, and the sum of the codes. */
typedef struct ptq_block_summary {
    float scale, sum;
} ptq_block_summary;

/* Activations as int8 in blocks, one row after another. */
typedef struct ptq_block_input {
    int8_t *codes;
    ptq_block_summary *summaries;
} ptq_block_input;

/* out[r][c] = bias[c] + the sum over the blocks of scale * scale * (codes . (weights - zero)) */
typedef struct ptq_block_product {
    ptq_block_format format;
    size_t blocks, rows, columns;
    ptq_block_input input;
    const uint32_t *panel;
    const float *bias; /* as wide as the panel */
    float *out;
    size_t out_stride;
} ptq_block_product;

/* Every instruction set gives the same bits. */
typedef struct ptq_block_kernels {
    size_t columns; /* of a panel; the same as in the float product's widest block */
    /* Multiplies each block by 127 over its largest magnitude, and rounds to nearest even. */
    void (*round)(ptq_block_input out, const float *x, size_t blocks, ptq_block_format format);
    void (*multiply)(const ptq_block_product *product);
    /* The same for one row of floats, `x`. Of the product's input it reads only each block's sum.
     * Codes at the same place in each half of a word have a partial sum of their own. */
    void (*multiply_floats)(const ptq_block_product *product, const float *x);
    /* Writes a panel's real weights as [depth][columns]. */
    void (*expand)(float *out, const uint32_t *panel, size_t blocks, ptq_block_format format);
} ptq_block_kernels;

extern const ptq_block_kernels ptq_blocks_scalar, ptq_blocks_avx2, ptq_blocks_avx_vnni,
    ptq_blocks_avx512, ptq_blocks_avx512_vnni, ptq_blocks_neon;

void ptq_avx2_round_blocks(ptq_block_input out, const float *x, size_t blocks,
                           ptq_block_format format);

#endif
