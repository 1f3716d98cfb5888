/* A depthwise filter along one line of an image, for any vector width: a part of dense_simd.h.
 * Each input is loaded once for all the outputs of a tile that read it. */
#ifndef PTQ_KERNELS_DEPTHWISE_SIMD_H
#define PTQ_KERNELS_DEPTHWISE_SIMD_H

enum { MOST_PIXELS = 8, MOST_TAPS = 5 };

/* All constants. A tile that fits lies within the line of output, and each of its windows meets the
 * input, so only its outermost inputs can fall on pads. */
typedef struct line_tile {
    int taps, stride, pixels;
    bool fits;
} line_tile;

INLINE void filter_lanes(const ptq_depthwise_line *l, line_tile tile, size_t first, size_t channel,
                         size_t lanes)
{
    const size_t left = first * (size_t)tile.stride - l->pad; /* wraps, within the pad */
    const float *input = l->input + channel, *weights = l->weights + channel;
    floats sums[MOST_PIXELS], taps[MOST_TAPS];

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
            const bool inner =
                tile.fits && x >= tile.taps - 1 && x <= (tile.pixels - 1) * tile.stride;

            if (!inner && left + (size_t)x >= l->in_width)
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

    /* On some CPUs a bound takes a multiplier's turn, and many layers lack the upper one. */
    if (l->max < INFINITY) {
        UNROLLED
        for (int p = 0; p < tile.pixels; p++)
            sums[p] = smaller(splat(l->max), sums[p]);
    }

    size_t at = first * l->channels + channel;
    UNROLLED
    for (int p = 0; p < tile.pixels; p++, at += l->channels)
        if (tile.fits || first + (size_t)p < l->out_width)
            store(l->out + at, larger(splat(l->min), sums[p]), lanes);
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

/* Where tiles fit, the last overlaps the one before it. */
INLINE void filter_tiles(const ptq_depthwise_line *l, line_tile tile)
{
    const size_t pixels = (size_t)tile.pixels;

    for (size_t first = 0; first < l->out_width; first += pixels)
        filter_tile(l, tile,
                    tile.fits && first + pixels > l->out_width ? l->out_width - pixels : first);
}

/* A tile's own work counts for two pixels. */
INLINE size_t work_in_tiles(size_t width, size_t pixels)
{
    return width < pixels ? SIZE_MAX : (width + pixels - 1) / pixels * (pixels + 2);
}

INLINE void filter_line(ptq_depthwise_line l, int taps, int stride)
{
    const size_t eights = work_in_tiles(l.out_width, 8), sevens = work_in_tiles(l.out_width, 7);
    const size_t fives = work_in_tiles(l.out_width, 5);

    if (l.out_width < 5 || l.pad >= (size_t)taps ||
        (l.out_width - 1) * (size_t)stride >= l.pad + l.in_width)
        filter_tiles(&l, (line_tile){taps, stride, 4, false});
    else if (eights <= sevens && eights <= fives)
        filter_tiles(&l, (line_tile){taps, stride, 8, true});
    else if (sevens <= fives)
        filter_tiles(&l, (line_tile){taps, stride, 7, true});
    else
        filter_tiles(&l, (line_tile){taps, stride, 5, true});
}

static void depthwise_line(const ptq_depthwise_line *line)
{
    if (line->taps == 3)
        line->stride == 1 ? filter_line(*line, 3, 1) : filter_line(*line, 3, 2);
    else
        line->stride == 1 ? filter_line(*line, 5, 1) : filter_line(*line, 5, 2);
}

#endif
