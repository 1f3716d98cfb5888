/* The fixed-point numbers of LiteRT's reference kernels, which come from gemmlowp.
 * Qm is an int32 with m bits before the point and 31 - m after it. */
#ifndef PTQ_TARGET_FIXED_POINT_H
#define PTQ_TARGET_FIXED_POINT_H

#include <stdint.h>

/* `real` is about mantissa * 2^(exponent - 31). */
typedef struct ptq_factor {
    double real;
    int32_t mantissa;
    int exponent;
} ptq_factor;

ptq_factor ptq_factor_of(double real);

/* Each gives the whole number that a runtime makes of x * factor. */
typedef int64_t ptq_scaler(int64_t x, const ptq_factor *factor);

/* Rounds the product with the mantissa, and then the shift. */
int64_t ptq_scale_twice_rounded(int64_t x, const ptq_factor *factor);
/* The same, where the shift's ties go upwards and not away from zero. */
int64_t ptq_scale_twice_up(int64_t x, const ptq_factor *factor);
/* Cuts the mantissa to 16 bits, so that sums of 48 bits fit. */
int64_t ptq_scale_short(int64_t x, const ptq_factor *factor);
int64_t ptq_scale_in_double(int64_t x, const ptq_factor *factor);

int32_t ptq_short_mantissa(const ptq_factor *factor);

/* x / 2^bits, with ties away from zero, or upwards. */
int64_t ptq_shift_away(int64_t x, int bits);
int64_t ptq_shift_up(int64_t x, int bits);

/* a * b / 2^31, with ties upwards. */
int32_t ptq_fixed_product(int32_t a, int32_t b);

/* All give Q0. The exponential takes a Q`whole_bits` of at most 0, and the others a Q0 or Q4. */
int32_t ptq_fixed_exp(int32_t x, int whole_bits);
int32_t ptq_fixed_one_over_one_plus(int32_t q0);
int32_t ptq_fixed_logistic(int32_t q4);
int32_t ptq_fixed_tanh(int32_t q4);

#endif
