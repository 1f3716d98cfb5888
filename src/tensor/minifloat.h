/* Floats of 8 and 4 bits, as ONNX and the Open Compute Project define them. A code is an element's
 * bits. `type` is one for which ptq_dtype_is_minifloat holds. */
#ifndef PTQ_TENSOR_MINIFLOAT_H
#define PTQ_TENSOR_MINIFLOAT_H

#include "tensor/tensor.h"

#include <math.h>
#include <string.h>

float ptq_minifloat_value(ptq_dtype type, uint8_t code);
float ptq_minifloat_largest(ptq_dtype type);

/* Rounds to nearest even, but E8M0 upwards. With `saturate`, a value out of range gives the largest
 * of its sign. Without, it gives infinity, or in a type that has none NaN. E2M1 has neither: it
 * always saturates, and NaN gives a zero. */
uint8_t ptq_minifloat_code(ptq_dtype type, double value, bool saturate);

typedef enum ptq_power_rounding {
    PTQ_POWER_UP,
    PTQ_POWER_DOWN,
    PTQ_POWER_NEAREST, /* a tie goes up */
} ptq_power_rounding;

/* E8M0 holds the powers of two from 2^-127 to 2^127, and no sign or zero. */
uint8_t ptq_e8m0_code(double value, ptq_power_rounding rounding, bool saturate);

#define PTQ_E4M3_LARGEST 448.0F
#define PTQ_E2M1_LARGEST 6.0F

/* The E2M1 values that share a scale. */
enum { PTQ_NVFP4_BLOCK = 16, PTQ_MXFP4_BLOCK = 32 };

/* The nearest float with so many mantissa bits, in a form that vectorizes. It saturates. */
static inline float ptq_round_to_float(float value, int bits, float least_normal, float largest)
{
    const float magnitude = fabsf(value), size = PTQ_MIN(magnitude, largest);
    uint32_t exponent;
    float power;

    memcpy(&exponent, &size, sizeof exponent);
    exponent &= 0x7f800000;
    memcpy(&power, &exponent, sizeof power);

    const float large = PTQ_MAX(power, least_normal) * (float)(1 << (23 - bits));
    return copysignf((size + large) - large, value);
}

static inline float ptq_round_to_e4m3(float value)
{
    return ptq_round_to_float(value, 3, 0x1p-6F, PTQ_E4M3_LARGEST);
}

static inline float ptq_round_to_e2m1(float value)
{
    return ptq_round_to_float(value, 1, 1, PTQ_E2M1_LARGEST);
}

#endif
