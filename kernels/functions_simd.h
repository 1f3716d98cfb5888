/* Elementary functions and softmax, written once for any vector width.
 *
 * The file that includes this supplies the types `floats` and `bits` of LANES elements, and the few
 * operations that C's vector operators lack. `smaller` and `larger` give their second operand when
 * either is NaN, so x always comes second. */
#ifndef PTQ_KERNELS_FUNCTIONS_SIMD_H
#define PTQ_KERNELS_FUNCTIONS_SIMD_H

#include "kernels/vector.h"

#include <math.h>

INLINE floats clamp(floats x, floats min, floats max)
{
    return smaller(max, larger(min, x));
}

INLINE floats magnitude(floats x)
{
    return (floats)((bits)x & INT32_MAX);
}

/* `value` is not negative. */
INLINE floats with_sign_of(floats x, floats value)
{
    return (floats)((bits)value | ((bits)x & 0x80000000U));
}

/* Coefficients run from the highest power down. */
INLINE floats polynomial(floats x, const float *coefficients, size_t count)
{
    floats sum = splat(coefficients[0]);

#pragma GCC unroll 16
    for (size_t i = 1; i < count; i++)
        sum = multiply_then_add(sum, x, splat(coefficients[i]));
    return sum;
}

/* exp(x) = power * (1 + excess), where the power is 2^n. */
typedef struct exponential {
    floats power, excess;
} exponential;

INLINE exponential split_exp(floats x)
{
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F};
    const floats rounder = splat(0x1.8p23F + 127); /* leaves n's biased exponent in the low bits */
    const floats rounded = multiply_then_add(x, splat((float)M_LOG2E), rounder);
    const floats n = rounded - rounder;
    const floats coarse = multiply_then_add(n, splat((float)-M_LN2), x);
    const floats rest = multiply_then_add(n, splat((float)((float)M_LN2 - M_LN2)), coarse);

    return (exponential){(floats)((bits)rounded << 23),
                         multiply_then_add(polynomial(rest, taylor, 6), rest * rest, rest)};
}

/* For x up to 88. Subnormal results, which are slow to make, become 0. */
INLINE floats bounded_exp(floats x)
{
    const exponential e = split_exp(larger(splat(-87.3F), x));

    return if_below(x, splat(-87.3F), splat(0), multiply_then_add(e.power, e.excess, e.power));
}

INLINE floats exp_lanes(floats x)
{
    const floats limit = splat(88);
    const floats most = bounded_exp(smaller(limit, x));

    if (!any_above(x, limit))
        return most;
    return most * bounded_exp(clamp(x - limit, splat(0), limit));
}

INLINE floats sigmoid_lanes(floats x)
{
    const floats small = bounded_exp(-magnitude(x));

    return if_below(x, splat(0), small, splat(1)) / (small + 1);
}

/* Through exp(2x) - 1, which keeps its precision near 0. */
INLINE floats tanh_lanes(floats x)
{
    const exponential e = split_exp(smaller(splat(10), magnitude(x)) * 2);
    const floats grown = multiply_then_add(e.power, e.excess, e.power - 1);

    return with_sign_of(x, grown / (grown + 2));
}

/* For x from 0. A least-squares fit of erfc(x) * exp(x^2) / t in t = 2 / (2 + x), to 6e-8. */
INLINE floats erfc_lanes(floats x)
{
    static const float fit[] = {-0.060107179F, 0.289439678F,   -0.496818304F,
                                0.288504422F,  -0.0333929993F, 0.205358401F,
                                0.242479771F,  0.282453805F,   0.282082349F};
    const floats t = 2 / (x + 2);

    return polynomial(t, fit, 9) * t * bounded_exp(-x * x);
}

/* A rational fit of erf(x) / x in x^2, to 2e-8, as far as where a float's erf becomes 1. */
INLINE floats erf_lanes(floats x)
{
    static const float above[] = {2.05008837e-06F, 0.000284883048F, 0.00376562378F,
                                  0.0527487472F,   0.190406606F,    1.12837911F};
    static const float below[] = {3.80917409e-05F, 0.00116253749F, 0.0149692306F,
                                  0.114109173F,    0.502076209F,   1};
    const floats size = smaller(splat(3.92F), magnitude(x)), square = size * size;
    const floats ratio = size * polynomial(square, above, 6) / polynomial(square, below, 6);

    return with_sign_of(x, smaller(splat(1), ratio));
}

