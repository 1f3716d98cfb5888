#include "kernels/avx512/code_lanes.h"

/* Eight pairs of products with nibbles fit in 16 bits. */
enum { ROWS = 4, VECTORS = 4, RUN = 32, WHOLE_BYTES = false };

typedef shorts partials;

INLINE partials add_products(partials sums, words weights, words inputs)
{
    sums += (shorts)_mm512_maddubs_epi16((__m512i)weights, (__m512i)inputs);
    /* Keeps the compiler from putting the sum off, and running out of registers meanwhile. */
    __asm__ volatile("" : "+v"(sums));
    return sums;
}

INLINE ints widen(partials sums, int factor)
{
    return (ints)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16((int16_t)factor));
}

#include "kernels/blocks_simd.h"

const ptq_block_kernels ptq_blocks_avx512 = {COLUMNS, ptq_avx2_round_blocks, multiply, expand};
