#include "kernels/neon/code_lanes.h"

/* The dot product takes two signed operands, so inputs have their top bits flipped. */
enum { VECTORS = 4, LIMITS_PAIRS = false, CENTRE = 128 };

/* At most 20 sums, which leaves room for the weights and for inputs that are on their way. */
INLINE int tile_rows(int vectors)
{
    return vectors > 2 ? 5 : 8;
}

INLINE ints add_short_products(ints sums, words inputs, words weights)
{
    const int16x8_t x = (int16x8_t)inputs, w = (int16x8_t)weights;

    return (ints)((words)sums + (words)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(w)),
                                                  vmull_high_s16(x, w)));
}

INLINE ints add_byte_products(ints sums, words inputs, words weights)
{
    return (ints)vdotq_s32((int32x4_t)sums, (int8x16_t)(inputs ^ 0x80808080), (int8x16_t)weights);
}

#include "kernels/integer_simd.h"

const ptq_integer_kernels ptq_integer_neon = {INTEGER_KERNELS};
