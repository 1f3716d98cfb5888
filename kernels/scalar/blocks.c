#include "kernels/blocks.h"

#include <math.h>
#include <string.h>

enum { COLUMNS = 16 };

static float parameter(const uint32_t *block, size_t row, size_t column)
{
    float value;

    memcpy(&value, block + row * COLUMNS + column, sizeof value);
    return value;
}

static int32_t weight(const uint32_t *block, ptq_block_format format, size_t k, size_t column)
{
    const size_t bits = ptq_block_stored_bits(format);
    const uint32_t word = block[(PTQ_FIRST_CODE_ROW + k * bits / 32) * COLUMNS + column];

    return (int32_t)(word >> k * bits % 32 & ((1U << bits) - 1));
}

static void round_blocks(ptq_block_input out, const float *x, size_t blocks,
                         ptq_block_format format)
{
    for (size_t b = 0; b < blocks; b++, x += format.length, out.codes += format.length) {
        float largest = 0, sum = 0;

        for (size_t k = 0; k < format.length; k++)
            largest = fabsf(x[k]) > largest || isnan(x[k]) ? fabsf(x[k]) : largest;

        const float factor = largest != 0 ? INT8_MAX / largest : 0;
        for (size_t k = 0; k < format.length; k++) {
            const float code = isfinite(x[k] * factor) ? rintf(x[k] * factor) : INT8_MIN;

            out.codes[ptq_block_place(format, k)] = (int8_t)code;
            sum += code;
        }
        out.summaries[b] = (ptq_block_summary){largest / INT8_MAX, sum};
    }
}

static void multiply_row(const ptq_block_product *p, size_t row)
{
    const ptq_block_format format = p->format;
    float *out = p->out + row * p->out_stride;

    memcpy(out, p->bias, p->columns * sizeof *out);
    for (size_t b = 0; b < p->blocks; b++) {
        const uint32_t *block = p->panel + b * ptq_block_rows(format) * COLUMNS;
        const int8_t *codes = p->input.codes + (row * p->blocks + b) * format.length;
        const ptq_block_summary summary = p->input.summaries[row * p->blocks + b];
        int32_t totals[COLUMNS] = {0};

        for (size_t k = 0; k < format.length; k++)
            for (size_t c = 0; c < COLUMNS; c++)
                totals[c] += codes[ptq_block_place(format, k)] * weight(block, format, k, c);
        for (size_t c = 0; c < p->columns; c++) {
            const float dot = (float)totals[c] - parameter(block, PTQ_ZERO_ROW, c) * summary.sum;

            out[c] = fmaf(dot, parameter(block, PTQ_SCALE_ROW, c) * summary.scale, out[c]);
        }
    }
}

static void multiply(const ptq_block_product *product)
{
    for (size_t row = 0; row < product->rows; row++)
        multiply_row(product, row);
}

static void multiply_floats(const ptq_block_product *p, const float *x)
{
    const size_t places = 16 / ptq_block_stored_bits(p->format), length = p->format.length;

    memcpy(p->out, p->bias, p->columns * sizeof *p->out);
    for (size_t b = 0; b < p->blocks; b++, x += length)
        for (size_t c = 0; c < p->columns; c++) {
            const uint32_t *block = p->panel + b * ptq_block_rows(p->format) * COLUMNS;
            float sums[4] = {0};
            float dot = -parameter(block, PTQ_ZERO_ROW, c) * p->input.summaries[b].sum;

            for (size_t k = 0; k < length; k++)
                sums[k % places] =
                    fmaf((float)weight(block, p->format, k, c), x[k], sums[k % places]);
            for (size_t place = 0; place < places; place++)
                dot += sums[place];
            p->out[c] = fmaf(dot, parameter(block, PTQ_SCALE_ROW, c), p->out[c]);
        }
}

static void expand(float *out, const uint32_t *panel, size_t blocks, ptq_block_format format)
{
    for (; blocks--; panel += ptq_block_rows(format) * COLUMNS)
        for (size_t k = 0; k < format.length; k++)
            for (size_t c = 0; c < COLUMNS; c++)
                *out++ = ((float)weight(panel, format, k, c) - parameter(panel, PTQ_ZERO_ROW, c)) *
                         parameter(panel, PTQ_SCALE_ROW, c);
}

const ptq_block_kernels ptq_blocks_scalar = {COLUMNS, round_blocks, multiply, multiply_floats,
                                             expand};
