/* Each dense kernel against its scalar twin. Floats are small whole numbers, so results are equal
 * in any order of adding. */
#include "support/kernel_bench.h"

#include <math.h>
#include <string.h>

static float *whole_floats(bench *b, size_t count, int most)
{
    float *values = zeroed(b, count, sizeof *values);

    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_int(&b->seed, -most, most);
    return values;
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

static void check_gemm(bench *b, const ptq_gemm_kernel *kernel, size_t rows, size_t columns)
{
    enum { REACH = 20 };
    const size_t steps = random_bits(&b->seed) % 12, stride = columns + GAP;
    const size_t width = ptq_round_up(columns, kernel->lanes), count = rows * stride - GAP;
    const size_t start_stride = random_bits(&b->seed) % 2 ? stride : 0;
    const size_t start_count = (rows - 1) * start_stride + columns;
    const int64_t unit = sizeof(float);
    const float bound = random_bits(&b->seed) % 2 ? 60 : INFINITY;
    ptq_gemm_block block = {
        .input = (uint8_t *)whole_floats(b, 2 * REACH + 1, 9),
        .rows = random_offsets(b, rows, REACH, unit),
        .steps = random_offsets(b, steps, REACH, unit),
        .row_count = rows,
        .step_count = steps,
        .columns = columns,
        .weights = whole_floats(b, steps * width, 9),
        .start = whole_floats(b, start_count, 99),
        .start_stride = start_stride,
        .sums_stride = stride,
        .min = -bound / 2,
        .max = bound,
    };
    void *want = zeroed(b, count, sizeof(float)), *got = zeroed(b, count, sizeof(float));

    block.upcoming = block.weights;
    block.sums = want;
    run_scalar_gemm(b, &ptq_dense_scalar.gemm_f32, block, width);
    block.sums = got;
    kernel->run(&block);
    if (memcmp(want, got, count * sizeof(float)) != 0)
        fail_now("%zu rows, %zu columns, %zu steps", rows, columns, steps);
    ptq_arena_free(&b->arena);
}

static void gemm_matches_scalar(void **state)
{
    bench b = bench_for(state);
    const ptq_gemm_kernel *kernel = &b.kernels.dense.gemm_f32;

    for (size_t rows = 1; rows <= 25; rows++)
        for (size_t columns = 1; columns <= kernel->columns; columns++)
            check_gemm(&b, kernel, rows, columns);
}

static void check_depthwise(bench *b, size_t pixels, size_t channels)
{
    enum { REACH = 20 };
    const size_t taps = 1 + random_bits(&b->seed) % 10, stride = channels + GAP;
    ptq_depthwise_block block = {
        .input = whole_floats(b, pixels * stride - GAP + REACH, UINT8_MAX),
        .weights = whole_floats(b, taps * stride - GAP, UINT8_MAX),
        .taps = random_offsets(b, taps, REACH, 1),
        .bias = whole_floats(b, channels, 99),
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
    ptq_dense_scalar.depthwise_f32(&block);
    block.sums = got;
    b->kernels.dense.depthwise_f32(&block);
    if (memcmp(want, got, pixels * channels * sizeof(float)) != 0)
        fail_now("%zu pixels, %zu channels, %zu taps", pixels, channels, taps);
    ptq_arena_free(&b->arena);
}

static void depthwise_matches_scalar(void **state)
{
    bench b = bench_for(state);

    for (size_t pixels = 1; pixels <= 25; pixels++)
        for (size_t channels = 1; channels <= 40; channels++)
            check_depthwise(&b, pixels, channels);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemm_matches_scalar),
        cmocka_unit_test(depthwise_matches_scalar),
    };

    return run_on_each_isa(tests, PTQ_COUNT(tests));
}
