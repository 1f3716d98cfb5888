/* A depthwise filter along one line of an image, for any vector width: a part of dense_simd.h.
 * Each input is loaded once for all the outputs of a tile that read it. */
#ifndef PTQ_KERNELS_DEPTHWISE_SIMD_H
#define PTQ_KERNELS_DEPTHWISE_SIMD_H

enum { TILE_PIXELS = 8, MOST_TAPS = 5 };

/* All constants. Only a tile at an edge checks its pixels against the ends of the line. */
typedef struct line_tile {
    int taps, stride, pixels;
    bool at_edge;
} line_tile;

INLINE void filter_lanes(const ptq_depthwise_line *l, line_tile tile, size_t first, size_t channel,
                         size_t lanes)
{
    const size_t left = first * (size_t)tile.stride - l->pad; /* wraps, within the pad */
    const float *input = l->input + channel, *weights = l->weights + channel;
    floats sums[TILE_PIXELS], taps[MOST_TAPS];

    UNROLLED
    for (int p = 0; p < tile.pixels; p++)
        sums[p] = load(l->bias + channel, lanes);
    for (size_t line = 0; line < l->lines; line++, input += l->in_width * l->channels) {
        size_t at = left * l->channels;

        UNROLLED
        for (int t = 0; t < tile.taps; t++, weights += l->weight_stride)
            taps[t] = load(weights, lanes);
        UNROLLED
        for (int x = 0; x < (tile.pixels - 1) * tile.stride + tile.taps; x++, at += l->channels) {
            if (tile.at_edge && left + (size_t)x >= l->in_width)
                continue;
            const floats value = load(input + at, lanes);

            UNROLLED
            for (int t = x % tile.stride; t < tile.taps; t += tile.stride) {
                const int p = (x - t) / tile.stride;

                if (t <= x && p < tile.pixels)
                    sums[p] = pinned(add_product(sums[p], value, taps[t]));
            }
        }
    }

    size_t at = first * l->channels + channel;
    UNROLLED
    for (int p = 0; p < tile.pixels; p++, at += l->channels)
        if (!tile.at_edge || first + (size_t)p < l->out_width)
            store(l->out + at, clamp(sums[p], l->min, l->max), lanes);
}

/* The last vector overlaps the one before it, so only one wider than the channels is masked. */
INLINE void filter_tile(const ptq_depthwise_line *l, line_tile tile, size_t first)
{
    const size_t lanes =
        LANES > (int)PTQ_FEWEST_LINE_CHANNELS && l->channels < LANES ? l->channels : LANES;

    for (size_t channel = 0; channel < l->channels; channel += lanes)
        filter_lanes(l, tile, first, channel + lanes < l->channels ? channel : l->channels - lanes,
                     lanes);
}

INLINE void filter_line(ptq_depthwise_line l, int taps, int stride)
{
    const size_t reach = (TILE_PIXELS - 1) * (size_t)stride + (size_t)taps;

    for (size_t first = 0; first < l.out_width; first += TILE_PIXELS) {
        const size_t start = first * (size_t)stride;

        if (first + TILE_PIXELS / 2 >= l.out_width)
            filter_tile(&l, (line_tile){taps, stride, TILE_PIXELS / 2, true}, first);
        else if (first + TILE_PIXELS > l.out_width || start < l.pad ||
                 start + reach > l.pad + l.in_width)
            filter_tile(&l, (line_tile){taps, stride, TILE_PIXELS, true}, first);
        else
            filter_tile(&l, (line_tile){taps, stride, TILE_PIXELS, false}, first);
    }
}

static void depthwise_line(const ptq_depthwise_line *line)
{
    if (line->taps == 3)
        line->stride == 1 ? filter_line(*line, 3, 1) : filter_line(*line, 3, 2);
    else
        line->stride == 1 ? filter_line(*line, 5, 1) : filter_line(*line, 5, 2);
}

#endif
