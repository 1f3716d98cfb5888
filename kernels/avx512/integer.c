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

#include "kernels/avx2/code_winograd.h"

const ptq_integer_kernels ptq_integer_avx512 = {INTEGER_KERNELS, .winograd = &winograd};
