/* The dense loops, written once for any vector width.
 *
 * The file that includes this supplies the type `floats` of LANES elements, MOST_ROWS
 * and MOST_VECTORS for its largest tiles, and the few operations that C's vector operators lack.
 * Every function marked INLINE gets its tile's size as constants, so its loops unroll and its sums
 * stay in registers. */
#ifndef PTQ_KERNELS_DENSE_SIMD_H
#define PTQ_KERNELS_DENSE_SIMD_H

#include "kernels/dense.h"
#include "kernels/unrolled.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

enum { CACHE_LINE = 64 };

INLINE floats clamp(floats value, float min, float max)
{
    return smaller(splat(max), larger(splat(min), value));
}

INLINE floats splat_step(const uint8_t *from)
{
    float step;

    memcpy(&step, from, sizeof step);
    return splat(step);
}

#include "kernels/depthwise_simd.h"
#include "kernels/step_trials_simd.h"
#include "kernels/winograd_simd.h"

/* A tile's rows, as they advance through the weights. */
typedef struct gemm_state {
    const uint8_t *input[MOST_ROWS], *weights;
    floats sums[MOST_ROWS][MOST_VECTORS];
} gemm_state;

INLINE void gemm_step(gemm_state *s, ptrdiff_t step, int rows, int vectors)
{
    floats columns[MOST_VECTORS];

    UNROLLED
    for (int v = 0; v < vectors; v++, s->weights += sizeof(floats))
        columns[v] = load(s->weights, LANES);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        const floats value = splat_step(s->input[r] + step);

        UNROLLED
        for (int v = 0; v < vectors; v++)
            s->sums[r][v] = pinned(add_product(s->sums[r][v], value, columns[v]));
    }
}

INLINE void bound_sums(gemm_state *s, float bound, bool above, int rows, int vectors)
{
    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            s->sums[r][v] =
                above ? smaller(splat(bound), s->sums[r][v]) : larger(splat(bound), s->sums[r][v]);
    }
}

INLINE void gemm_tile(const ptq_gemm_block *b, size_t first, const char *upcoming, size_t pace,
                      int rows, int vectors)
{
    /* A narrow tile is held back by its instruction count, and has few weights to fetch ahead. */
    const bool narrow = 2 * vectors <= MOST_VECTORS;
    const size_t last_lanes = b->columns - (size_t)(vectors - 1) * LANES;
    const float *start = (const float *)b->start + first * b->start_stride;
    const ptrdiff_t *step = b->steps, *end = step + b->step_count;
    gemm_state s;

    s.weights = b->weights;
    UNROLLED
    for (int r = 0; r < rows; r++, start += b->start_stride) {
        s.input[r] = b->input + b->rows[first + r];
        UNROLLED
        for (int v = 0; v < vectors; v++)
            s.sums[r][v] = load(start + v * LANES, v == vectors - 1 ? last_lanes : LANES);
    }
    for (; narrow && b->in_fours && end - step >= 4; step += 4) {
        UNROLLED
        for (int i = 0; i < 4; i++)
            gemm_step(&s, *step + (ptrdiff_t)i * PTQ_STEP_BYTES, rows, vectors);
    }
    for (; step < end; step++, upcoming += pace) {
        if (!narrow)
            __builtin_prefetch(upcoming, 0, 2);
        gemm_step(&s, *step, rows, vectors);
    }

    const size_t stride = b->sums_stride;
    const float min = b->min, max = b->max;
    float *out = (float *)b->sums + first * stride;
    /* With a short depth, a clamp that does nothing is a good part of the work. */
    if (min > -INFINITY)
        bound_sums(&s, min, false, rows, vectors);
    if (max < INFINITY)
        bound_sums(&s, max, true, rows, vectors);
    UNROLLED
    for (int r = 0; r < rows; r++, out += stride) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            store(out + v * LANES, s.sums[r][v], v == vectors - 1 ? last_lanes : LANES);
    }
}

INLINE void gemm_tiles(const ptq_gemm_block *b, int rows, int vectors)
{
    /* The tiles share the fetching of the next block evenly: a burst would stall them. */
    const unsigned tiles = (unsigned)(b->row_count + rows - 1) / rows * (b->helpers + 1);
    const unsigned step_bytes = vectors * sizeof(floats);
    const size_t pace =
        tiles * CACHE_LINE > step_bytes ? (step_bytes + tiles - 1) / tiles : CACHE_LINE;
    const size_t stride = pace * b->step_count;
    const char *upcoming = b->upcoming;
    size_t first = 0, left = b->row_count;

    /* A single row runs poorly, so the last seven or eight go in fours and threes. */
    for (; left > 8 || left == (size_t)rows; first += rows, left -= rows, upcoming += stride)
        gemm_tile(b, first, upcoming, pace, rows, vectors);
    for (; left >= 4 && left != 6; first += 4, left -= 4, upcoming += stride)
        gemm_tile(b, first, upcoming, pace, 4, vectors);
    for (; left >= 3; first += 3, left -= 3, upcoming += stride)
        gemm_tile(b, first, upcoming, pace, 3, vectors);
    for (; left; first++, left--)
        gemm_tile(b, first, b->weights, 0, 1, vectors);
}

INLINE void depthwise_tile(const ptq_depthwise_block *b, size_t first, size_t channel, int pixels,
                           size_t lanes)
{
    const float *input = b->input + first * b->input_stride + channel;
    const float *weights = b->weights + channel;
    const floats bias = load((const float *)b->bias + channel, lanes);
    floats sums[MOST_ROWS];

    UNROLLED
    for (int p = 0; p < pixels; p++)
        sums[p] = bias;
    for (size_t t = 0; t < b->tap_count; t++, weights += b->weight_stride) {
        const floats weight = load(weights, lanes);
        const float *tap = input + b->taps[t];

        UNROLLED
        for (int p = 0; p < pixels; p++)
            sums[p] = add_product(sums[p], load(tap + p * b->input_stride, lanes), weight);
    }

    float *out = (float *)b->sums + first * b->channels + channel;
    UNROLLED
    for (int p = 0; p < pixels; p++, out += b->channels)
        store(out, clamp(sums[p], b->min, b->max), lanes);
}

INLINE void depthwise_pixels(const ptq_depthwise_block *b, size_t first, int pixels)
{
    size_t channel = 0;

    for (; channel + LANES <= b->channels; channel += LANES)
        depthwise_tile(b, first, channel, pixels, LANES);
    if (channel < b->channels)
        depthwise_tile(b, first, channel, pixels, b->channels - channel);
}

INLINE void depthwise(ptq_depthwise_block b)
{
    enum { FEW = MOST_ROWS / 2 };
    size_t first = 0;

    for (; first + MOST_ROWS <= b.pixels; first += MOST_ROWS)
        depthwise_pixels(&b, first, MOST_ROWS);
    /* Doing a few pixels twice is quicker than doing the last ones singly. */
    for (; b.pixels >= FEW && first < b.pixels; first += FEW)
        depthwise_pixels(&b, first + FEW <= b.pixels ? first : b.pixels - FEW, FEW);
    for (; first < b.pixels; first++)
        depthwise_pixels(&b, first, 1);
}

static void depthwise_f32(const ptq_depthwise_block *block)
{
    depthwise(*block);
}

#endif
