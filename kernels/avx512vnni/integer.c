#include "kernels/avx512/code_lanes.h"

enum { VECTORS = 4, LIMITS_PAIRS = false, CENTRE = 0 };

/* At most 24 sums, which leaves room for the weights and an input. */
INLINE int tile_rows(int vectors)
{
    return vectors == 4 ? 6 : 8;
}

INLINE ints add_short_products(ints sums, words inputs, words weights)
{
    return (ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
}

INLINE ints add_byte_products(ints sums, words inputs, words weights)
{
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
}

#include "kernels/integer_simd.h"

const ptq_integer_kernels ptq_integer_avx512_vnni = {INTEGER_KERNELS};
