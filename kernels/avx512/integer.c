#include "kernels/avx512/code_lanes.h"

enum { VECTORS = 4, LIMITS_PAIRS = true, CENTRE = 0 };

/* At most 24 sums, which leaves room for the weights, an input, a product and the ones. */
INLINE int tile_rows(int vectors)
{
    return vectors == 4 ? 6 : 8;
}

INLINE ints add_short_products(ints sums, words inputs, words weights)
{
    return (ints)((words)sums + (words)_mm512_madd_epi16((__m512i)inputs, (__m512i)weights));
}

INLINE ints add_byte_products(ints sums, words inputs, words weights)
{
    return add_short_products(sums, (words)_mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights),
                              (words)_mm512_set1_epi16(1));
}

#define HAS_COUPLED_PRODUCTS
INLINE ints add_coupled_products(ints sums, const words inputs[2], const words weights[2])
{
    const __m512i both =
        _mm512_add_epi16(_mm512_maddubs_epi16((__m512i)inputs[0], (__m512i)weights[0]),
                         _mm512_maddubs_epi16((__m512i)inputs[1], (__m512i)weights[1]));

    sums = add_short_products(sums, (words)both, (words)_mm512_set1_epi16(1));
    /* Keeps the compiler from putting the sum off, and running out of registers meanwhile. */
    __asm__ volatile("" : "+v"(sums));
    return sums;
}

#include "kernels/avx2/code_winograd.h"

const ptq_integer_kernels ptq_integer_avx512 = {INTEGER_KERNELS, .winograd = &winograd};
