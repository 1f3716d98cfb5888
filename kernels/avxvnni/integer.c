#include "kernels/avx2/code_lanes.h"

enum { VECTORS = 2, LIMITS_PAIRS = false, CENTRE = 0 };

/* Twelve sums cover the latency of two multipliers, and leave four of 16 registers. */
INLINE int tile_rows(int vectors)
{
    return vectors == 2 ? 6 : 8;
}

INLINE ints add_short_products(ints sums, words inputs, words weights)
{
    return (ints)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)inputs, (__m256i)weights);
}

INLINE ints add_byte_products(ints sums, words inputs, words weights)
{
    return (ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)inputs, (__m256i)weights);
}

#include "kernels/integer_simd.h"

const ptq_integer_kernels ptq_integer_avx_vnni = {INTEGER_KERNELS};
