/* The products of codes, written once for any vector width.
 *
 * The file that includes this has included its code_lanes.h. It supplies the widest tile in
 * VECTORS, `tile_rows` for each width, the two multiplications, and what they make of the kernels:
 * LIMITS_PAIRS and CENTRE. With that limit it also has a multiplication for couples of steps. */
#ifndef PTQ_KERNELS_INTEGER_SIMD_H
#define PTQ_KERNELS_INTEGER_SIMD_H

#include "kernels/results_simd.h"

enum { CACHE_LINE = 64, FEW_ROWS = 4 };

/* Depthwise weights keep to no limit on pairs, so where there is one they are widened. */
#define DEPTHWISE_WORD (LIMITS_PAIRS ? PTQ_INT16_WORD : PTQ_INT8_WORD)

typedef struct form {
    ptq_word word;
    bool depthwise, sums_only, lists, couples;
} form;

/* The packed bytes behind one vector of weights. */
INLINE size_t vector_bytes(form f)
{
    return f.word == PTQ_INT4_WORD ? BYTES / 2 : BYTES;
}

INLINE void add_step(ints sums[MOST_ROWS][MOST_VECTORS], const uint8_t *const *input,
                     ptrdiff_t step, const uint8_t *packed, tile t, form f)
{
    words weights[MOST_VECTORS];

    EACH_VECTOR(v, t)
    weights[v] = f.word == PTQ_INT4_WORD ? load_nibbles(packed + v * vector_bytes(f))
                                         : (words)load_bytes(packed + v * vector_bytes(f));
    EACH_ROW(r, t)
    EACH_VECTOR(v, t)
    {
        const uint8_t *from = input[r] + step;
        const words x = f.depthwise ? (words)load_bytes(from + v * BYTES) : splat_word(from);

        sums[r][v] = f.word == PTQ_INT16_WORD ? add_short_products(sums[r][v], x, weights[v])
                                              : add_byte_products(sums[r][v], x, weights[v]);
    }
}

#ifndef HAS_COUPLED_PRODUCTS
INLINE ints add_coupled_products(ints sums, const words inputs[2], const words weights[2])
{
    return add_byte_products(add_byte_products(sums, inputs[0], weights[0]), inputs[1], weights[1]);
}
#endif

INLINE void add_couple(ints sums[MOST_ROWS][MOST_VECTORS], const uint8_t *const *input,
                       const ptrdiff_t steps[2], const uint8_t *packed, tile t)
{
    words weights[MOST_VECTORS][2];

    EACH_VECTOR(v, t)
    {
        weights[v][0] = load_vector(packed, v);
        weights[v][1] = load_vector(packed, t.vectors + v);
    }
    EACH_ROW(r, t)
    {
        const words x[] = {splat_word(input[r] + steps[0]), splat_word(input[r] + steps[1])};

        EACH_VECTOR(v, t)
        sums[r][v] = add_coupled_products(sums[r][v], x, weights[v]);
    }
}

/* Fetches `pace` bytes from `upcoming` on with each step. */
INLINE void multiply_tile(const ptq_code_block *b, size_t first, const char *upcoming, size_t pace,
                          tile t, form f)
{
    const size_t step_bytes = (size_t)t.vectors * vector_bytes(f);
    /* A single row is short of loads, and reads too fast for fetching to help. */
    const bool fetches = !f.depthwise && t.rows > 1;
    const size_t couples = f.couples ? b->couple_count : 0;
    const uint32_t *listed = b->listed;
    const ptrdiff_t *steps = b->steps;
    const uint8_t *weights = b->weights, *input[MOST_ROWS];
    ints sums[MOST_ROWS][MOST_VECTORS];

    EACH_ROW(r, t)
    {
        input[r] = b->input + b->rows[first + r];
        EACH_VECTOR(v, t)
        sums[r][v] = (ints)load_vector(b->bias, v);
    }
    ROLLED
    for (const ptrdiff_t *step = steps, *end = step + b->step_count; step < end;
         step++, weights += step_bytes, upcoming += pace) {
        if (fetches)
            __builtin_prefetch(upcoming, 0, 2);
        add_step(sums, input, *step, weights, t, f);
    }
    ROLLED
    for (size_t left = couples; left;
         left--, listed += 2, weights += 2 * step_bytes, upcoming += 2 * pace) {
        if (fetches) {
            __builtin_prefetch(upcoming, 0, 2);
            __builtin_prefetch(upcoming + pace, 0, 2);
        }
        add_couple(sums, input, (ptrdiff_t[]){steps[listed[0]], steps[listed[1]]}, weights, t);
    }
    ROLLED
    for (size_t left = f.lists ? b->listed_count - 2 * couples : 0; left;
         left--, listed++, weights += step_bytes)
        add_step(sums, input, steps[*listed], weights, t, f);
    if (f.sums_only)
        store_as_sums(&b->results, first, t, sums);
    else
        store_results(&b->results, first, t, sums);
}

