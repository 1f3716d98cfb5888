#include "kernels/vector.h"

#include <math.h>
#include <string.h>

/* Ties go to even, and NaN to `min`. */
static int32_t round_within(float x, float min, float max)
{
    const float raised = x > min ? x : min;

    return (int32_t)lrintf(raised < max ? raised : max);
}

static void quantize(uint8_t *y, const float *x, size_t count, const ptq_coding *coding)
{
    const ptq_coding c = *coding;

    for (size_t i = 0; i < count; i++)
        y[i] = (round_within(x[i] / c.scale, c.min - c.zero, c.max - c.zero) + c.zero) ^ c.flip;
}

static void quantize_by(uint8_t *y, const float *x, size_t count, float inverse,
                        const ptq_coding *coding)
{
    const ptq_coding c = *coding;

    for (size_t i = 0; i < count; i++)
        y[i] = (round_within(x[i] * inverse, c.min - c.zero, c.max - c.zero) + c.zero) ^ c.flip;
}

static void dequantize(float *y, const uint8_t *x, size_t count, const ptq_coding *coding)
{
    const ptq_coding c = *coding;

    for (size_t i = 0; i < count; i++)
        y[i] = (float)((x[i] ^ c.flip) - c.zero) * c.scale;
}

static void look_up(uint8_t *y, const uint8_t *x, size_t count, const uint8_t table[256])
{
    for (size_t i = 0; i < count; i++)
        y[i] = table[x[i]];
}

static void add_codes(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                      const ptq_code_sum *sum)
{
    const ptq_code_sum s = *sum;

    for (size_t i = 0; i < count; i++)
        y[i] = round_within(fmaf(a[i], s.a_factor, fmaf(b[i], s.b_factor, s.offset)), s.codes.min,
                            s.codes.max);
}

static void add_codes_fixed(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                            const ptq_fixed_sum *sum)
{
    const ptq_fixed_sum s = *sum;

    for (size_t i = 0; i < count; i++) {
        const int32_t code =
            ((a[i] * s.a_factor + b[i] * s.b_factor + s.offset) >> s.shift) + s.codes.zero;

        y[i] = code < s.codes.min ? s.codes.min : code < s.codes.max ? code : s.codes.max;
    }
}

static void multiply_codes(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                           const ptq_code_product *product)
{
    const ptq_code_product p = *product;

    for (size_t i = 0; i < count; i++)
        y[i] = round_within((float)((a[i] - p.a_zero) * (b[i] - p.b_zero)) * p.factor + p.offset,
                            p.codes.min, p.codes.max) +
               p.zero;
}

static void sum_codes(uint32_t *sums, const uint8_t *x, size_t pixels, size_t channels)
{
    memset(sums, 0, channels * sizeof *sums);
    for (size_t pixel = 0; pixel < pixels; pixel++)
        for (size_t c = 0; c < channels; c++)
            sums[c] += x[pixel * channels + c];
}

void ptq_scalar_max_pool_codes(uint8_t *y, const ptq_taps *taps, uint8_t flip)
{
    const size_t channels = taps->channels;

    memset(y, flip, channels);
    for (size_t tap = 0; tap < taps->count; tap++) {
        const uint8_t *x = taps->pixels[tap];

        for (size_t c = 0; c < channels; c++)
            y[c] = (x[c] ^ flip) > (y[c] ^ flip) ? x[c] : y[c];
    }
}

static void average_pool_codes(uint8_t *y, const ptq_taps *taps, float divisor,
                               const ptq_coding *in, const ptq_coding *out)
{
    for (size_t c = 0; c < taps->channels; c++) {
        float sum = 0;

        for (size_t tap = 0; tap < taps->count; tap++)
            sum += (float)(((const uint8_t *)taps->pixels[tap])[c] - in->zero) * in->scale;
        y[c] = round_within(sum / divisor / out->scale + (float)out->zero, out->min, out->max);
    }
}

void ptq_scalar_enter_codes(ptq_vector_kernels *kernels)
{
    kernels->quantize = quantize;
    kernels->quantize_by = quantize_by;
    kernels->dequantize = dequantize;
    kernels->look_up = look_up;
    kernels->add_codes = add_codes;
    kernels->add_codes_fixed = add_codes_fixed;
    kernels->multiply_codes = multiply_codes;
    kernels->sum_codes = sum_codes;
    kernels->max_pool_codes = ptq_scalar_max_pool_codes;
    kernels->average_pool_codes = average_pool_codes;
}
