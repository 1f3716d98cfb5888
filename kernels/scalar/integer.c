#include "kernels/integer.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { COLUMNS = 16, WORD = sizeof(uint32_t) };

/* Lets NaN through. */
static float clamp(float value, float min, float max)
{
    value = value < min ? min : value;
    return value > max ? max : value;
}

static void finish_one(const ptq_results *r, int32_t sum, size_t row, size_t column)
{
    const size_t at = row * r->stride + column;

    if (r->kind == PTQ_AS_SUMS) {
        ((int32_t *)r->out)[at] = sum;
        return;
    }
    const float real = (float)sum * r->scales[column];
    if (r->kind == PTQ_AS_FLOATS)
        ((float *)r->out)[at] = clamp(real, r->min, r->max);
    else
        ((uint8_t *)r->out)[at] =
            (uint8_t)(lrintf(isnan(real) ? r->min : clamp(real, r->min, r->max)) + r->zero);
}

static void finish(const ptq_results *results, const int32_t *sums, size_t stride, size_t rows,
                   size_t columns)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            finish_one(results, sums[row * stride + column], row, column);
}

static void unpack_nibbles(int8_t *to, const uint8_t *from, size_t bytes, size_t half)
{
    for (size_t done = 0; done < bytes; done += half, from += half, to += 2 * half)
        for (size_t i = 0; i < half; i++) {
            to[i] = (int8_t)(((from[i] & 15) ^ 8) - 8);
            to[half + i] = (int8_t)((from[i] >> 4 ^ 8) - 8);
        }
}

INLINE uint32_t word_product(const ptq_code_kernel *kernel, const uint8_t *x, const int8_t *w)
{
    int16_t inputs[2], weights[2];
    int sum = 0;

    if (kernel->word == PTQ_INT16_WORD) {
        memcpy(inputs, x, sizeof inputs);
        memcpy(weights, w, sizeof weights);
        return (uint32_t)(inputs[0] * weights[0]) + (uint32_t)(inputs[1] * weights[1]);
    }
    for (int i = 0; i < WORD; i++)
        sum += (x[i] - kernel->centre) * w[i];
    return (uint32_t)sum;
}

INLINE void multiply(const ptq_code_kernel *kernel, const ptq_code_block *b)
{
    const size_t step_bytes = ptq_code_step_bytes(kernel, b->columns);

    for (size_t r = 0; r < b->row_count; r++) {
        const uint8_t *packed = b->weights;
        uint32_t sums[PTQ_MOST_CODE_COLUMNS];

        memcpy(sums, b->bias, b->columns * sizeof *sums);
        for (size_t s = 0; s < b->step_count + b->listed_count; s++, packed += step_bytes) {
            const size_t step = s < b->step_count ? s : b->listed[s - b->step_count];
            const uint8_t *x = b->input + b->rows[r] + b->steps[step];
            int8_t unpacked[PTQ_MOST_CODE_COLUMNS * WORD];
            const int8_t *w = kernel->word == PTQ_INT4_WORD ? unpacked : (const int8_t *)packed;

            if (kernel->word == PTQ_INT4_WORD)
                unpack_nibbles(unpacked, packed, step_bytes, kernel->lanes * WORD / 2);
            for (size_t c = 0; c < b->columns; c++)
                sums[c] +=
                    word_product(kernel, x + (kernel->depthwise ? c * WORD : 0), w + c * WORD);
        }
        for (size_t c = 0; c < b->columns; c++)
            finish_one(&b->results, (int32_t)sums[c], r, c);
    }
}

void ptq_scalar_multiply_codes(const ptq_code_kernel *kernel, const ptq_code_block *block)
{
    multiply(kernel, block);
}

void ptq_scalar_interleave(ptq_word word, uint32_t *out, const uint8_t *const *lines, size_t count)
{
    const size_t length = ptq_word_length(word);

    memset(out, 0, count * sizeof *out);
    for (size_t line = 0; line < length; line++)
        for (size_t i = 0; i < count; i++)
            out[i] |= (uint32_t)lines[line][i] << line * 32 / length;
}

static void multiply_int8(const ptq_code_block *block)
{
    multiply(&ptq_integer_scalar.int8, block);
}

static void multiply_int4(const ptq_code_block *block)
{
    multiply(&ptq_integer_scalar.int4, block);
}

static void multiply_depthwise(const ptq_code_block *block)
{
    multiply(&ptq_integer_scalar.depthwise, block);
}

static void interleave(uint32_t *out, const uint8_t *const *lines, size_t count)
{
    ptq_scalar_interleave(PTQ_INT8_WORD, out, lines, count);
}

const ptq_integer_kernels ptq_integer_scalar = {
    .int8 = {PTQ_INT8_WORD, .lanes = COLUMNS, .columns = COLUMNS, .run = multiply_int8},
    .int4 = {PTQ_INT4_WORD, .lanes = COLUMNS, .columns = COLUMNS, .run = multiply_int4},
    .depthwise = {PTQ_INT8_WORD, .depthwise = true, .lanes = COLUMNS, .columns = COLUMNS,
                  .run = multiply_depthwise},
    .interleave = interleave,
    .finish = finish,
};
