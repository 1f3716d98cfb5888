#include "kernels/vector.h"

#include <math.h>

static void quantize_wide(int32_t *y, const float *x, size_t count, const ptq_wide_coding *coding)
{
    const ptq_wide_coding c = *coding;

    for (size_t i = 0; i < count; i++) {
        const float code = rintf(x[i] / c.scales[i * c.step]) + (float)c.zeros[i * c.step];

        y[i] = (int32_t)(code > c.codes.min ? fminf(code, c.codes.max) : c.codes.min);
    }
}

static void dequantize_wide(float *y, const int32_t *x, size_t count, const ptq_wide_coding *coding)
{
    const ptq_wide_coding c = *coding;

    for (size_t i = 0; i < count; i++)
        y[i] = (float)(x[i] - c.zeros[i * c.step]) * c.scales[i * c.step];
}

void ptq_scalar_enter_wide(ptq_vector_kernels *kernels)
{
    kernels->quantize_wide = quantize_wide;
    kernels->dequantize_wide = dequantize_wide;
}
