/* Each dense kernel against its scalar twin. Floats are small whole numbers, so results are equal
 * in any order of adding. Buffers have their exact size, for the sanitizer, and the gaps between
 * rows are compared too. */
#include "support/testing.h"

#include "base/arena.h"
#include "graph/packing.h"
#include "kernels/dense.h"

#include <math.h>
#include <string.h>

enum { GAP = 3 };

typedef struct bench {
    ptq_dense_kernels kernels;
    ptq_arena arena;
    uint64_t seed;
} bench;

static bench bench_for(void **state)
{
    const ptq_isa isa = *(const ptq_isa *)*state;

    if (isa > ptq_isa_detect()) {
        print_message("this CPU lacks %s\n", ptq_isa_names[isa]);
        skip();
    }
    return (bench){.kernels = ptq_dense_kernels_for(isa)};
}

static void *zeroed(bench *b, size_t count, size_t size)
{
    void *memory = ptq_arena_alloc(&b->arena, count, size);

    if (!memory)
        fail_now("out of memory");
    return memory;
}

static float *whole_floats(bench *b, size_t count, int most)
{
    float *values = zeroed(b, count, sizeof *values);

    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_int(&b->seed, -most, most);
    return values;
}

/* Half of them lie at the ends of the range. */
static int64_t often_extreme(bench *b, int64_t least, int64_t most)
{
    const int64_t choices[] = {least, most};

    return random_bits(&b->seed) % 2 ? choices[random_bits(&b->seed) % 2]
                                     : random_int(&b->seed, least, most);
}

static int32_t *random_sums(bench *b, size_t count, int32_t most)
{
    int32_t *sums = zeroed(b, count, sizeof *sums);

    for (size_t i = 0; i < count; i++)
        sums[i] = (int32_t)often_extreme(b, -(int64_t)most - 1, most);
    return sums;
}

static uint8_t *random_codes(bench *b, size_t count)
{
    uint8_t *codes = zeroed(b, count, 1);

    for (size_t i = 0; i < count; i++)
        codes[i] = (uint8_t)often_extreme(b, 0, UINT8_MAX);
    return codes;
}

/* Pairs that often reach the limit. */
static int8_t *random_pairs(bench *b, size_t count)
{
    int8_t *weights = zeroed(b, count, 1);

    for (size_t i = 0; i < count; i += 2) {
        const int64_t first = often_extreme(b, INT8_MIN, INT8_MAX);

        weights[i] = (int8_t)first;
        weights[i + 1] = (int8_t)often_extreme(b, PTQ_MAX(INT8_MIN, -PTQ_PAIR_LIMIT - first),
                                               PTQ_MIN(INT8_MAX, PTQ_PAIR_LIMIT - first));
    }
    return weights;
}

static ptrdiff_t *random_offsets(bench *b, size_t count, int64_t most, int64_t unit)
{
    ptrdiff_t *offsets = zeroed(b, count, sizeof *offsets);

    for (size_t i = 0; i < count; i++)
        offsets[i] = often_extreme(b, 0, most) * unit;
    return offsets;
}

/* The scalar kernel has a tile of its own, so it gets the block a column at a time. */
static void run_scalar_gemm(bench *b, const ptq_gemm_kernel *scalar, ptq_gemm_block block,
                            size_t width)
{
    const ptq_gemm_block whole = block;
    uint32_t *weights = zeroed(b, block.step_count * scalar->lanes, sizeof *weights);

    block.weights = weights;
    block.columns = 1;
    for (size_t column = 0; column < whole.columns; column++) {
        for (size_t step = 0; step < block.step_count; step++)
            memcpy(weights + step * scalar->lanes,
                   (const uint32_t *)whole.weights + step * width + column, PTQ_STEP_BYTES);
        block.start = (const uint32_t *)whole.start + column;
        block.sums = (uint32_t *)whole.sums + column;
        scalar->run(&block);
    }
}

static int8_t *random_int4(bench *b, size_t count)
{
    int8_t *weights = zeroed(b, count, 1);

    for (size_t i = 0; i < count; i++)
        weights[i] = (int8_t)often_extreme(b, -8, 7);
    return weights;
}

