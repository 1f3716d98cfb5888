#include "kernels/blocks.h"
#include "kernels/neon/code_lanes.h"

/* The dot product takes signed weights, which nibbles can pass for. */
enum { ROWS = 4, VECTORS = 4, RUN = PTQ_LONGEST_BLOCK, CENTRE = 128 };

typedef ints partials;

INLINE partials add_products(partials sums, words weights, words inputs)
{
    return (ints)vdotq_s32(sums, (int8x16_t)weights, (int8x16_t)inputs);
}

INLINE ints widen(partials sums)
{
    return sums;
}

#define add_byte_products(sums, weights, inputs, bits) add_products(sums, weights, inputs)

#include "kernels/blocks_simd.h"

/* Compared as integers, so that NaN is the largest and reaches the result. */
INLINE float largest_magnitude(const float *x, size_t length)
{
    words most = {0};

    for (size_t i = 0; i < length; i += LANES)
        most = vmaxq_u32(most, load(x + i, 0) & INT32_MAX);
    return ((floats)vdupq_n_u32(vmaxvq_u32(most)))[0];
}

/* What is not finite gets the least code. */
INLINE ints four_codes(const float *x, float factor)
{
    const floats steps = (floats)load(x, 0) * factor;

    return nearest_up_to(steps + steps * 0, splat(INT8_MAX));
}

INLINE int16x8_t eight_codes(const float *x, float factor)
{
    return vqmovn_high_s32(vqmovn_s32(four_codes(x, factor)), four_codes(x + LANES, factor));
}

static void round_blocks(ptq_block_input out, const float *x, size_t blocks,
                         ptq_block_format format)
{
    const bytes evens_first = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};

    for (size_t b = 0; b < blocks; b++) {
        const float largest = largest_magnitude(x, format.length);
        const float factor = largest != 0 ? INT8_MAX / largest : 0;
        int sum = 0;

        for (const float *end = x + format.length; x < end; x += BYTES, out.codes += BYTES) {
            const int8x16_t codes = vqmovn_high_s16(vqmovn_s16(eight_codes(x, factor)),
                                                    eight_codes(x + BYTES / 2, factor));

            sum += vaddlvq_s8(codes);
            vst1q_s8(out.codes, format.bits == 4 ? vqtbl1q_s8(codes, evens_first) : codes);
        }
        out.summaries[b] = (ptq_block_summary){largest / INT8_MAX, (float)sum};
    }
}

const ptq_block_kernels ptq_blocks_neon = {COLUMNS, round_blocks, multiply, multiply_floats,
                                           expand};
