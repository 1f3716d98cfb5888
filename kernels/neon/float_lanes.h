/* What the float loops share on 4 lanes. */
#ifndef PTQ_KERNELS_NEON_FLOAT_LANES_H
#define PTQ_KERNELS_NEON_FLOAT_LANES_H

#include <arm_neon.h>
#include <stddef.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 4 };

typedef float32x4_t floats;

/* Up to `left` elements. Lanes past them are 0. */
INLINE floats load(const void *from, size_t left)
{
    const float *x = from;

    if (left >= LANES)
        return vld1q_f32(x);
    return (floats){left > 0 ? x[0] : 0, left > 1 ? x[1] : 0, left > 2 ? x[2] : 0, 0};
}

INLINE void store(void *to, floats values, size_t left)
{
    if (left >= LANES)
        vst1q_f32(to, values);
    else
        for (size_t i = 0; i < left; i++)
            ((float *)to)[i] = values[i];
}

INLINE floats splat(float value)
{
    return vdupq_n_f32(value);
}

#endif
