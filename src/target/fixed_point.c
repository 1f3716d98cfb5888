#include "target/fixed_point.h"

#include "target/encoding.h"

/* No runtime takes a larger factor; a file that has one only needs to be safe. */
enum { LARGEST_EXPONENT = 30 };

static int32_t saturated(int64_t x)
{
    return (int32_t)PTQ_MIN(PTQ_MAX(x, INT32_MIN), INT32_MAX);
}

static int32_t fixed(double real, int whole_bits)
{
    return ptq_whole_steps(round(ldexp(real, 31 - whole_bits)));
}

ptq_factor ptq_factor_of(double real)
{
    int exponent = 0;
    double mantissa = isfinite(real) ? round(ldexp(frexp(real, &exponent), 31)) : 0;

    if (mantissa > INT32_MAX) {
        mantissa /= 2;
        exponent++;
    }
    if (exponent < -31)
        return (ptq_factor){.real = real};
    return (ptq_factor){real, (int32_t)mantissa, PTQ_MIN(exponent, LARGEST_EXPONENT)};
}

int64_t ptq_shift_up(int64_t x, int bits)
{
    return (x + ((int64_t)1 << bits) / 2) >> bits;
}

int64_t ptq_shift_away(int64_t x, int bits)
{
    return ptq_shift_up(x - (x < 0 && bits), bits);
}

int32_t ptq_fixed_product(int32_t a, int32_t b)
{
    return saturated(ptq_shift_up((int64_t)a * b, 31));
}

static int32_t before_right_shift(int64_t x, const ptq_factor *factor)
{
    const int64_t raised = saturated(x) * ((int64_t)1 << PTQ_MAX(factor->exponent, 0));

    return ptq_fixed_product(saturated(raised), factor->mantissa);
}

int64_t ptq_scale_twice_rounded(int64_t x, const ptq_factor *factor)
{
    return ptq_shift_away(before_right_shift(x, factor), PTQ_MAX(-factor->exponent, 0));
}

int64_t ptq_scale_twice_up(int64_t x, const ptq_factor *factor)
{
    return ptq_shift_up(before_right_shift(x, factor), PTQ_MAX(-factor->exponent, 0));
}

int32_t ptq_short_mantissa(const ptq_factor *factor)
{
    return (int32_t)PTQ_MIN(ptq_shift_up(factor->mantissa, 16), INT16_MAX);
}

int64_t ptq_scale_short(int64_t x, const ptq_factor *factor)
{
    const int64_t limit = (int64_t)1 << 47;

    return ptq_shift_up(PTQ_MIN(PTQ_MAX(x, -limit), limit) * ptq_short_mantissa(factor),
                        PTQ_MAX(15 - factor->exponent, 0));
}

int64_t ptq_scale_in_double(int64_t x, const ptq_factor *factor)
{
    return ptq_whole_steps(round((double)x * factor->real));
}

/* For a Q0 from -1/4 up to 0: four terms of the series around -1/8. */
static int32_t exp_of_last_quarter(int32_t q0)
{
    const int32_t centre = fixed(exp(-0.125), 0), x = q0 + fixed(0.125, 0);
    const int32_t x2 = ptq_fixed_product(x, x), x3 = ptq_fixed_product(x2, x);
    const int32_t x4_over_4 = (int32_t)ptq_shift_away(ptq_fixed_product(x2, x2), 2);
    const int32_t higher =
        (int32_t)ptq_shift_away(ptq_fixed_product(x4_over_4 + x3, fixed(1.0 / 3, 0)) + x2, 1);

    return saturated((int64_t)centre + ptq_fixed_product(centre, x + higher));
}

int32_t ptq_fixed_exp(int32_t x, int whole_bits)
{
    const int32_t quarter = fixed(0.25, whole_bits), last = (x & (quarter - 1)) - quarter;
    int32_t result = exp_of_last_quarter(last * (1 << whole_bits));

    if (!x)
        return INT32_MAX;
    for (int64_t bit = 0, quarters = ((int64_t)last - x) / quarter; quarters; bit++, quarters /= 2)
        if (quarters % 2)
            result = ptq_fixed_product(result, fixed(exp(-ldexp(0.25, (int)bit)), 0));
    return result;
}

/* 2 / (1 + x) as a Q2, by three of Newton's steps. */
static int32_t two_over_one_plus(int32_t q0)
{
    const int32_t half = (int32_t)(((int64_t)q0 + INT32_MAX + 1) / 2);
    int32_t y = fixed(48.0 / 17, 2) + ptq_fixed_product(half, fixed(-32.0 / 17, 2));

    for (int step = 0; step < 3; step++)
        y += 4 * ptq_fixed_product(y, fixed(1, 2) - ptq_fixed_product(half, y));
    return y;
}

int32_t ptq_fixed_one_over_one_plus(int32_t q0)
{
    return saturated((int64_t)two_over_one_plus(q0) * 2);
}

static int32_t negative_size(int32_t x)
{
    return x < 0 ? x : -x;
}

int32_t ptq_fixed_logistic(int32_t q4)
{
    const int32_t upper = ptq_fixed_one_over_one_plus(ptq_fixed_exp(negative_size(q4), 4));

    return q4 > 0 ? upper : q4 < 0 ? INT32_MAX - upper : fixed(0.5, 0);
}

int32_t ptq_fixed_tanh(int32_t q4)
{
    /* Read as a Q5, the same bits are twice the number. */
    const int32_t power = ptq_fixed_exp(negative_size(q4), 5);
    const int32_t size = saturated(((int64_t)two_over_one_plus(power) - fixed(1, 2)) * 4);

    return q4 > 0 ? size : q4 < 0 ? -size : 0;
}
