#include "tensor/minifloat.h"

#include <math.h>

enum { E8M0_BIAS = 127, E8M0_LARGEST = 0xfe, E8M0_NAN = 0xff };

typedef struct format {
    int mantissa_bits, bias;
    uint8_t sign, largest; /* the sign's bit, and the code of the largest finite value */
    uint8_t infinity;      /* 0 where there is none */
    uint8_t nan;           /* the sign's bit where NaN takes the place of -0; 0 for none */
} format;

static const format formats[PTQ_DTYPE_COUNT] = {
    [PTQ_F8E4M3] = {3, 7, 0x80, 0x7e, .nan = 0x7f},
    [PTQ_F8E4M3FNUZ] = {3, 8, 0x80, 0x7f, .nan = 0x80},
    [PTQ_F8E5M2] = {2, 15, 0x80, 0x7b, .infinity = 0x7c, .nan = 0x7e},
    [PTQ_F8E5M2FNUZ] = {2, 16, 0x80, 0x7f, .nan = 0x80},
    [PTQ_F8E8M0] = {.largest = E8M0_LARGEST},
    [PTQ_F4E2M1] = {1, 1, 0x8, 0x7, .nan = 0},
};

float ptq_minifloat_value(ptq_dtype type, uint8_t code)
{
    const format *f = &formats[type];

    if (type == PTQ_F8E8M0)
        return code == E8M0_NAN ? NAN : ldexpf(1, code - E8M0_BIAS);

    const int magnitude = code & (f->sign - 1);
    const float sign = code & f->sign ? -1 : 1;
    if (magnitude > f->largest || (code == f->sign && f->nan == f->sign))
        return copysignf(f->infinity && magnitude == f->infinity ? INFINITY : NAN, sign);

    /* Subnormals have the steps of exponent 1, and no leading one. */
    const int exponent = PTQ_MAX(magnitude >> f->mantissa_bits, 1);
    const int steps = magnitude - ((exponent - 1) << f->mantissa_bits);
    return sign * ldexpf((float)steps, exponent - f->bias - f->mantissa_bits);
}

float ptq_minifloat_largest(ptq_dtype type)
{
    return ptq_minifloat_value(type, formats[type].largest);
}

/* The code without its sign, as if the exponent had no upper end. */
static int round_magnitude(const format *f, double magnitude)
{
    const double beyond_every_type = 0x1p20, bounded = fmin(magnitude, beyond_every_type);
    const int exponent = bounded > 0 ? PTQ_MAX(ilogb(bounded) + f->bias, 1) : 1;
    const int steps = (int)rint(ldexp(bounded, f->bias + f->mantissa_bits - exponent));

    return ((exponent - 1) << f->mantissa_bits) + steps;
}

uint8_t ptq_minifloat_code(ptq_dtype type, double value, bool saturate)
{
    const format *f = &formats[type];
    const uint8_t sign = signbit(value) ? f->sign : 0;

    if (type == PTQ_F8E8M0)
        return ptq_e8m0_code(value, PTQ_POWER_UP, saturate);
    if (isnan(value))
        return sign | f->nan;

    const int magnitude = round_magnitude(f, fabs(value));
    if (!magnitude && f->nan == f->sign)
        return 0;
    if (magnitude <= f->largest)
        return sign | magnitude;
    if (saturate || !f->nan)
        return sign | f->largest;
    return sign | (f->infinity ? f->infinity : f->nan);
}

uint8_t ptq_e8m0_code(double value, ptq_power_rounding rounding, bool saturate)
{
    const double magnitude = fabs(value);

    if (isnan(value))
        return E8M0_NAN;
    if (magnitude < ldexp(1, -E8M0_BIAS))
        return saturate ? 0 : E8M0_NAN;
    if (magnitude > ldexp(1, E8M0_BIAS))
        return saturate ? E8M0_LARGEST : E8M0_NAN;

    const int exponent = ilogb(magnitude);
    const double mantissa = ldexp(magnitude, -exponent);
    const bool up =
        rounding == PTQ_POWER_UP ? mantissa > 1 : rounding == PTQ_POWER_NEAREST && mantissa >= 1.5;
    return (uint8_t)(exponent + up + E8M0_BIAS);
}
