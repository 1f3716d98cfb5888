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

static int8_t signed_nibble(unsigned bits)
{
    return (int8_t)((int)((bits & 15) ^ 8) - 8);
}

static inline void gemm_codes(const ptq_gemm_block *b, bool nibbles)
{
    enum { STEP_CODES = COLUMNS * PTQ_STEP_BYTES, HALF = STEP_CODES / 2 };

    for (size_t r = 0; r < b->row_count; r++) {
        const uint8_t *packed = b->weights;
        uint32_t sums[COLUMNS] = {0};

        memcpy(sums, (const int32_t *)b->start + r * b->start_stride, b->columns * sizeof *sums);
        for (size_t s = 0; s < b->step_count; s++, packed += nibbles ? HALF : STEP_CODES) {
            const uint8_t *x = b->input + b->rows[r] + b->steps[s];
            int8_t unpacked[STEP_CODES];
            const int8_t *w = nibbles ? unpacked : (const int8_t *)packed;

            for (size_t i = 0; nibbles && i < HALF; i++) {
                unpacked[i] = signed_nibble(packed[i]);
                unpacked[HALF + i] = signed_nibble(packed[i] >> 4);
            }
            for (size_t c = 0; c < COLUMNS; c++, w += PTQ_STEP_BYTES)
                sums[c] += (uint32_t)(x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3]);
        }
        memcpy((int32_t *)b->sums + r * b->sums_stride, sums, b->columns * sizeof *sums);
    }
}

static void gemm_u8s8(const ptq_gemm_block *block)
{
    gemm_codes(block, false);
}

static void gemm_u8s4(const ptq_gemm_block *block)
{
    gemm_codes(block, true);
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

static void depthwise_i32(const ptq_depthwise_block *b)
{
    const uint32_t *bias = b->bias;
    uint32_t *out = b->sums;

    for (size_t p = 0; p < b->pixels; p++)
        for (size_t c = 0; c < b->channels; c++)
            *out++ = bias[c] + (uint32_t)(int32_t)add_taps(b, p, c, 0);
}

static float scaled(const ptq_scale_block *b, size_t row, size_t column)
{
    return (float)b->sums[row * b->sums_stride + column] * b->scales[column];
}

static void scale_to_u8(const ptq_scale_block *b)
{
    uint8_t *out = b->out;

    for (size_t r = 0; r < b->rows; r++, out += b->out_stride)
        for (size_t c = 0; c < b->columns; c++) {
            const float value = clamp(scaled(b, r, c), b->min, b->max);

            out[c] = (uint8_t)(lrintf(isnan(value) ? b->min : value) + b->zero);
        }
}

static void scale_to_f32(const ptq_scale_block *b)
{
    float *out = b->out;

    for (size_t r = 0; r < b->rows; r++, out += b->out_stride)
        for (size_t c = 0; c < b->columns; c++)
            out[c] = clamp(scaled(b, r, c), b->min, b->max);
}

static void centre_u8(float *out, const uint8_t *codes, size_t count, int32_t zero)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)(codes[i] - zero);
}

const ptq_dense_kernels ptq_dense_scalar = {
    .gemm_f32 = {.lanes = COLUMNS, .columns = COLUMNS, .steps = STEPS, .run = gemm_f32},
    .gemm_u8s8 = {.lanes = COLUMNS, .columns = COLUMNS, .steps = STEPS, .run = gemm_u8s8},
    .gemm_u8s4 =
        {.nibbles = true, .lanes = COLUMNS, .columns = COLUMNS, .steps = STEPS, .run = gemm_u8s4},
    .depthwise_f32 = depthwise_f32,
    .depthwise_line = depthwise_line,
    .winograd = ptq_winograd_scalar,
    .depthwise_i32 = depthwise_i32,
    .scale_to_u8 = scale_to_u8,
    .scale_to_f32 = scale_to_f32,
    .centre_u8 = centre_u8,
};
