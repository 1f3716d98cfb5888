/* The operations of kernels/code_lanes.h on 4 lanes. */
#ifndef PTQ_KERNELS_NEON_CODE_LANES_H
#define PTQ_KERNELS_NEON_CODE_LANES_H

enum { LANES = 4 };

#include "kernels/code_lanes.h"

#include <arm_neon.h>

INLINE words load_words(const void *from, size_t count)
{
    uint32_t few[LANES] = {0};

    for (size_t i = 0; i < count % LANES; i++)
        memcpy(few + i, (const uint32_t *)from + i, sizeof *few);
    return (words)load_bytes(count == LANES ? from : few);
}

INLINE void store_words(void *to, words values, size_t count)
{
    if (count == LANES)
        memcpy(to, &values, sizeof values);
    for (size_t i = 0; i < count % LANES; i++)
        memcpy((uint32_t *)to + i, &(uint32_t){values[i]}, sizeof(uint32_t));
}

INLINE ints load_codes(const uint8_t *from, size_t count)
{
    uint32_t four = 0;

    if (count == LANES)
        memcpy(&four, from, sizeof four);
    for (size_t i = 0; i < count % LANES; i++)
        four |= (uint32_t)from[i] << 8 * i;
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}

INLINE void copy_bytes(uint8_t *to, const uint8_t *from, size_t count)
{
    copy_few(to, from, count);
}

INLINE words load_nibbles(const uint8_t *from)
{
    const int8x8_t both = vld1_s8((const int8_t *)from);

    return (words)vshrq_n_s8(vcombine_s8(vshl_n_s8(both, 4), both), 4);
}

INLINE floats smaller(floats a, floats b)
{
    return vminq_f32(a, b);
}

INLINE floats larger(floats a, floats b)
{
    return vmaxq_f32(a, b);
}

INLINE bytes smaller_bytes(bytes a, bytes b)
{
    return vminq_u8(a, b);
}

INLINE bytes larger_bytes(bytes a, bytes b)
{
    return vmaxq_u8(a, b);
}

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return vfmaq_f32(c, a, b);
}

INLINE ints nearest_up_to(floats values, floats max)
{
    return vcvtnq_s32_f32(vminq_f32(vmaxnmq_f32(values, splat(INT16_MIN)), max));
}

INLINE bytes narrow(const ints four[4], int32_t zero)
{
    const int16x8_t zeros = vdupq_n_s16((int16_t)zero);
    const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(four[0]), four[1]), zeros);
    const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(four[2]), four[3]), zeros);

    return vqmovun_high_s16(vqmovun_s16(low), high);
}

/* Each look-up leaves alone the codes beyond its 64 entries. */
INLINE bytes look_up_bytes(const uint8_t table[256], bytes codes)
{
    bytes found = codes;

    UNROLLED
    for (size_t first = 0; first < 256; first += 64, codes -= 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), codes);
    return found;
}

INLINE void zip_four(words out[4], const bytes in[4])
{
    const uint8x16x2_t even = vzipq_u8(in[0], in[2]), odd = vzipq_u8(in[1], in[3]);

    UNROLLED
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)vzip1q_u8(even.val[i], odd.val[i]);
        out[2 * i + 1] = (words)vzip2q_u8(even.val[i], odd.val[i]);
    }
}

INLINE void zip_two(words out[4], const bytes in[2])
{
    zip_four(out, (const bytes[]){in[0], {0}, in[1], {0}});
}

#endif
