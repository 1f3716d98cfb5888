#include "kernels/avx512/code_lanes.h"

/* Eight pairs of products with nibbles fit in 16 bits. */
enum { ROWS = 4, VECTORS = 4, RUN = 32, CENTRE = 128 };

typedef shorts partials;

INLINE partials add_products(partials sums, words weights, words inputs)
{
    sums += (shorts)_mm512_maddubs_epi16((__m512i)weights, (__m512i)inputs);
    /* Keeps the compiler from putting the sum off, and running out of registers meanwhile. */
    __asm__ volatile("" : "+v"(sums));
    return sums;
}

INLINE ints widen(partials sums)
{
    return (ints)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
}

/* At 8 bits the weights' signs move to the inputs, so that a pair of products fits in 16 bits. */
INLINE ints add_byte_products(ints sums, words weights, words inputs, int bits)
{
    if (bits == 8) {
        inputs = (words)_mm512_mask_sub_epi8((__m512i)inputs, _mm512_movepi8_mask((__m512i)weights),
                                             _mm512_setzero_si512(), (__m512i)inputs);
        weights = (words)_mm512_abs_epi8((__m512i)weights);
    }
    sums += widen((partials)_mm512_maddubs_epi16((__m512i)weights, (__m512i)inputs));
    __asm__ volatile("" : "+v"(sums));
    return sums;
}

#include "kernels/blocks_simd.h"

const ptq_block_kernels ptq_blocks_avx512 = {COLUMNS, ptq_avx2_round_blocks, multiply,
                                             multiply_floats, expand};
