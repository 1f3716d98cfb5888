#include "base/hash.h"
#include "support/testing.h"

#include "calibration/range.h"
#include "kernels/kernels.h"

#include <math.h>

static const ptq_statistics_kernels *const scalar = &ptq_statistics_scalar;
static const ptq_levels eight_bits = {.steps = 255};

static void check_totals(const ptq_statistics_kernels *kernels, size_t rows, size_t width)
{
    enum { WIDEST = 32 };
    float *x = malloc(rows * width * sizeof *x), totals[2][4][WIDEST] = {0};
    uint64_t seed = rows * WIDEST + width;

    for (size_t i = 0; i < rows * width; i++)
        x[i] = i % 53 == 52 ? NAN : random_float(&seed, -9, 9);
    for (int twin = 0; twin < 2; twin++)
        (twin ? kernels : scalar)
            ->add_rows((ptq_column_totals){totals[twin][0], totals[twin][1], totals[twin][2],
                                           totals[twin][3]},
                       x, rows, width);
    free(x);
    assert_memory_equal(totals[0], totals[1], sizeof totals[0]);
}

static void check_search(const ptq_statistics_kernels *kernels, size_t count)
{
    static const float inside[] = {-1, NAN, 2};
    float *x = malloc(count * sizeof *x);

    for (size_t i = 0; i < count; i++)
        x[i] = inside[i % 3];
    assert_int_equal(kernels->find_outside(x, count, -1, 2), count);
    for (size_t i = count; i-- > 0;) {
        x[i] = i % 2 ? 2.5F : -1.5F;
        assert_int_equal(kernels->find_outside(x, count, -1, 2), i);
    }
    free(x);
}

static void check_bins(const ptq_statistics_kernels *kernels, size_t count, float low, float high)
{
    static const float odd[] = {0,      -0.0F,   0x1p-32F, -0x1p-32F, 0x1.fp-33F,
                                1e-40F, 0x1p32F, -3e38F,   -1,        2};
    float *x = malloc(count * sizeof *x);
    int32_t *want = malloc(count * sizeof *want), *got = malloc(count * sizeof *got);

    for (size_t i = 0; i < count; i++) {
        const uint64_t pick = ptq_hash_pair(count, i);

        x[i] = pick % 3 ? (float)(pick % 1001) / 100 - 5 : odd[pick / 3 % PTQ_COUNT(odd)];
    }

    const size_t listed = scalar->list_bins(x, count, low, high, want);
    assert_int_equal(kernels->list_bins(x, count, low, high, got), listed);
    assert_memory_equal(got, want, listed * sizeof *got);
    free(x);
    free(want);
    free(got);
}

static void every_kernel_gives_the_scalar_bits(void **state)
{
    (void)state;
    for (ptq_isa isa = 0; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa)) {
        const ptq_statistics_kernels kernels = ptq_kernels_for(isa).statistics;

        for (size_t width = 1; width <= 25; width++) {
            check_search(&kernels, width * width);
            check_bins(&kernels, width * width, -1, 2);
            check_bins(&kernels, width * width, -INFINITY, INFINITY);
            for (size_t rows = 1; rows <= 17; rows++)
                check_totals(&kernels, rows, width);
        }
    }
}

enum { COUNT = 100000 };

static float values[COUNT];

static void add_values(ptq_histogram *histogram, size_t first, size_t count)
{
    float min = INFINITY, max = -INFINITY;

    for (size_t i = first; i < first + count; i++) {
        min = fminf(min, values[i]);
        max = fmaxf(max, values[i]);
    }
    ptq_histogram_add(histogram, scalar, values + first, count, min, max, first);
}

/* Laplace's distribution, counted in pieces that are too small to be sampled. */
static ptq_histogram laplace(void)
{
    ptq_histogram histogram = {0};
    uint64_t seed = 4;

    for (size_t i = 0; i < COUNT; i++)
        values[i] = logf(random_float(&seed, 1e-9F, 1)) * (random_int(&seed, 0, 1) ? 1.0F : -1.0F);
    for (size_t i = 0; i < COUNT; i += 500)
        add_values(&histogram, i, 500);
    return histogram;
}

static uint64_t count_from(const ptq_histogram *histogram, ptq_side side, float magnitude)
{
    uint64_t count = 0;

    for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++)
        count += ptq_histogram_edge(bin) >= magnitude ? histogram->counts[side][bin] : 0;
    return count;
}

static void values_fall_between_their_edges(void **state)
{
    const float edge = ptq_histogram_edge(700);
    const float x[] = {0, -0.0F, 1e-20F, edge, -nextafterf(edge, 0), 1e20F};
    ptq_histogram histogram = {0};

    (void)state;
    ptq_histogram_add(&histogram, scalar, x, PTQ_COUNT(x), x[4], x[5], 0);
    assert_int_equal(histogram.counts[PTQ_POSITIVE][700], 1);
    assert_int_equal(histogram.counts[PTQ_NEGATIVE][699], 1);
    assert_int_equal(histogram.counts[PTQ_POSITIVE][PTQ_HISTOGRAM_BINS - 1], 1);
    assert_int_equal(
        count_from(&histogram, PTQ_POSITIVE, 0) + count_from(&histogram, PTQ_NEGATIVE, 0), 3);
}