/* Takes tiles of `t.rows` while at least `least` rows are left, and gives how many are done then.
 * The last tile may overlap the one before, which is quicker than doing its rows singly. */
INLINE size_t multiply_rows(const ptq_code_block *b, size_t done, size_t least, tile t, form f)
{
    /* The first tiles share the fetching of the next block evenly: a burst would stall them. */
    const uint32_t tiles = (uint32_t)b->row_count / t.rows;
    const uint32_t step_bytes = (uint32_t)(t.vectors * vector_bytes(f));
    const size_t pace = done                              ? 0
                        : tiles * CACHE_LINE > step_bytes ? (step_bytes + tiles - 1) / tiles
                                                          : CACHE_LINE;
    const char *upcoming = b->upcoming;

    for (; tiles && done + least <= b->row_count;
         done += t.rows, upcoming += pace * (b->step_count + 2 * b->couple_count)) {
        done = done + t.rows <= b->row_count ? done : b->row_count - t.rows;
        multiply_tile(b, done, upcoming, pace, t, f);
    }
    return done;
}

INLINE void multiply_vectors(const ptq_code_block *b, int vectors, form f)
{
    /* A depthwise tile has few steps, so it needs many sums to pay for its start and its end. */
    const int depthwise_rows = vectors == 2 ? 6 : FEW_ROWS;
    const int rows = f.depthwise && vectors > 1 ? depthwise_rows : tile_rows(vectors);
    size_t done = 0;

    if (rows > FEW_ROWS)
        done = multiply_rows(b, done, FEW_ROWS + 1, (tile){rows, vectors, b->columns}, f);
    done = multiply_rows(b, done, 2, (tile){FEW_ROWS, vectors, b->columns}, f);
    multiply_rows(b, done, 1, (tile){1, vectors, b->columns}, f);
}

INLINE void multiply(const ptq_code_block *b, form f)
{
    if (VECTORS > 3 && b->columns > 3 * LANES)
        multiply_vectors(b, 4, f);
    else if (VECTORS > 2 && b->columns > 2 * LANES)
        multiply_vectors(b, 3, f);
    else if (b->columns > LANES)
        multiply_vectors(b, 2, f);
    else
        multiply_vectors(b, 1, f);
    settle(&b->results, 0, b->row_count, b->columns);
}

static void multiply_int8(const ptq_code_block *restrict block)
{
    multiply(block, (form){PTQ_INT8_WORD, .lists = true, .couples = LIMITS_PAIRS});
}

static void multiply_int4(const ptq_code_block *restrict block)
{
    multiply(block, (form){.word = PTQ_INT4_WORD});
}

static void multiply_depthwise(const ptq_code_block *restrict block)
{
    multiply(block, (form){DEPTHWISE_WORD, .depthwise = true});
}

/* The last vector overlaps the one before it. */
static void interleave(uint32_t *restrict out, const uint8_t *const *lines, size_t count)
{
    if (count < BYTES) {
        ptq_scalar_interleave(DEPTHWISE_WORD, out, lines, count);
        return;
    }
    for (size_t done = 0; done < count; done += BYTES) {
        const size_t at = done + BYTES <= count ? done : count - BYTES;
        bytes codes[4];
        words zipped[4];

        UNROLLED
        for (size_t line = 0; line < ptq_word_length(DEPTHWISE_WORD); line++)
            codes[line] = load_bytes(lines[line] + at);
        if (DEPTHWISE_WORD == PTQ_INT16_WORD)
            zip_two(zipped, codes);
        else
            zip_four(zipped, codes);
        UNROLLED
        for (size_t v = 0; v < 4; v++)
            store_words(out + at + v * LANES, zipped[v], LANES);
    }
}

#define TILED .centre = CENTRE, .lanes = LANES, .columns = VECTORS * LANES

#define INTEGER_KERNELS                                                                 \
    .int8 = {PTQ_INT8_WORD, .limits_pairs = LIMITS_PAIRS, TILED, .run = multiply_int8}, \
    .int4 = {PTQ_INT4_WORD, TILED, .run = multiply_int4},                               \
    .depthwise = {DEPTHWISE_WORD, .depthwise = true, TILED, .run = multiply_depthwise}, \
    .interleave = interleave, .finish = finish

#endif
