/* Each kernel that multiplies codes against its scalar twin. */
#include "support/kernel_bench.h"

#include "kernels/code_winograd.h"

#include <math.h>
#include <string.h>

enum { REACH = 20 };

static uint8_t *random_bytes(bench *b, size_t count)
{
    uint8_t *bytes = zeroed(b, count, 1);

    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)often_extreme(b, 0, UINT8_MAX);
    return bytes;
}

static int32_t *random_sums(bench *b, size_t count, int32_t most)
{
    int32_t *sums = zeroed(b, count, sizeof *sums);

    for (size_t i = 0; i < count; i++)
        sums[i] = (int32_t)often_extreme(b, -(int64_t)most - 1, most);
    return sums;
}

/* Pairs of int8 often reach the limit, and where the kernel has none, pass it. */
static void *random_weights(bench *b, const ptq_code_kernel *kernel, size_t bytes)
{
    const int64_t limit = kernel->limits_pairs ? PTQ_PAIR_LIMIT : 256;
    int8_t *weights = (int8_t *)random_bytes(b, bytes);

    for (size_t i = 0; kernel->word == PTQ_INT8_WORD && i < bytes; i += 2) {
        const int64_t first = often_extreme(b, INT8_MIN, INT8_MAX);

        weights[i] = (int8_t)first;
        weights[i + 1] = (int8_t)often_extreme(b, PTQ_MAX(INT8_MIN, -limit - first),
                                               PTQ_MIN(INT8_MAX, limit - first));
    }
    return weights;
}

/* Shrinks the weights of a couple's second step until they fit beside those of its first. */
static void make_couple(int8_t *first, size_t step_bytes)
{
    for (size_t i = 0; i < step_bytes; i++) {
        int8_t *weight = first + step_bytes + i;
        const int sign = *weight < 0 ? -1 : 1;
        const int taken = PTQ_MAX(sign * first[i], 0) + PTQ_MAX(sign * first[i ^ 1], 0) +
                          (i % 2 ? PTQ_MAX(sign * weight[-1], 0) : 0);

        *weight = (int8_t)(sign * PTQ_MIN(sign * *weight, PTQ_PAIR_LIMIT - taken));
    }
}

/* Powers of two make ties, and infinity makes NaN of a zero sum. */
static ptq_results random_results(bench *b, unsigned kind, size_t columns)
{
    static const float choices[] = {0.5F, 0x1p-9F, 0.37F, 0.0013F, 1e-7F, INFINITY};
    const int32_t zero = (int32_t)often_extreme(b, 0, UINT8_MAX);
    float *scales = zeroed(b, columns + PTQ_SPARE_COLUMNS, sizeof *scales);

    for (size_t i = 0; i < columns; i++)
        scales[i] = choices[random_bits(&b->seed) % (PTQ_COUNT(choices) - (kind != PTQ_AS_CODES))];
    return (ptq_results){
        .kind = kind,
        .scales = scales,
        .min = (float)(often_extreme(b, 0, 50) - zero) - (kind == PTQ_AS_CODES ? 0 : 1e4F),
        .max = (float)(often_extreme(b, 200, UINT8_MAX) - zero) + (kind == PTQ_AS_CODES ? 0 : 1e4F),
        .zero = zero,
        .stride = columns + random_bits(&b->seed) % 2 * GAP,
    };
}

static size_t bytes_of(const ptq_results *results, size_t rows, size_t columns)
{
    return ((rows - 1) * results->stride + columns) *
           (results->kind == PTQ_AS_CODES ? 1 : sizeof(float));
}

