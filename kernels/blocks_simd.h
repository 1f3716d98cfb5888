/* The block products, written once for any vector width.
 *
 * The file that includes this supplies LANES, the tile's size in ROWS and VECTORS, the vector types
 * `floats`, `ints` and `shorts`, and the few operations that C's vector operators lack.
 *
 * Weights are always multiplied a nibble at a time. Eight pairs of such products fit in 16 bits, so
 * sums are widened once for 32 weights, and 8-bit weights cannot saturate. */
#ifndef PTQ_KERNELS_BLOCKS_SIMD_H
#define PTQ_KERNELS_BLOCKS_SIMD_H

#include "kernels/blocks.h"

#include <stdbool.h>
#include <string.h>

#define UNROLLED _Pragma("GCC unroll 8")
#define ROLLED _Pragma("GCC unroll 1")
#define EACH_IN_TILE(r, v, rows) \
    UNROLLED for (int(r) = 0; (r) < (rows); (r)++) UNROLLED for (int(v) = 0; (v) < VECTORS; (v)++)

enum { COLUMNS = VECTORS * LANES, RUN = 32, FETCH_AHEAD = 4096 };

INLINE ints load(const void *row, int vector)
{
    ints words;

    memcpy(&words, (const char *)row + vector * sizeof words, sizeof words);
    return words;
}

/* Adds one nibble of every byte in a row of words, times four activations of each input row. */
INLINE void add_nibbles(shorts sums[ROWS][VECTORS], const uint32_t *words, int shift,
                        const int8_t *input, size_t stride, int rows)
{
    ints nibbles[VECTORS];

    UNROLLED
    for (int v = 0; v < VECTORS; v++)
        nibbles[v] = load(words, v) >> shift & 0x0f0f0f0f;
    UNROLLED
    for (int r = 0; r < rows; r++) {
        const ints four = splat_word(input + r * stride);

        UNROLLED
        for (int v = 0; v < VECTORS; v++)
            sums[r][v] += pair_products(nibbles[v], four);
    }
}

/* Adds up to RUN weights to `totals`: all of them at 4 bits, and at 8 the half at `shift`. */
INLINE void add_run(ints totals[ROWS][VECTORS], const uint32_t *words, const int8_t *input,
                    size_t length, size_t stride, int rows, int bits, int shift)
{
    shorts sums[ROWS][VECTORS];

    EACH_IN_TILE (r, v, rows)
        sums[r][v] = (shorts){0};
    ROLLED
    for (const int8_t *end = input + length; input < end; input += 32 / bits, words += COLUMNS) {
        UNROLLED
        for (int word = 0; word < COLUMNS && shift == 0; word += 16)
            __builtin_prefetch((const char *)(words + word) + FETCH_AHEAD);
        add_nibbles(sums, words, shift, input, stride, rows);
        if (bits == 4)
            add_nibbles(sums, words, 4, input + 4, stride, rows);
    }
    EACH_IN_TILE (r, v, rows)
        totals[r][v] += add_pairs(sums[r][v], 1 << shift);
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
        const uint32_t *words = block + PTQ_FIRST_CODE_ROW * COLUMNS;
        ints totals[ROWS][VECTORS];
        size_t left = length;

        EACH_IN_TILE (r, v, rows)
            totals[r][v] = (ints){0};
        do {
            add_run(totals, words, input, run, stride, rows, bits, 0);
            if (bits == 8)
                add_run(totals, words, input, run, stride, rows, bits, 4);
            words += run * bits / 32 * COLUMNS;
            input += run;
            left -= run;
        } while (!one_run && left);
        EACH_IN_TILE (r, v, rows) {
            const ptq_block_summary summary = summaries[r * p->blocks + b];
            const floats zeros = (floats)load(block + PTQ_ZERO_ROW * COLUMNS, v);
            const floats dot =
                less_product(__builtin_convertvector(totals[r][v], floats), zeros, summary.sum);

            out[r][v] = add_product(out[r][v], dot, (floats)load(block, v) * summary.scale);
        }
        block = words;
    }
    for (int r = 0; r < rows; r++)
        memcpy(p->out + (first + r) * p->out_stride, out[r], p->columns * sizeof(float));
}

INLINE void multiply_tiles(ptq_block_product p, int bits, bool one_run)
{
    size_t first = 0;

    for (; first + ROWS <= p.rows; first += ROWS)
        multiply_tile(&p, first, ROWS, bits, one_run);
    for (; first < p.rows; first++)
        multiply_tile(&p, first, 1, bits, one_run);
}

static void multiply(const ptq_block_product *product)
{
    if (product->format.bits == 8)
        multiply_tiles(*product, 8, false);
    else if (product->format.length > RUN)
        multiply_tiles(*product, 4, false);
    else
        multiply_tiles(*product, 4, true);
}

INLINE void expand_block(float *out, const uint32_t *block, size_t length, int bits)
{
    const uint32_t *words = block + PTQ_FIRST_CODE_ROW * COLUMNS;
    const int per_word = 32 / bits;

    for (size_t k = 0; k < length; k += per_word, words += COLUMNS)
        for (int v = 0; v < VECTORS; v++) {
            const floats scales = (floats)load(block, v);
            const floats zeros = (floats)load(block + PTQ_ZERO_ROW * COLUMNS, v);
            const ints codes = load(words, v);

            UNROLLED
            for (int i = 0; i < per_word; i++) {
                const ints code = codes >> i * bits & ((1 << bits) - 1);
                const floats real = (__builtin_convertvector(code, floats) - zeros) * scales;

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
