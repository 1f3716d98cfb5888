#include "base/exact_sum.h"

#include "base/sizes.h"

#include <float.h>
#include <math.h>
#include <string.h>

void ptq_exact_sum_add(ptq_exact_sum *sum, float term)
{
    const float magnitude = isfinite(term) ? fabsf(term) : FLT_MAX;
    const int64_t sign = term < 0 ? -1 : 1;
    uint32_t bits;

    memcpy(&bits, &magnitude, sizeof bits);
    const uint32_t exponent = bits >> 23;
    const uint64_t mantissa = (bits & 0x7fffff) | (exponent ? 0x800000 : 0);
    const uint32_t shift = exponent ? exponent - 1 : 0; /* in units of 2^-149 */
    const uint64_t placed = mantissa << shift % 32;

    sum->limbs[shift / 32] += sign * (int64_t)(placed & UINT32_MAX);
    sum->limbs[shift / 32 + 1] += sign * (int64_t)(placed >> 32);
}

void ptq_exact_sum_merge(ptq_exact_sum *sum, const ptq_exact_sum *other)
{
    /* Unsigned, so that no sum read from a file can overflow. */
    for (size_t i = 0; i < PTQ_COUNT(sum->limbs); i++)
        sum->limbs[i] = (int64_t)((uint64_t)sum->limbs[i] + (uint64_t)other->limbs[i]);
}

double ptq_exact_sum_value(const ptq_exact_sum *sum)
{
    double value = 0;

    for (size_t i = PTQ_COUNT(sum->limbs); i-- > 0;)
        value = value * 0x1p32 + (double)sum->limbs[i];
    return value * 0x1p-149;
}
