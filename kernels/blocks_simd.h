/* The block products, written once for any vector width.
 *
 * The file that includes this has included its code_lanes.h. It supplies the tile's size in ROWS
 * and VECTORS, and two multiplications. `add_products` gives `partials` a run of weights of up to
 * 6 bits before `widen` makes ints of them, and RUN is that run's length at 4 bits.
 * `add_byte_products` takes weights of 7 bits, or of 8 less CENTRE. */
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

INLINE void fetch_ahead(const uint32_t *row)
{
    UNROLLED
    for (int word = 0; word < COLUMNS; word += 16)
        __builtin_prefetch((const char *)(row + word) + FETCH_AHEAD);
}

/* Adds a row of codes, times the activations of each input row that meet them. */
INLINE void add_codes(partials sums[ROWS][VECTORS], const uint32_t *codes, const int8_t *input,
                      size_t stride, int rows, int bits)
{
    fetch_ahead(codes);
    UNROLLED
    for (int shift = 0; shift < 8; shift += bits == 4 ? 4 : 8) {
        words weights[VECTORS];

        UNROLLED
        for (int v = 0; v < VECTORS; v++)
            weights[v] = bits == 4 ? load(codes, v) >> shift & 0x0f0f0f0f : load(codes, v);
        EACH_IN_TILE (r, v, rows)
            sums[r][v] =
                add_products(sums[r][v], weights[v], splat_word(input + r * stride + shift));
    }
}

/* The first row of codes is apart, which saves adding its products to zeros. */
INLINE void add_run(ints totals[ROWS][VECTORS], const uint32_t *codes, const int8_t *input,
                    size_t length, size_t stride, int rows, int bits)
{
    const size_t per_word = bits == 4 ? 8 : 4;
    size_t done = per_word;
    partials sums[ROWS][VECTORS];

    EACH_IN_TILE (r, v, rows)
        sums[r][v] = (partials){0};
    add_codes(sums, codes, input, stride, rows, bits);
    ROLLED
    do {
        codes += COLUMNS;
        add_codes(sums, codes, input + done, stride, rows, bits);
        done += per_word;
    } while (done < length);
    EACH_IN_TILE (r, v, rows)
        totals[r][v] += widen(sums[r][v]);
}

INLINE void add_bytes(ints totals[ROWS][VECTORS], const uint32_t *codes, const int8_t *input,
                      size_t length, size_t stride, int rows, int bits)
{
    const int8_t *end = input + length;

    ROLLED
    do {
        words weights[VECTORS];

        fetch_ahead(codes);
        UNROLLED
        for (int v = 0; v < VECTORS; v++)
            weights[v] = load(codes, v) ^ (bits == 8 ? CENTRE * 0x01010101U : 0);
        EACH_IN_TILE (r, v, rows)
            totals[r][v] =
                add_byte_products(totals[r][v], weights[v], splat_word(input + r * stride), bits);
        codes += COLUMNS;
        input += 4;
    } while (input < end);
}

INLINE void add_block(ints totals[ROWS][VECTORS], const uint32_t *codes, const int8_t *input,
                      size_t length, size_t stride, int rows, int bits, bool one_run)
{
    const size_t run = one_run ? length : (size_t)RUN >> (bits - 4);

    if (bits >= 7) {
        add_bytes(totals, codes, input, length, stride, rows, bits);
        return;
    }
    add_run(totals, codes, input, run, stride, rows, bits);
    for (size_t done = run; done < length; done += run)
        add_run(totals, codes + done / (bits == 4 ? 8 : 4) * COLUMNS, input + done, run, stride,
                rows, bits);
}