static void histograms_merge_exactly(void **state)
{
    ptq_histogram whole = laplace(), parts[2] = {0};

    (void)state;
    for (size_t piece = COUNT / 500; piece-- > 0;)
        add_values(&parts[piece % 2], piece * 500, 500);
    ptq_histogram_merge(&parts[0], &parts[1]);
    assert_memory_equal(&whole, &parts[0], sizeof whole);
}

static void a_sampled_tensor_keeps_its_tails_exact(void **state)
{
    ptq_histogram exact = laplace(), sampled = {0};

    (void)state;
    add_values(&sampled, 0, COUNT);
    assert_true(sampled.min == exact.min && sampled.max == exact.max);
    for (ptq_side side = 0; side < 2; side++) {
        const uint64_t bulk = count_from(&exact, side, 0.5F);

        assert_true(count_from(&exact, side, 8) > 0);
        assert_int_equal(count_from(&sampled, side, 8), count_from(&exact, side, 8));
        assert_in_range(count_from(&sampled, side, 0.5F), bulk * 9 / 10, bulk * 11 / 10);
    }
}

static void a_percentile_cuts_its_share_off_each_end(void **state)
{
    const ptq_histogram histogram = laplace();
    const ptq_interval range = ptq_range_percentile(&histogram, 99);
    const ptq_interval whole = ptq_range_percentile(&histogram, 100);
    size_t below = 0, above = 0;

    (void)state;
    for (size_t i = 0; i < COUNT; i++) {
        below += values[i] < range.low;
        above += values[i] > range.high;
    }
    assert_in_range(below, COUNT / 100 - 20, COUNT / 100 + 20);
    assert_in_range(above, COUNT / 100 - 20, COUNT / 100 + 20);
    assert_true(whole.low == histogram.min && whole.high == histogram.max);
}

static double squared_error(ptq_interval range, ptq_levels levels)
{
    const double step = ptq_interval_step(range, levels);
    double sum = 0;

    for (size_t i = 0; i < COUNT; i++)
        sum +=
            pow(fabsf(values[i]) - step * fmin(rint(fabsf(values[i]) / step), levels.steps / 2), 2);
    return sum;
}

static void mse_is_as_good_as_a_search_over_the_values(void **state)
{
    const ptq_histogram histogram = laplace();
    const ptq_levels levels = {.steps = 30, .symmetric = true};
    const double error = squared_error(ptq_range_mse(&histogram, levels, NULL), levels);

    (void)state;
    for (int end = 3; end < 13; end++)
        assert_true(error < 1.03 * squared_error((ptq_interval){-end, end}, levels));
}

static double saturating(const ptq_node *node, double x)
{
    (void)node;
    return tanh(x);
}

static void mse_clips_what_the_consumer_flattens(void **state)
{
    const ptq_histogram histogram = laplace();
    const ptq_response response = {.of = saturating};

    (void)state;
    assert_true(ptq_range_mse(&histogram, eight_bits, NULL).high > 8);
    assert_float_equal(ptq_range_mse(&histogram, eight_bits, &response).high, 3, 1);
}

static void entropy_ignores_a_lone_outlier(void **state)
{
    ptq_histogram histogram = laplace();

    (void)state;
    values[0] = 60;
    add_values(&histogram, 0, 1);
    assert_true(ptq_range_minmax(&histogram).high == 60);
    assert_float_equal(ptq_range_entropy(&histogram, eight_bits).high, 11, 4);
}

static void logits_are_clipped_from_below_alone(void **state)
{
    const ptq_row_sample logits = {.width = 10, .count = 100, .rows = values};
    ptq_histogram histogram = {0};
    uint64_t seed = 5;

    (void)state;
    for (size_t i = 0; i < 1000; i++)
        values[i] = i % 10 < 3 ? random_float(&seed, 5, 10) : random_float(&seed, -100, 0);
    add_values(&histogram, 0, 1000);

    const ptq_interval range = ptq_range_logits(&histogram, &logits, eight_bits);
    assert_true(range.low > -20 && range.high == histogram.max);
}

static void every_method_takes_zeros_and_a_single_value(void **state)
{
    static const float singles[] = {0, 3, -0.7F};

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(singles); i++) {
        const float value = singles[i];
        ptq_histogram histogram = {0};

        ptq_histogram_add(&histogram, scalar, &value, 1, value, value, 0);
        const ptq_interval ranges[] = {
            ptq_range_minmax(&histogram), ptq_range_percentile(&histogram, 99.99),
            ptq_range_entropy(&histogram, eight_bits), ptq_range_mse(&histogram, eight_bits, NULL)};
        for (size_t method = 0; method < PTQ_COUNT(ranges); method++) {
            assert_true(fabs(ranges[method].low - fminf(value, 0)) < 0.02);
            assert_true(fabs(ranges[method].high - fmaxf(value, 0)) < 0.02);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_gives_the_scalar_bits),
        cmocka_unit_test(values_fall_between_their_edges),
        cmocka_unit_test(histograms_merge_exactly),
        cmocka_unit_test(a_sampled_tensor_keeps_its_tails_exact),
        cmocka_unit_test(a_percentile_cuts_its_share_off_each_end),
        cmocka_unit_test(mse_is_as_good_as_a_search_over_the_values),
        cmocka_unit_test(mse_clips_what_the_consumer_flattens),
        cmocka_unit_test(entropy_ignores_a_lone_outlier),
        cmocka_unit_test(logits_are_clipped_from_below_alone),
        cmocka_unit_test(every_method_takes_zeros_and_a_single_value),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
