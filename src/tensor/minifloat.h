/* Floats of 8 and 4 bits, as ONNX and the Open Compute Project define them. A code is an element's
 * bits. `type` is one for which ptq_dtype_is_minifloat holds. */
#ifndef PTQ_TENSOR_MINIFLOAT_H
#define PTQ_TENSOR_MINIFLOAT_H

#include "tensor/tensor.h"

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

#endif
