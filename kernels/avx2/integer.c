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

#include "kernels/avx2/code_winograd.h"

const ptq_integer_kernels ptq_integer_avx2 = {INTEGER_KERNELS, .winograd = &winograd};