static uint8_t *as_nibbles(bench *b, const void *weights, size_t count, size_t lanes)
{
    const int64_t vector = (int64_t)lanes * PTQ_STEP_BYTES;
    uint8_t *packed = zeroed(b, count / 2, 1);

    ptq_pack_halves(packed, weights, &(ptq_shape){2, {(int64_t)count / vector, vector}}, 1);
    return packed;
}

/* An int4 kernel is held to the int8 loop on the same weights. */
static void check_gemm(bench *b, const ptq_gemm_kernel *kernel, size_t rows, size_t columns)
{
    enum { REACH = 20 };
    const bool integer = kernel != &b->kernels.gemm_f32;
    const size_t steps = random_bits(&b->seed) % 12, stride = columns + GAP;
    const size_t width = ptq_round_up(columns, kernel->lanes), count = rows * stride - GAP;
    const size_t start_stride = random_bits(&b->seed) % 2 ? stride : 0;
    const size_t start_count = (rows - 1) * start_stride + columns;
    const int64_t unit = integer ? 1 : sizeof(float);
    const float bound = random_bits(&b->seed) % 2 ? 60 : INFINITY;
    ptq_gemm_block block = {
        .input = integer ? random_codes(b, 2 * REACH + PTQ_STEP_BYTES)
                         : (uint8_t *)whole_floats(b, 2 * REACH + 1, 9),
        .rows = random_offsets(b, rows, REACH, unit),
        .steps = random_offsets(b, steps, REACH, unit),
        .row_count = rows,
        .step_count = steps,
        .columns = columns,
        .weights = integer ? (void *)(kernel->nibbles ? random_int4 : random_pairs)(
                                 b, steps * width * PTQ_STEP_BYTES)
                           : whole_floats(b, steps * width, 9),
        .start = integer ? (void *)random_sums(b, start_count, INT32_MAX)
                         : whole_floats(b, start_count, 99),
        .start_stride = start_stride,
        .sums_stride = stride,
        .min = -bound / 2,
        .max = bound,
    };
    void *want = zeroed(b, count, sizeof(float)), *got = zeroed(b, count, sizeof(float));

    block.upcoming = block.weights;
    block.sums = want;
    run_scalar_gemm(b, integer ? &ptq_dense_scalar.gemm_u8s8 : &ptq_dense_scalar.gemm_f32, block,
                    width);
    if (kernel->nibbles)
        block.weights = as_nibbles(b, block.weights, steps * width * PTQ_STEP_BYTES, kernel->lanes);
    block.sums = got;
    kernel->run(&block);
    if (memcmp(want, got, count * sizeof(float)) != 0)
        fail_now("integer %d: %zu rows, %zu columns, %zu steps", integer, rows, columns, steps);
    ptq_arena_free(&b->arena);
}

static void gemm_matches_scalar(void **state)
{
    bench b = bench_for(state);
    const ptq_gemm_kernel *all[] = {&b.kernels.gemm_f32, &b.kernels.gemm_u8s8,
                                    &b.kernels.gemm_u8s4};

    for (size_t i = 0; i < PTQ_COUNT(all); i++)
        for (size_t rows = 1; rows <= 25; rows++)
            for (size_t columns = 1; columns <= all[i]->columns; columns++)
                check_gemm(&b, all[i], rows, columns);
}

static void check_depthwise(bench *b, bool integer, size_t pixels, size_t channels)
{
    enum { REACH = 20 };
    const size_t taps = 1 + random_bits(&b->seed) % 10, stride = channels + GAP;
    ptq_depthwise_block block = {
        .input = whole_floats(b, pixels * stride - GAP + REACH, UINT8_MAX),
        .weights = whole_floats(b, taps * stride - GAP, UINT8_MAX),
        .taps = random_offsets(b, taps, REACH, 1),
        .bias =
            integer ? (void *)random_sums(b, channels, INT32_MAX) : whole_floats(b, channels, 99),
        .pixels = pixels,
        .channels = channels,
        .tap_count = taps,
        .input_stride = stride,
        .weight_stride = stride,
        .min = -30000,
        .max = 50000,
    };
    void *want = zeroed(b, pixels * channels, sizeof(float));
    void *got = zeroed(b, pixels * channels, sizeof(float));

    block.sums = want;
    (integer ? ptq_dense_scalar.depthwise_i32 : ptq_dense_scalar.depthwise_f32)(&block);
    block.sums = got;
    (integer ? b->kernels.depthwise_i32 : b->kernels.depthwise_f32)(&block);
    if (memcmp(want, got, pixels * channels * sizeof(float)) != 0)
        fail_now("integer %d: %zu pixels, %zu channels, %zu taps", integer, pixels, channels, taps);
    ptq_arena_free(&b->arena);
}

