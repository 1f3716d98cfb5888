/* The block products, written once for any vector width.
 *
 * The file that includes this has included its code_lanes.h. It supplies the tile's size in ROWS
 * and VECTORS, and `partials`: sums that `add_products` can give RUN weights before `widen` makes
 * ints of them. Unless it has WHOLE_BYTES, 8-bit weights are multiplied a nibble at a time, so that
 * they cannot saturate. */
#ifndef PTQ_KERNELS_BLOCKS_SIMD_H
#define PTQ_KERNELS_BLOCKS_SIMD_H

#include "kernels/blocks.h"

#define EACH_IN_TILE(r, v, rows) \
    UNROLLED for (int(r) = 0; (r) < (rows); (r)++) UNROLLED for (int(v) = 0; (v) < VECTORS; (v)++)

enum { COLUMNS = VECTORS * LANES, FETCH_AHEAD = 4096 };

INLINE words load(const void *row, int vector)
{
    return (words)load_bytes((const char *)row + vector * BYTES);
}

/* Adds some bits of every byte in a row of codes, times four activations of each input row. */
INLINE void add_codes(partials sums[ROWS][VECTORS], const uint32_t *codes, int shift, uint32_t mask,
                      const int8_t *input, size_t stride, int rows)
{
    words weights[VECTORS];

    UNROLLED
    for (int v = 0; v < VECTORS; v++)
        weights[v] = load(codes, v) >> shift & mask;
    EACH_IN_TILE (r, v, rows)
        sums[r][v] = add_products(sums[r][v], weights[v], splat_word(input + r * stride));
}

/* Adds up to RUN weights to `totals`: all their bits, or of a byte the half at `shift`. */
INLINE void add_run(ints totals[ROWS][VECTORS], const uint32_t *codes, const int8_t *input,
                    size_t length, size_t stride, int rows, int bits, int shift)
{
    const uint32_t mask = bits == 8 && WHOLE_BYTES ? UINT32_MAX : 0x0f0f0f0f;
    const int8_t *end = input + length;
    partials sums[ROWS][VECTORS];

    EACH_IN_TILE (r, v, rows)
        sums[r][v] = (partials){0};
    ROLLED
    do {
        UNROLLED
        for (int word = 0; word < COLUMNS; word += 16)
            if (shift == 0)
                __builtin_prefetch((const char *)(codes + word) + FETCH_AHEAD);
        add_codes(sums, codes, shift, mask, input, stride, rows);
        if (bits == 4)
            add_codes(sums, codes, 4, mask, input + 4, stride, rows);
        codes += COLUMNS;
        input += 32 / bits;
    } while (input < end);
    EACH_IN_TILE (r, v, rows)
        totals[r][v] += widen(sums[r][v], 1 << shift);
}

INLINE void multiply_tile(const ptq_block_product *p, size_t first, int rows, int bits,
                          bool one_run)
{
    const size_t length = p->format.length, stride = p->blocks * length;
    const size_t run = length < RUN ? length : RUN;
    const ptq_block_summary *summaries = p->input.summaries + first * p->blocks;
    const int8_t *input = p->input.codes + first * stride;
    const uint32_t *block = p->panel;
    floats out[ROWS][VECTORS];

    EACH_IN_TILE (r, v, rows)
        out[r][v] = (floats)load(p->bias, v);
    for (size_t b = 0; b < p->blocks; b++) {
        const uint32_t *row = block + PTQ_FIRST_CODE_ROW * COLUMNS;
        ints totals[ROWS][VECTORS];
        size_t left = length;

        EACH_IN_TILE (r, v, rows)
            totals[r][v] = (ints){0};
        do {
            add_run(totals, row, input, run, stride, rows, bits, 0);
            if (bits == 8 && !WHOLE_BYTES)
                add_run(totals, row, input, run, stride, rows, bits, 4);
            row += run * bits / 32 * COLUMNS;
            input += run;
            left -= run;
        } while (!one_run && left);
        EACH_IN_TILE (r, v, rows) {
            const ptq_block_summary summary = summaries[r * p->blocks + b];
            const floats zeros = (floats)load(block + PTQ_ZERO_ROW * COLUMNS, v);
            const floats dot = multiply_add(-zeros, splat(summary.sum), to_floats(totals[r][v]));

            out[r][v] = multiply_add(dot, (floats)load(block, v) * summary.scale, out[r][v]);
        }
        block = row;
    }
    for (int r = 0; r < rows; r++)
        memcpy(p->out + (first + r) * p->out_stride, out[r], p->columns * sizeof(float));
}

INLINE void multiply_tiles(ptq_block_product p, int bits, bool one_run)
{
    size_t first = 0;

    /* The last tile may overlap the one before, which is quicker than doing its rows singly. */
    for (; p.rows >= ROWS && first + 1 < p.rows; first += ROWS)
        multiply_tile(&p, first + ROWS <= p.rows ? first : p.rows - ROWS, ROWS, bits, one_run);
    for (; first < p.rows; first++)
        multiply_tile(&p, first, 1, bits, one_run);
}

static void multiply(const ptq_block_product *product)
{
    const bool any_block_fits = (int)RUN == PTQ_LONGEST_BLOCK;

    if (product->format.bits == 8)
        multiply_tiles(*product, 8, any_block_fits);
    else if (!any_block_fits && product->format.length > RUN)
        multiply_tiles(*product, 4, false);
    else
        multiply_tiles(*product, 4, true);
}

INLINE void expand_block(float *out, const uint32_t *block, size_t length, int bits)
{
    const uint32_t *row = block + PTQ_FIRST_CODE_ROW * COLUMNS;
    const int per_word = 32 / bits;

    for (size_t k = 0; k < length; k += per_word, row += COLUMNS)
        for (int v = 0; v < VECTORS; v++) {
            const floats scales = (floats)load(block, v);
            const floats zeros = (floats)load(block + PTQ_ZERO_ROW * COLUMNS, v);
            const words codes = load(row, v);

            UNROLLED
            for (int i = 0; i < per_word; i++) {
                const ints code = (ints)(codes >> i * bits & ((1 << bits) - 1));
                const floats real = (to_floats(code) - zeros) * scales;

                memcpy(out + (k + i) * COLUMNS + v * LANES, &real, sizeof real);
            }
        }
}

static void expand(float *out, const uint32_t *panel, size_t blocks, ptq_block_format format)
{
    for (; blocks--; out += format.length * COLUMNS, panel += ptq_block_rows(format) * COLUMNS)
        if (format.bits == 4)
            expand_block(out, panel, format.length, 4);
        else
            expand_block(out, panel, format.length, 8);
}

#endif
