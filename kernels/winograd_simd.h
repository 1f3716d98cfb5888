/* Winograd's transforms for any vector width: a part of dense_simd.h. scalar/winograd.c has the
 * matrices that these lines factor. */
#ifndef PTQ_KERNELS_WINOGRAD_SIMD_H
#define PTQ_KERNELS_WINOGRAD_SIMD_H

#include "kernels/winograd.h"

#include <math.h>

enum { MOST_SPAN = PTQ_WINOGRAD_MOST_SIDE + 2 };

INLINE floats add_times(floats sum, double factor, floats x)
{
    return add_product(sum, splat((float)factor), x);
}

/* The two points at plus and minus `place`, from a polynomial's even and odd parts. */
INLINE void mirror(floats *pair, floats even, double place, floats odd)
{
    pair[0] = add_times(even, place, odd);
    pair[1] = add_times(even, -place, odd);
}

INLINE void input_line(floats *to, const floats *d, int side)
{
    if (side == 2) {
        to[0] = d[0] - d[2];
        to[1] = d[2] + d[1];
        to[2] = d[2] - d[1];
        to[3] = d[3] - d[1];
        return;
    }
    to[0] = add_times(d[0] + d[4], -2.5, d[2]);
    mirror(to + 1, add_times(d[4], -2, d[2]), M_SQRT1_2, add_times(d[3], -2, d[1]));
    mirror(to + 3, add_times(d[4], -0.5, d[2]), M_SQRT2, add_times(d[3], -0.5, d[1]));
    to[5] = add_times(d[1] + d[5], -2.5, d[3]);
}

INLINE void weights_line(floats *to, const floats *g, int side)
{
    to[0] = g[0];
    to[side + 1] = g[2];
    if (side == 2) {
        to[1] = g[0] + g[2] + g[1];
        to[2] = g[0] + g[2] - g[1];
        return;
    }
    mirror(to + 1, add_times(g[0], 0.5, g[2]), M_SQRT1_2, g[1]);
    mirror(to + 3, add_times(g[0], 2, g[2]), M_SQRT2, g[1]);
}

INLINE void output_line(floats *to, const floats *m, int side)
{
    const floats near_even = m[1] + m[2], near_odd = m[1] - m[2];

    if (side == 2) {
        to[0] = add_times(m[0], 0.5, near_even);
        to[1] = add_times(m[3], 0.5, near_odd);
        return;
    }
    const floats far_even = m[3] + m[4], far_odd = m[3] - m[4];
    to[0] = add_times(add_times(m[0], -2.0 / 3, near_even), 1.0 / 6, far_even);
    to[1] = add_times(far_odd, -2, near_odd) * (float)(M_SQRT1_2 / 3);
    to[2] = (far_even - near_even) * (1 / 3.0F);
    to[3] = add_times(m[5], M_SQRT1_2 / 3, add_times(-near_odd, 2, far_odd));
}

/* Down the columns first, and then along the lines. */
INLINE void spread_lanes(ptq_points points, const float *const *from, size_t channel, size_t lanes,
                         int side, bool weights)
{
    const int span = side + 2, count = weights ? 3 : span;
    floats lines[MOST_SPAN][MOST_SPAN], before[MOST_SPAN], after[MOST_SPAN];
    float *to = points.values + channel;

    UNROLLED
    for (int x = 0; x < count; x++) {
        UNROLLED
        for (int y = 0; y < count; y++)
            before[y] = load(from[y * count + x] + channel, lanes);
        weights ? weights_line(lines[x], before, side) : input_line(lines[x], before, side);
    }
    UNROLLED
    for (int y = 0; y < span; y++) {
        UNROLLED
        for (int x = 0; x < count; x++)
            before[x] = lines[x][y];
        weights ? weights_line(after, before, side) : input_line(after, before, side);
        UNROLLED
        for (int x = 0; x < span; x++, to += points.stride)
            store(to, after[x], lanes);
    }
}

INLINE void spread(ptq_points points, const float *const *from, int side, bool weights)
{
    size_t channel = 0;

    for (; channel + LANES <= points.channels; channel += LANES)
        spread_lanes(points, from, channel, LANES, side, weights);
    if (channel < points.channels)
        spread_lanes(points, from, channel, points.channels - channel, side, weights);
}

typedef struct tile_output {
    float *const *pixels;
    const float *bias;
    float min, max;
} tile_output;

INLINE void gather_lanes(ptq_points points, tile_output out, size_t channel, size_t lanes, int side)
{
    const int span = side + 2;
    const floats bias = load(out.bias + channel, lanes);
    floats lines[MOST_SPAN][MOST_SPAN], before[MOST_SPAN], after[MOST_SPAN];
    const float *from = points.values + channel;

    UNROLLED
    for (int y = 0; y < span; y++) {
        UNROLLED
        for (int x = 0; x < span; x++, from += points.stride)
            before[x] = load(from, lanes);
        output_line(lines[y], before, side);
    }
    UNROLLED
    for (int x = 0; x < side; x++) {
        UNROLLED
        for (int y = 0; y < span; y++)
            before[y] = lines[y][x];
        output_line(after, before, side);
        UNROLLED
        for (int y = 0; y < side; y++)
            store(out.pixels[y * side + x] + channel, clamp(after[y] + bias, out.min, out.max),
                  lanes);
    }
}

INLINE void gather(ptq_points points, tile_output out, int side)
{
    size_t channel = 0;

    for (; channel + LANES <= points.channels; channel += LANES)
        gather_lanes(points, out, channel, LANES, side);
    if (channel < points.channels)
        gather_lanes(points, out, channel, points.channels - channel, side);
}

static void input_2(const ptq_points *points, const float *const *pixels)
{
    spread(*points, pixels, 2, false);
}

static void weights_2(const ptq_points *points, const float *const *taps)
{
    spread(*points, taps, 2, true);
}

static void output_2(const ptq_points *points, float *const *pixels, const float *bias, float min,
                     float max)
{
    gather(*points, (tile_output){pixels, bias, min, max}, 2);
}

static void input_4(const ptq_points *points, const float *const *pixels)
{
    spread(*points, pixels, 4, false);
}

static void weights_4(const ptq_points *points, const float *const *taps)
{
    spread(*points, taps, 4, true);
}

static void output_4(const ptq_points *points, float *const *pixels, const float *bias, float min,
                     float max)
{
    gather(*points, (tile_output){pixels, bias, min, max}, 4);
}

static const ptq_winograd_kernels winograd[PTQ_WINOGRAD_FORMS] = {
    {2, input_2, weights_2, output_2},
    {4, input_4, weights_4, output_4},
};

#endif
