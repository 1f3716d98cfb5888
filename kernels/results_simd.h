/* Turns a tile of sums into its results while they are still in registers. Functions marked INLINE
 * get the tile's size as constants, so that their loops unroll. */
#ifndef PTQ_KERNELS_RESULTS_SIMD_H
#define PTQ_KERNELS_RESULTS_SIMD_H

#include "kernels/integer.h"

enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

/* `columns` reaches into the last of the vectors. */
typedef struct tile {
    int rows, vectors;
    size_t columns;
} tile;

#define EACH_ROW(r, t) UNROLLED for (int(r) = 0; (r) < (t).rows; (r)++)
#define EACH_VECTOR(v, t) UNROLLED for (int(v) = 0; (v) < (t).vectors; (v)++)

INLINE size_t lanes_of(tile t, int vector)
{
    return vector == t.vectors - 1 ? t.columns - (size_t)vector * LANES : LANES;
}

INLINE words load_vector(const void *row, int vector)
{
    return (words)load_bytes((const uint32_t *)row + vector * LANES);
}

INLINE void store_as_sums(const ptq_results *results, size_t first, tile t,
                          ints sums[MOST_ROWS][MOST_VECTORS])
{
    const size_t stride = results->stride;
    int32_t *out = (int32_t *)results->out + first * stride;

    EACH_ROW(r, t)
    EACH_VECTOR(v, t)
    store_words(out + r * stride + v * LANES, (words)sums[r][v], lanes_of(t, v));
}

/* Four vectors narrow to one, so narrow rows share it. */
INLINE void store_as_codes(const ptq_results *results, size_t first, tile t,
                           ints sums[MOST_ROWS][MOST_VECTORS])
{
    const int sharing = 4 / t.vectors;
    const size_t stride = results->stride, width = (size_t)t.vectors * LANES;
    const size_t pitch = BYTES / sharing;
    const floats max = splat(results->max);
    const bytes least = splat_byte((int)results->min + results->zero);
    uint8_t *out = (uint8_t *)results->out + first * stride;
    _Alignas(BYTES) uint8_t codes[MOST_ROWS * BYTES];

    EACH_VECTOR(v, t)
    {
        const floats scales = (floats)load_vector(results->scales, v);

        EACH_ROW(r, t)
        sums[r][v] = nearest_up_to(to_floats(sums[r][v]) * scales, max);
    }
    UNROLLED
    for (int r = 0; r < t.rows; r += sharing) {
        ints four[4];

        UNROLLED
        for (int i = 0; i < 4; i++)
            four[i] = sums[(r + i / t.vectors % sharing) % t.rows][i % t.vectors];

        const bytes narrowed = larger_bytes(narrow(four, results->zero), least);
        memcpy(codes + r * pitch, &narrowed, BYTES);
    }
    if (t.columns < width) {
        ROLLED
        for (int r = 0; r < t.rows; r++)
            copy_bytes(out + r * stride, codes + r * pitch, t.columns);
        return;
    }
    EACH_ROW(r, t)
    memcpy(out + r * stride, codes + r * pitch, width);
}

INLINE void scale_lanes(const ptq_results *r, float *out, const int32_t *sums, size_t column,
                        size_t lanes)
{
    const floats real =
        to_floats((ints)load_words(sums + column, lanes)) * (floats)load_bytes(r->scales + column);

    store_words(out + column, (words)smaller(splat(r->max), larger(splat(r->min), real)), lanes);
}

/* Some rows of sums, which may lie where their floats will. */
static void scale_to_floats(const ptq_results *results, size_t first, const int32_t *sums,
                            size_t stride, size_t rows, size_t columns)
{
    const ptq_results r = *results;
    float *out = (float *)r.out + first * r.stride;

    for (; rows; rows--, sums += stride, out += r.stride) {
        size_t c = 0;

        for (; c + LANES <= columns; c += LANES)
            scale_lanes(&r, out, sums, c, LANES);
        if (c < columns)
            scale_lanes(&r, out, sums, c, columns - c);
    }
}

/* The tile's first row is row `first` of the results. Floats are left as sums, for `settle`. */
INLINE void store_results(const ptq_results *results, size_t first, tile t,
                          ints sums[MOST_ROWS][MOST_VECTORS])
{
    if (results->kind == PTQ_AS_CODES)
        store_as_codes(results, first, t, sums);
    else
        store_as_sums(results, first, t, sums);
}

INLINE void settle(const ptq_results *results, size_t first, size_t rows, size_t columns)
{
    if (results->kind == PTQ_AS_FLOATS)
        scale_to_floats(results, first, (int32_t *)results->out + first * results->stride,
                        results->stride, rows, columns);
}

INLINE void finish_columns(ptq_results results, const int32_t *from, size_t stride, size_t rows,
                           size_t column, tile t)
{
    ints sums[MOST_ROWS][MOST_VECTORS];

    results.out = (uint8_t *)results.out + column;
    results.scales += column;
    for (size_t row = 0; row < rows; row++) {
        EACH_VECTOR(v, t)
        sums[0][v] = (ints)load_words(from + row * stride + column + v * LANES, lanes_of(t, v));
        store_as_codes(&results, row, t, sums);
    }
}

static void finish(const ptq_results *results, const int32_t *sums, size_t stride, size_t rows,
                   size_t columns)
{
    size_t done = 0;

    if (results->kind == PTQ_AS_FLOATS) {
        scale_to_floats(results, 0, sums, stride, rows, columns);
        return;
    }
    for (; done + BYTES <= columns; done += BYTES)
        finish_columns(*results, sums, stride, rows, done, (tile){1, MOST_VECTORS, BYTES});
    for (; done < columns; done += LANES)
        finish_columns(*results, sums, stride, rows, done,
                       (tile){1, 1, columns - done < LANES ? columns - done : LANES});
}

#endif