INLINE void multiply_tile(const ptq_block_product *p, size_t first, int rows, int bits,
                          bool one_run)
{
    const size_t length = p->format.length, stride = p->blocks * length;
    const size_t block_words = ptq_block_rows((ptq_block_format){bits, length}) * COLUMNS;
    const ptq_block_summary *summaries = p->input.summaries + first * p->blocks;
    const int8_t *input = p->input.codes + first * stride;
    const uint32_t *block = p->panel;
    floats out[ROWS][VECTORS];

    EACH_IN_TILE (r, v, rows)
        out[r][v] = (floats)load(p->bias, v);
    for (size_t b = 0; b < p->blocks; b++, block += block_words, input += length) {
        ints totals[ROWS][VECTORS];

        EACH_IN_TILE (r, v, rows)
            totals[r][v] =
                (ints){0} + (bits == 8 ? CENTRE * (int32_t)summaries[r * p->blocks + b].sum : 0);
        add_block(totals, block + PTQ_FIRST_CODE_ROW * COLUMNS, input, length, stride, rows, bits,
                  one_run);
        EACH_IN_TILE (r, v, rows) {
            const ptq_block_summary summary = summaries[r * p->blocks + b];
            const floats zeros = (floats)load(block + PTQ_ZERO_ROW * COLUMNS, v);
            const floats dot = multiply_add(-zeros, splat(summary.sum), to_floats(totals[r][v]));

            out[r][v] = multiply_add(dot, (floats)load(block, v) * summary.scale, out[r][v]);
        }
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

/* Where any block is one run, codes in bytes gain nothing by having fewer bits. */
static void multiply(const ptq_block_product *product)
{
    const bool any_block_fits = (int)RUN == PTQ_LONGEST_BLOCK;
    const ptq_block_format format = product->format;

    if (format.bits == 4 && (any_block_fits || format.length <= RUN))
        multiply_tiles(*product, 4, true);
    else if (any_block_fits || format.bits == 8)
        multiply_tiles(*product, 8, true);
    else if (format.bits == 4)
        multiply_tiles(*product, 4, false);
    else if (format.bits == 5)
        multiply_tiles(*product, 5, false);
    else if (format.bits == 6)
        multiply_tiles(*product, 6, false);
    else
        multiply_tiles(*product, 7, false);
}

/* A code is masked where it lies in its half of a word, so its sum is a power of two too large. */
INLINE void add_float_products(floats sums[][VECTORS], const uint32_t *codes, const float *x,
                               int bits)
{
    const int places = 16 / bits;

    fetch_ahead(codes);
    UNROLLED
    for (int i = 0; i < 2 * places; i++) {
        const uint32_t mask = ((1U << bits) - 1) << i % places * bits;

        UNROLLED
        for (int v = 0; v < VECTORS; v++)
            sums[i % places][v] =
                multiply_add(to_floats((ints)(load(codes, v) >> i / places * 16 & mask)),
                             splat(x[i]), sums[i % places][v]);
    }
}

INLINE void multiply_float_row(ptq_block_product p, const float *x, int bits)
{
    const uint32_t *block = p.panel;
    floats out[VECTORS];

    memcpy(out, p.bias, sizeof out);
    for (size_t b = 0; b < p.blocks; b++) {
        const uint32_t *row = block + PTQ_FIRST_CODE_ROW * COLUMNS;
        floats sums[4][VECTORS];

        fetch_ahead(block);
        fetch_ahead(block + COLUMNS);
        EACH_IN_TILE (place, v, 16 / bits)
            sums[place][v] = splat(0);
        for (const float *end = x + p.format.length; x < end; x += 32 / bits, row += COLUMNS)
            add_float_products(sums, row, x, bits);
        UNROLLED
        for (int v = 0; v < VECTORS; v++) {
            floats dot =
                (floats)load(block + PTQ_ZERO_ROW * COLUMNS, v) * -p.input.summaries[b].sum;

            UNROLLED
            for (int place = 0; place < 16 / bits; place++)
                dot = multiply_add(sums[place][v], splat(1 / (float)(1 << place * bits)), dot);
            out[v] = multiply_add(dot, (floats)load(block, v), out[v]);
        }
        block = row;
    }
    memcpy(p.out, out, p.columns * sizeof(float));
}

static void multiply_floats(const ptq_block_product *product, const float *x)
{
    if (product->format.bits == 4)
        multiply_float_row(*product, x, 4);
    else
        multiply_float_row(*product, x, 8);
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
