/* Winograd's transforms of codes for AVX2 and wider, on top of integer_simd.h.
 * scalar/code_winograd.c has the matrices that these lines factor. */
#ifndef PTQ_KERNELS_AVX2_CODE_WINOGRAD_H
#define PTQ_KERNELS_AVX2_CODE_WINOGRAD_H

#include "kernels/code_winograd.h"
#include "kernels/integer_simd.h"

enum { SIDE = PTQ_TILE_SIDE, SPAN = PTQ_TILE_SPAN };

typedef int16_t channel_run __attribute__((vector_size(PTQ_TILE_CHANNELS * sizeof(int16_t))));

INLINE channel_run load_channels(const uint8_t *from)
{
    return (channel_run)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
}

INLINE void to_points(channel_run *out, size_t step, const channel_run d[SPAN])
{
    const channel_run even = d[4] - d[2], odd = d[3] - d[1];
    const channel_run far_even = d[4] - d[2] * 4, far_odd = d[3] - d[1] * 4;

    out[0] = (d[0] - d[2]) * 4 + even;
    out[step] = far_even + far_odd;
    out[2 * step] = far_even - far_odd;
    out[3 * step] = even + odd * 2;
    out[4 * step] = even - odd * 2;
    out[5 * step] = d[5] - d[3] - odd * 4;
}

static void winograd_input(int16_t *points, const uint8_t *corner, size_t line, size_t channels)
{
    for (size_t c = 0; c < channels; c += PTQ_TILE_CHANNELS) {
        channel_run lines[SPAN * SPAN], in[SPAN], out[SPAN];

        for (size_t x = 0; x < SPAN; x++) {
            UNROLLED
            for (size_t y = 0; y < SPAN; y++)
                in[y] = load_channels(corner + y * line + x * channels + c);
            to_points(lines + x, SPAN, in);
        }
        for (size_t y = 0; y < SPAN; y++) {
            to_points(out, 1, lines + y * SPAN);
            UNROLLED
            for (size_t x = 0; x < SPAN; x++)
                memcpy(points + (y * SPAN + x) * channels + c, &out[x], sizeof out[x]);
        }
    }
}

INLINE void to_pixels(words out[SIDE], const words m[SPAN])
{
    const words even = m[1] + m[2], odd = m[1] - m[2];
    const words far_even = m[3] + m[4], far_odd = (m[3] - m[4]) * 2;

    out[0] = m[0] + even + far_even;
    out[1] = odd + far_odd;
    out[2] = even + far_even * 4;
    out[3] = odd + (far_odd + m[5]) * 4;
}

INLINE void finish_tile(const ptq_results *results, size_t line, const int32_t *points,
                        size_t width, words bias, size_t lanes)
{
    words columns[SPAN][SIDE], in[SPAN], out[SIDE];
    ints sums[MOST_ROWS][MOST_VECTORS];

    for (size_t x = 0; x < SPAN; x++) {
        UNROLLED
        for (size_t y = 0; y < SPAN; y++)
            in[y] = load_vector(points + (y * SPAN + x) * width, 0);
        to_pixels(columns[x], in);
    }
    ROLLED
    for (size_t y = 0; y < SIDE; y++) {
        UNROLLED
        for (size_t x = 0; x < SPAN; x++)
            in[x] = columns[x][y];
        to_pixels(out, in);
        UNROLLED
        for (size_t x = 0; x < SIDE; x++)
            sums[x][0] = (ints)((words)((ints)(out[x] * PTQ_INVERSE_OF_9) >> 6) + bias);
        store_results(results, y * line, (tile){SIDE, 1, lanes}, sums);
        settle(results, y * line, SIDE, lanes);
    }
}

static void winograd_output(const ptq_results *results, size_t line, const int32_t *points,
                            const int32_t *bias, size_t columns)
{
    const size_t width = (columns + LANES - 1) / LANES * LANES;
    const size_t size = results->kind == PTQ_AS_CODES ? sizeof(uint8_t) : sizeof(float);
    ptq_results part = *results;

    for (size_t c = 0; c < columns; c += LANES) {
        part.out = (uint8_t *)results->out + c * size;
        part.scales = results->scales ? results->scales + c : NULL;
        finish_tile(&part, line, points + c, width, load_vector(bias + c, 0),
                    columns - c < LANES ? columns - c : LANES);
    }
}

static void multiply_int16(const ptq_code_block *restrict block)
{
    multiply(block, (form){PTQ_INT16_WORD, .sums_only = true});
}

static const ptq_code_winograd_kernels winograd = {
    .product = {PTQ_INT16_WORD, TILED, .run = multiply_int16},
    .input = winograd_input,
    .output = winograd_output,
};

#endif
