/* Each dense kernel against its scalar twin. Floats are small whole numbers, so results are equal
 * in any order of adding, but for Winograd's roots and thirds. */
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
    ptrdiff_t *places = random_offsets(b, steps, REACH, unit);
    ptq_gemm_block block = {
        .input = (uint8_t *)whole_floats(b, 2 * REACH + 4, 9),
        .rows = random_offsets(b, rows, REACH, unit),
        .steps = places,
        .in_fours = random_bits(&b->seed) % 2,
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

    for (size_t i = 0; block.in_fours && i < steps; i++)
        places[i] = places[i - i % 4] + (ptrdiff_t)(i % 4) * unit;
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

static void check_line(bench *b, size_t taps, size_t stride, size_t width, size_t channels)
{
    const size_t lines = random_bits(&b->seed) % 4,
                 in_width = 1 + random_bits(&b->seed) % (width * stride + taps);
    ptq_depthwise_line line = {
        .input = whole_floats(b, lines * in_width * channels, 9),
        .weights = whole_floats(b, lines ? lines * taps * (channels + GAP) - GAP : 0, 9),
        .bias = whole_floats(b, channels, 99),
        .lines = lines,
        .taps = taps,
        .stride = stride,
        .pad = random_bits(&b->seed) % (taps + 2),
        .in_width = in_width,
        .out_width = width,
        .channels = channels,
        .weight_stride = channels + GAP,
        .min = -100,
        .max = channels % 2 ? 150 : INFINITY,
    };
    float *want = zeroed(b, width * channels, sizeof *want);
    float *got = zeroed(b, width * channels, sizeof *got);

    line.out = want;
    ptq_dense_scalar.depthwise_line(&line);
    line.out = got;
    b->kernels.dense.depthwise_line(&line);
    for (size_t i = 0; i < width * channels; i++)
        if (want[i] != got[i])
            fail_now("%zu taps by %zu: %zu pixels, %zu channels", taps, stride, width, channels);
    ptq_arena_free(&b->arena);
}

static void depthwise_line_matches_scalar(void **state)
{
    bench b = bench_for(state);

    for (size_t width = 1; width <= 30; width++)
        for (size_t channels = PTQ_FEWEST_LINE_CHANNELS + width % 3; channels <= 36; channels += 3)
            for (size_t form = 0; form < 4; form++)
                check_line(&b, form % 2 ? 5 : 3, 1 + form / 2, width, channels);
}

static void assert_near(const float *want, const float *got, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(want[i] - got[i]) < 1e-3F))
            fail_now("element %zu is %g, not %g", i, got[i], want[i]);
}

static void check_transforms(bench *b, size_t form, size_t channels)
{
    const ptq_winograd_kernels *twins[] = {&ptq_winograd_scalar[form],
                                           &b->kernels.dense.winograd[form]};
    const size_t side = twins[0]->side, points = (side + 2) * (side + 2);
    const size_t stride = channels + GAP, count = points * stride - GAP;
    const ptq_points sums = {whole_floats(b, count, 9), stride, channels};
    const float *from[PTQ_WINOGRAD_MOST_POINTS], *bias = whole_floats(b, channels, 9);
    float *inputs[2], *weights[2], *pixels[2][PTQ_WINOGRAD_MOST_POINTS];

    for (size_t i = 0; i < points; i++)
        from[i] = whole_floats(b, channels, 9);
    for (size_t twin = 0; twin < 2; twin++) {
        inputs[twin] = zeroed(b, count, sizeof(float));
        weights[twin] = zeroed(b, count, sizeof(float));
        for (size_t i = 0; i < side * side; i++)
            pixels[twin][i] = zeroed(b, channels, sizeof(float));
        twins[twin]->input(&(ptq_points){inputs[twin], stride, channels}, from);
        twins[twin]->weights(&(ptq_points){weights[twin], stride, channels}, from);
        twins[twin]->output(&sums, pixels[twin], bias, -10, 15);
    }
    assert_near(inputs[0], inputs[1], count);
    assert_near(weights[0], weights[1], count);
    for (size_t i = 0; i < side * side; i++)
        assert_near(pixels[0][i], pixels[1][i], channels);
    ptq_arena_free(&b->arena);
}

static void winograd_matches_scalar(void **state)
{
    bench b = bench_for(state);

    for (size_t form = 0; form < PTQ_WINOGRAD_FORMS; form++)
        for (size_t channels = 1; channels <= 35; channels++)
            check_transforms(&b, form, channels);
}

/* Scales are powers of two and shares are halves, so every sum is exact. */
static void check_trials(bench *b, size_t length, size_t width, const float *levels)
{
    enum { COUNT = 2 * PTQ_TRIALS_TOGETHER };
    float *scales = whole_floats(b, COUNT * width, 1),
          *shares = zeroed(b, length * length, sizeof *shares);
    float *want = zeroed(b, COUNT * width, sizeof *want);
    ptq_step_trials trials = {length,
                              width,
                              COUNT,
                              shares,
                              whole_floats(b, length, 3),
                              whole_floats(b, length * width, 20),
                              scales,
                              whole_floats(b, COUNT * width, 2),
                              -4,
                              3,
                              levels,
                              want};

    for (size_t i = 0; i < COUNT * width; i++)
        scales[i] = scales[i] != 0 ? 4 * scales[i] : 2;
    for (size_t place = 0; place + 1 < length; place++)
        shares[place * length + length - 1 - (size_t)random_int(&b->seed, 0, place + 2 < length)] =
            0.5F;
    ptq_try_steps_scalar(&trials);
    trials.losses = zeroed(b, COUNT * width, sizeof *want);
    b->kernels.dense.try_steps(&trials);
    assert_memory_equal(trials.losses, want, COUNT * width * sizeof *want);
    ptq_arena_free(&b->arena);
}

static void step_trials_match_scalar(void **state)
{
    static const float levels[] = {-9, -5, -2, -1, 0, 1, 3, 7};
    bench b = bench_for(state);

    for (size_t width = 1; width <= 35; width++)
        check_trials(&b, width % 3 ? 16 : PTQ_LONGEST_TRIED_BLOCK, width,
                     width % 2 ? levels : NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemm_matches_scalar),           cmocka_unit_test(depthwise_matches_scalar),
        cmocka_unit_test(depthwise_line_matches_scalar), cmocka_unit_test(winograd_matches_scalar),
        cmocka_unit_test(step_trials_match_scalar),
    };

    return run_on_each_isa(tests, PTQ_COUNT(tests));
}
