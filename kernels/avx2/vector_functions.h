/* Elementary functions of eight floats. Minimum and maximum instructions give their second operand
 * when either is NaN, so x always comes second. */
#ifndef PTQ_KERNELS_AVX2_VECTOR_FUNCTIONS_H
#define PTQ_KERNELS_AVX2_VECTOR_FUNCTIONS_H

#include "kernels/avx2/vector_lanes.h"

#include <math.h>

INLINE __m256 clamp(__m256 x, __m256 min, __m256 max)
{
    return _mm256_min_ps(max, _mm256_max_ps(min, x));
}

INLINE __m256 magnitude(__m256 x)
{
    return _mm256_andnot_ps(splat(-0.0F), x);
}

/* `value` is not negative. */
INLINE __m256 with_sign_of(__m256 x, __m256 value)
{
    return _mm256_or_ps(value, _mm256_and_ps(splat(-0.0F), x));
}

INLINE __m256 if_below(__m256 x, __m256 limit, __m256 below, __m256 otherwise)
{
    return _mm256_blendv_ps(otherwise, below, _mm256_cmp_ps(x, limit, _CMP_LT_OQ));
}

/* Coefficients run from the highest power down. */
INLINE __m256 polynomial(__m256 x, const float *coefficients, size_t count)
{
    __m256 sum = splat(coefficients[0]);

#pragma GCC unroll 16
    for (size_t i = 1; i < count; i++)
        sum = _mm256_fmadd_ps(sum, x, splat(coefficients[i]));
    return sum;
}

/* exp(x) = power * (1 + excess), where the power is 2^n. */
typedef struct exponential {
    __m256 power, excess;
} exponential;

INLINE exponential split_exp(__m256 x)
{
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F};
    const __m256 rounder = splat(0x1.8p23F + 127); /* leaves n's biased exponent in the low bits */
    const __m256 rounded = _mm256_fmadd_ps(x, splat((float)M_LOG2E), rounder);
    const __m256 n = rounded - rounder;
    const __m256 coarse = _mm256_fnmadd_ps(n, splat((float)M_LN2), x);
    const __m256 rest = _mm256_fnmadd_ps(n, splat((float)(M_LN2 - (float)M_LN2)), coarse);

    return (exponential){_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(rounded), 23)),
                         _mm256_fmadd_ps(polynomial(rest, taylor, 6), rest * rest, rest)};
}

/* For x up to 88. Subnormal results, which are slow to make, become 0. */
INLINE __m256 bounded_exp(__m256 x)
{
    const exponential e = split_exp(_mm256_max_ps(splat(-87.3F), x));

    return _mm256_andnot_ps(_mm256_cmp_ps(x, splat(-87.3F), _CMP_LT_OQ),
                            _mm256_fmadd_ps(e.power, e.excess, e.power));
}

INLINE __m256 exp_lanes(__m256 x)
{
    const __m256 limit = splat(88);
    const __m256 most = bounded_exp(_mm256_min_ps(limit, x));

    if (!_mm256_movemask_ps(_mm256_cmp_ps(x, limit, _CMP_GT_OQ)))
        return most;
    return most * bounded_exp(clamp(x - limit, splat(0), limit));
}

INLINE __m256 sigmoid_lanes(__m256 x)
{
    const __m256 small = bounded_exp(-magnitude(x));

    return _mm256_blendv_ps(splat(1), small, x) / (small + 1);
}

/* Through exp(2x) - 1, which keeps its precision near 0. */
INLINE __m256 tanh_lanes(__m256 x)
{
    const exponential e = split_exp(_mm256_min_ps(splat(10), magnitude(x)) * 2);
    const __m256 grown = _mm256_fmadd_ps(e.power, e.excess, e.power - 1);

    return with_sign_of(x, grown / (grown + 2));
}

/* For x from 0. A least-squares fit of erfc(x) * exp(x^2) / t in t = 2 / (2 + x), to 6e-8. */
INLINE __m256 erfc_lanes(__m256 x)
{
    static const float fit[] = {-0.060107179F, 0.289439678F,   -0.496818304F,
                                0.288504422F,  -0.0333929993F, 0.205358401F,
                                0.242479771F,  0.282453805F,   0.282082349F};
    const __m256 t = 2 / (x + 2);

    return polynomial(t, fit, 9) * t * bounded_exp(-x * x);
}

/* Below 1, a least-squares fit of erf(x) / x in x^2, to 1e-7. */
INLINE __m256 erf_lanes(__m256 x)
{
    static const float fit[] = {-0.000566787727F, 0.00492739445F, -0.0267208759F,
                                0.112805784F,     -0.376123905F,  1.12837911F};
    const __m256 size = _mm256_min_ps(splat(4), magnitude(x));
    const __m256 near = polynomial(size * size, fit, 6) * size;

    return with_sign_of(x, if_below(size, splat(1), near, 1 - erfc_lanes(size)));
}

INLINE __m256 gelu_lanes(__m256 x)
{
    const __m256 tail = erfc_lanes(magnitude(x) * (float)M_SQRT1_2) * 0.5F;

    return x * _mm256_blendv_ps(1 - tail, tail, x);
}

#endif