static void check_product(bench *b, const ptq_code_kernel *kernel, unsigned kind, size_t rows,
                          size_t columns)
{
    const size_t steps = random_bits(&b->seed) % 4, width = ptq_round_up(columns, kernel->lanes);
    const size_t listed =
        kernel == &b->kernels.integer.int8 && steps ? random_bits(&b->seed) % 6 : 0;
    const size_t couples = kernel->limits_pairs ? random_bits(&b->seed) % (listed / 2 + 1) : 0;
    const size_t step_bytes = ptq_code_step_bytes(kernel, columns);
    const uint32_t last = (uint32_t)steps - 1, numbers[] = {last, 0, last / 2, last, 0};
    int8_t *weights = random_weights(b, kernel, (steps + listed) * step_bytes);

    for (size_t i = 0; i < couples; i++)
        make_couple(weights + (steps + 2 * i) * step_bytes, step_bytes);

    ptq_code_block block = {
        .input = random_bytes(b, 2 * REACH + (kernel->depthwise ? width : 1) * sizeof(uint32_t)),
        .rows = random_offsets(b, rows, REACH, 1),
        .steps = random_offsets(b, steps, REACH, 1),
        .listed = numbers,
        .row_count = rows,
        .step_count = steps,
        .listed_count = listed,
        .couple_count = couples,
        .columns = columns,
        .weights = weights,
        .bias = random_sums(b, columns + PTQ_SPARE_COLUMNS, columns % 5 ? 300 : INT32_MAX),
        .results = random_results(b, kind, columns),
    };
    const size_t bytes = bytes_of(&block.results, rows, columns);
    void *want = zeroed(b, bytes, 1), *got = zeroed(b, bytes, 1);

    block.upcoming = block.weights;
    block.results.out = want;
    ptq_scalar_multiply_codes(kernel, &block);
    block.results.out = got;
    kernel->run(&block);
    if (memcmp(want, got, bytes) != 0)
        fail_now("results %u: %zu rows, %zu columns, %zu steps", kind, rows, columns, steps);
    ptq_arena_free(&b->arena);
}

/* Every height of tile, at whole and part-filled widths of each count of vectors. */
static void check_products(bench *b, const ptq_code_kernel *kernel, unsigned last_kind)
{
    assert_true(kernel->columns <= PTQ_MOST_CODE_COLUMNS && kernel->lanes <= PTQ_SPARE_COLUMNS + 1);
    for (unsigned kind = PTQ_AS_SUMS; kind <= last_kind; kind++)
        for (size_t rows = 1; rows <= 17; rows++)
            for (size_t width = kernel->lanes; width <= kernel->columns; width += kernel->lanes) {
                check_product(b, kernel, kind, rows, width);
                check_product(b, kernel, kind, rows, width - 1 - rows % (kernel->lanes - 1));
            }
}

static void int8_products_match(void **state)
{
    bench b = bench_for(state);

    check_products(&b, &b.kernels.integer.int8, PTQ_AS_CODES);
}

static void int4_products_match(void **state)
{
    bench b = bench_for(state);

    check_products(&b, &b.kernels.integer.int4, PTQ_AS_CODES);
}

static void depthwise_products_match(void **state)
{
    bench b = bench_for(state);

    check_products(&b, &b.kernels.integer.depthwise, PTQ_AS_CODES);
}

static void check_winograd_input(bench *b, size_t channels)
{
    const size_t line = PTQ_TILE_SPAN * channels + GAP, count = PTQ_TILE_POINTS * channels;
    const uint8_t *pixels = random_bytes(b, PTQ_TILE_SPAN * line - GAP);
    int16_t *want = zeroed(b, count, sizeof *want), *got = zeroed(b, count, sizeof *got);

    ptq_scalar_winograd_codes_in(want, pixels, line, channels);
    b->kernels.integer.winograd->input(got, pixels, line, channels);
    assert_memory_equal(want, got, count * sizeof *want);
}

static void check_winograd_output(bench *b, unsigned kind, size_t columns)
{
    const size_t lanes = b->kernels.integer.winograd->product.lanes, line = PTQ_TILE_SIDE + GAP;
    const int32_t *points = random_sums(b, PTQ_TILE_POINTS * ptq_round_up(columns, lanes), 9999);
    const int32_t *bias = random_sums(b, columns + PTQ_SPARE_COLUMNS, 300);
    ptq_results results = random_results(b, kind, columns);
    const size_t bytes = bytes_of(&results, PTQ_TILE_SIDE * line - GAP, columns);
    void *want = zeroed(b, bytes, 1), *got = zeroed(b, bytes, 1);

    results.out = want;
    ptq_scalar_winograd_codes_out(&results, line, points, bias, columns, lanes);
    results.out = got;
    b->kernels.integer.winograd->output(&results, line, points, bias, columns);
    assert_memory_equal(want, got, bytes);
}

static void winograd_matches_where_there_is_one(void **state)
{
    bench b = bench_for(state);
    const ptq_code_winograd_kernels *winograd = b.kernels.integer.winograd;

    assert_true(!winograd == !b.kernels.integer.int8.limits_pairs);
    if (!winograd)
        return;
    check_products(&b, &winograd->product, PTQ_AS_SUMS);
    for (size_t runs = 1; runs <= 3; runs++)
        check_winograd_input(&b, runs * PTQ_TILE_CHANNELS);
    for (size_t columns = 1; columns <= winograd->product.columns; columns++)
        check_winograd_output(&b, columns % 3, columns);
    ptq_arena_free(&b.arena);
}

