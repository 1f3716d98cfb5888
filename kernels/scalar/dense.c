#include "kernels/dense.h"

#include <math.h>
#include <string.h>

enum { COLUMNS = 16, STEPS = 256 };

/* Lets NaN through. */
static float clamp(float value, float min, float max)
{
    value = value < min ? min : value;
    return value > max ? max : value;
}

static void gemm_f32(const ptq_gemm_block *b)
{
    for (size_t r = 0; r < b->row_count; r++) {
        const float *weights = b->weights;
        float *out = (float *)b->sums + r * b->sums_stride;
        float sums[COLUMNS] = {0};

        memcpy(sums, (const float *)b->start + r * b->start_stride, b->columns * sizeof *sums);
        for (size_t s = 0; s < b->step_count; s++, weights += COLUMNS) {
            const float value = *(const float *)(b->input + b->rows[r] + b->steps[s]);

            for (size_t c = 0; c < COLUMNS; c++)
                sums[c] += value * weights[c];
        }
        for (size_t c = 0; c < b->columns; c++)
            out[c] = clamp(sums[c], b->min, b->max);
    }
}

static float add_taps(const ptq_depthwise_block *b, size_t pixel, size_t channel, float sum)
{
    const float *input = b->input + pixel * b->input_stride + channel;

    for (size_t t = 0; t < b->tap_count; t++)
        sum += input[b->taps[t]] * b->weights[t * b->weight_stride + channel];
    return sum;
}

static void depthwise_f32(const ptq_depthwise_block *b)
{
    const float *bias = b->bias;
    float *out = b->sums;

    for (size_t p = 0; p < b->pixels; p++)
        for (size_t c = 0; c < b->channels; c++)
            *out++ = clamp(add_taps(b, p, c, bias[c]), b->min, b->max);
}

static void depthwise_line(const ptq_depthwise_line *l)
{
    for (size_t p = 0; p < l->out_width; p++) {
        float *sums = memcpy(l->out + p * l->channels, l->bias, l->channels * sizeof *sums);

        for (size_t tap = 0; tap < l->lines * l->taps; tap++) {
            const size_t x = p * l->stride - l->pad + tap % l->taps;
            const size_t at = (tap / l->taps * l->in_width + x) * l->channels;

            for (size_t c = 0; x < l->in_width && c < l->channels; c++)
                sums[c] += l->input[at + c] * l->weights[tap * l->weight_stride + c];
        }
        for (size_t c = 0; c < l->channels; c++)
            sums[c] = clamp(sums[c], l->min, l->max);
    }
}

const ptq_dense_kernels ptq_dense_scalar = {
    .gemm_f32 = {.lanes = COLUMNS, .columns = COLUMNS, .steps = STEPS, .run = gemm_f32},
    .depthwise_f32 = depthwise_f32,
    .depthwise_line = depthwise_line,
    .winograd = ptq_winograd_scalar,
    .try_steps = ptq_try_steps_scalar,
};
