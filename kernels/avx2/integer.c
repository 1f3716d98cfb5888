#include "kernels/avx2/code_lanes.h"

enum { VECTORS = 2, LIMITS_PAIRS = true, CENTRE = 0 };

/* Of 16 registers, two hold weights, and one each an input, a product and the ones. */
INLINE int tile_rows(int vectors)
{
    return vectors == 2 ? 5 : 8;
}

INLINE ints add_short_products(ints sums, words inputs, words weights)
{
    return (ints)((words)sums + (words)_mm256_madd_epi16((__m256i)inputs, (__m256i)weights));
}

INLINE ints add_byte_products(ints sums, words inputs, words weights)
{
    return add_short_products(sums, (words)_mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights),
                              (words)_mm256_set1_epi16(1));
}

#define HAS_COUPLED_PRODUCTS
INLINE ints add_coupled_products(ints sums, const words inputs[2], const words weights[2])
{
    const __m256i both =
        _mm256_add_epi16(_mm256_maddubs_epi16((__m256i)inputs[0], (__m256i)weights[0]),
                         _mm256_maddubs_epi16((__m256i)inputs[1], (__m256i)weights[1]));

    sums = add_short_products(sums, (words)both, (words)_mm256_set1_epi16(1));
    /* Keeps the compiler from putting the sum off, and running out of registers meanwhile. */
    __asm__ volatile("" : "+v"(sums));
    return sums;
}

#include "kernels/avx2/code_winograd.h"

const ptq_integer_kernels ptq_integer_avx2 = {INTEGER_KERNELS, .winograd = &winograd};