static void interleaving_matches(void **state)
{
    bench b = bench_for(state);

    for (size_t count = 1; count <= 150; count++) {
        const uint8_t *lines[] = {random_bytes(&b, count), random_bytes(&b, count),
                                  random_bytes(&b, count), random_bytes(&b, count)};
        uint32_t *want = zeroed(&b, count, sizeof *want), *got = zeroed(&b, count, sizeof *got);

        ptq_scalar_interleave(b.kernels.integer.depthwise.word, want, lines, count);
        b.kernels.integer.interleave(got, lines, count);
        assert_memory_equal(want, got, count * sizeof *want);
        ptq_arena_free(&b.arena);
    }
}

static void finishing_matches(void **state)
{
    bench b = bench_for(state);

    for (unsigned kind = PTQ_AS_FLOATS; kind <= PTQ_AS_CODES; kind++)
        for (size_t columns = 1; columns <= 150; columns++) {
            const size_t rows = 1 + columns % 3, stride = columns + GAP;
            const int32_t *sums = random_sums(&b, rows * stride - GAP, columns % 5 ? 3 : INT32_MAX);
            ptq_results results = random_results(&b, kind, columns);
            const size_t bytes = bytes_of(&results, rows, columns);
            void *want = zeroed(&b, bytes, 1), *got = zeroed(&b, bytes, 1);

            results.out = want;
            ptq_integer_scalar.finish(&results, sums, stride, rows, columns);
            results.out = got;
            b.kernels.integer.finish(&results, sums, stride, rows, columns);
            assert_memory_equal(want, got, bytes);
            ptq_arena_free(&b.arena);
        }
}

/* The vector kernels do without a division, which could show only beside a tie. */
static void quantizing_divides_exactly(void **state)
{
    enum { AROUND = 5, COUNT = UINT8_MAX * AROUND };
    const ptq_vector_kernels scalar = ptq_vector_kernels_for(PTQ_ISA_SCALAR);
    bench b = bench_for(state);
    uint8_t want[COUNT], got[COUNT];
    float x[COUNT];

    for (int round = 0; round < 100; round++) {
        const float digits = round % 10 ? random_float(&b.seed, 1, 2) : nextafterf(2, 0);
        const ptq_coding coding = {ldexpf(digits, (int)random_int(&b.seed, -130, 110)),
                                   (int32_t)often_extreme(&b, 0, UINT8_MAX), 0, UINT8_MAX, 0};

        for (int i = 0; i < COUNT; i++) {
            const int steps = i / AROUND - coding.zero;
            const float tie = ((float)steps + 0.5F) * coding.scale;

            x[i] = i % AROUND ? nextafterf(x[i - 1], INFINITY)
                              : nextafterf(nextafterf(tie, -INFINITY), -INFINITY);
        }
        scalar.quantize(want, x, COUNT, &coding);
        b.kernels.vector.quantize(got, x, COUNT, &coding);
        assert_memory_equal(want, got, COUNT);
    }
}

static void a_cap_allows_what_it_names_and_no_more(void **state)
{
    const ptq_isa isa = *(const ptq_isa *)*state;

    assert_true(ptq_isa_within(PTQ_ISA_COUNT) >= isa);
    assert_int_equal(ptq_isa_within(isa), isa);
    assert_true(ptq_isa_within(PTQ_ISA_AVX512) != PTQ_ISA_AVX_VNNI);
    assert_true(ptq_isa_within(PTQ_ISA_AVX512_VNNI) != PTQ_ISA_NEON);
    assert_true(!ptq_isa_includes(ptq_isa_within(PTQ_ISA_NEON), PTQ_ISA_AVX2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(int8_products_match),
        cmocka_unit_test(int4_products_match),
        cmocka_unit_test(depthwise_products_match),
        cmocka_unit_test(winograd_matches_where_there_is_one),
        cmocka_unit_test(interleaving_matches),
        cmocka_unit_test(finishing_matches),
        cmocka_unit_test(quantizing_divides_exactly),
        cmocka_unit_test(a_cap_allows_what_it_names_and_no_more),
    };

    return run_on_each_isa(tests, PTQ_COUNT(tests));
}