INLINE floats gelu_lanes(floats x)
{
    const floats tail = erfc_lanes(magnitude(x) * (float)M_SQRT1_2) * 0.5F;

    return x * if_below(x, splat(0), tail, 1 - tail);
}

INLINE floats unary_lanes(floats x, ptq_unary kind, floats alpha, floats beta)
{
    switch (kind) {
    case PTQ_UNARY_ABS:
        return magnitude(x);
    case PTQ_UNARY_CLAMP:
        return clamp(x, alpha, beta);
    case PTQ_UNARY_CUBE:
        return x * x * x;
    case PTQ_UNARY_ERF:
        return erf_lanes(x);
    case PTQ_UNARY_EXP:
        return exp_lanes(x - alpha);
    case PTQ_UNARY_GELU:
        return gelu_lanes(x);
    case PTQ_UNARY_GELU_TANH:
        return x * sigmoid_lanes(x * (PTQ_GELU_LINEAR + PTQ_GELU_CUBIC * (x * x)));
    case PTQ_UNARY_HARD_SIGMOID:
        return clamp(alpha * x + beta, splat(0), splat(1));
    case PTQ_UNARY_HARD_SWISH:
        return x * clamp(alpha * x + beta, splat(0), splat(1));
    case PTQ_UNARY_LEAKY_RELU:
        return if_below(x, splat(0), alpha * x, x);
    case PTQ_UNARY_RECIPROCAL:
        return 1 / x;
    case PTQ_UNARY_RESCALE:
        return (x - alpha) * beta;
    case PTQ_UNARY_SIGMOID:
        return sigmoid_lanes(x);
    case PTQ_UNARY_SQRT:
        return square_root(x);
    case PTQ_UNARY_SQUARE:
        return x * x;
    case PTQ_UNARY_SWISH:
        return x * sigmoid_lanes(alpha * x);
    default:
        return tanh_lanes(x);
    }
}

INLINE void unary_loop(float *y, const float *x, size_t count, ptq_unary kind, ptq_function f)
{
    const floats alpha = splat(f.alpha), beta = splat(f.beta);

    for (; count >= LANES; count -= LANES, x += LANES, y += LANES)
        store_floats(y, unary_lanes(load_floats(x, LANES), kind, alpha, beta), LANES);
    if (count)
        store_floats(y, unary_lanes(load_floats(x, count), kind, alpha, beta), count);
}

/* Unrolling gives each kind a loop of its own, with no choice left inside it. */
static void unary(float *y, const float *x, size_t count, ptq_function function)
{
#pragma GCC unroll 32
    for (ptq_unary kind = 0; kind < PTQ_UNARY_COUNT; kind++)
        if (kind == function.kind)
            unary_loop(y, x, count, kind, function);
}

/* Lanes past the end are minus infinity. */
INLINE floats load_scores(const float *x, size_t left)
{
    static const float places[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

    if (left >= LANES)
        return load_floats(x, LANES);
    return if_below(load_floats(places, LANES), splat((float)left), load_floats(x, left),
                    splat(-INFINITY));
}

static float softmax(float *y, const float *x, size_t count, float sink)
{
    floats most = splat(sink), sums = splat(0);

    for (size_t i = 0; i < count; i += LANES)
        most = larger(load_scores(x + i, count - i), most);

    const float max = largest_lane(most);
    const float of_sink = sink > -INFINITY ? expf(sink - max) : 0;
    if (count <= LANES) { /* to load what a partial store has just written would stall */
        const floats powers = bounded_exp(load_scores(x, count) - max);

        store_floats(y, powers * (1 / (sum_of_lanes(powers) + of_sink)), count);
        return max;
    }
    for (size_t i = 0; i < count; i += LANES) {
        const floats powers = bounded_exp(load_scores(x + i, count - i) - max);

        sums += powers;
        store_floats(y + i, powers, count - i);
    }

    const float factor = 1 / (sum_of_lanes(sums) + of_sink);
    for (size_t i = 0; i < count; i += LANES)
        store_floats(y + i, load_floats(y + i, count - i) * factor, count - i);
    return max;
}

#endif