static void depthwise_matches_scalar(void **state)
{
    bench b = bench_for(state);

    for (size_t pixels = 1; pixels <= 25; pixels++)
        for (size_t channels = 1; channels <= 40; channels++) {
            check_depthwise(&b, false, pixels, channels);
            check_depthwise(&b, true, pixels, channels);
        }
}

static void check_scaling(bench *b, bool codes, size_t rows, size_t columns)
{
    /* Halves make ties, and infinity makes NaN of a zero sum. */
    static const float choices[] = {0.5F, 0.5F, 0.37F, 0.013F, 1e-7F, INFINITY};
    const size_t stride = columns + random_bits(&b->seed) % 2 * GAP;
    const size_t count = (rows - 1) * stride + columns, size = codes ? 1 : sizeof(float);
    const int32_t zero = (int32_t)often_extreme(b, 0, UINT8_MAX);
    float *scales = zeroed(b, columns, sizeof *scales);
    ptq_scale_block block = {
        .sums = random_sums(b, count, columns % 5 ? 300 : INT32_MAX),
        .scales = scales,
        .rows = rows,
        .columns = columns,
        .sums_stride = stride,
        .out_stride = stride,
        .min = (float)(often_extreme(b, 0, 50) - zero),
        .max = (float)(often_extreme(b, 200, UINT8_MAX) - zero),
        .zero = zero,
    };
    void *want = zeroed(b, count, size), *got = zeroed(b, count, size);

    for (size_t i = 0; i < columns; i++)
        scales[i] = choices[random_bits(&b->seed) % PTQ_COUNT(choices)];
    block.out = want;
    (codes ? ptq_dense_scalar.scale_to_u8 : ptq_dense_scalar.scale_to_f32)(&block);
    block.out = got;
    (codes ? b->kernels.scale_to_u8 : b->kernels.scale_to_f32)(&block);
    if (memcmp(want, got, count * size) != 0)
        fail_now("codes %d: %zu rows, %zu columns", codes, rows, columns);
    ptq_arena_free(&b->arena);
}

static void scaling_matches_scalar(void **state)
{
    bench b = bench_for(state);

    for (size_t rows = 1; rows <= 9; rows++)
        for (size_t columns = 1; columns <= 150; columns++) {
            check_scaling(&b, false, rows, columns);
            check_scaling(&b, true, rows, columns);
        }
}

static void centring_matches_scalar(void **state)
{
    bench b = bench_for(state);

    for (size_t count = 1; count <= 70; count++) {
        const uint8_t *codes = random_codes(&b, count);
        const int32_t zero = (int32_t)often_extreme(&b, 0, UINT8_MAX);
        float *want = zeroed(&b, count, sizeof *want), *got = zeroed(&b, count, sizeof *got);

        ptq_dense_scalar.centre_u8(want, codes, count, zero);
        b.kernels.centre_u8(got, codes, count, zero);
        assert_memory_equal(want, got, count * sizeof *want);
    }
    ptq_arena_free(&b.arena);
}

int main(void)
{
    int failures = 0;

    for (ptq_isa isa = PTQ_ISA_SCALAR; isa < PTQ_ISA_COUNT; isa++) {
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(gemm_matches_scalar, &isa),
            cmocka_unit_test_prestate(depthwise_matches_scalar, &isa),
            cmocka_unit_test_prestate(scaling_matches_scalar, &isa),
            cmocka_unit_test_prestate(centring_matches_scalar, &isa),
        };

        failures += cmocka_run_group_tests_name(ptq_isa_names[isa], tests, NULL, NULL);
    }
    return failures;
}
