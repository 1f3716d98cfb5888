/* GPTQ with a low-rank or a block-diagonal Hessian, and the choice among those forms. */
#include "support/testing.h"

#include "base/hash.h"
#include "methods/gptq/footprint.h"
#include "storage/qmatrix.h"

#include <math.h>

enum { ROWS = 8, COLUMNS = 512, FITTED = 96, POSITIONS = 128, MIB = 1 << 20 };

static float noise(uint64_t seed, size_t index)
{
    return (float)(ptq_hash_pair(seed, index) % 2001) / 1000 - 1;
}

/* A few sources make up most of all the inputs, so a few rows show their correlations. */
static float input_at(size_t position, size_t column)
{
    return noise(2, position * 16 + column % 16) + noise(3, position * COLUMNS + column) / 8;
}

static float drift_at(size_t position, size_t column)
{
    return input_at(position, column + 1) / 8;
}

/* The squared error of the held outputs. Without parts it is that of nearest rounding. */
static double output_error(ptq_grid grid, size_t parts, bool low_rank, bool drifts)
{
    static float weights[ROWS * COLUMNS], inputs[POSITIONS * COLUMNS], drift[POSITIONS * COLUMNS];
    const size_t width = COLUMNS / PTQ_MAX(parts, 1);
    const ptq_kernels kernels = ptq_kernels_for(PTQ_ISA_COUNT);
    const ptq_layer_inputs samples = {FITTED,
                                      POSITIONS - FITTED,
                                      inputs,
                                      drifts ? drift : NULL,
                                      .parts = parts,
                                      .part_channels = width,
                                      .low_rank = low_rank};
    ptq_fit fit = {.problem = {grid, weights, ROWS, COLUMNS, ROWS, .taps = 1, .kernel_width = 1}};
    const ptq_rounding_task task = {&fit, 1, &samples, PTQ_SEARCH_USUAL, .kernels = &kernels};
    ptq_arena arena = {0};
    double total = 0;

    for (size_t i = 0; i < PTQ_COUNT(weights); i++)
        weights[i] = noise(1, i);
    for (size_t i = 0; i < PTQ_COUNT(inputs); i++) {
        const size_t position = i / width % POSITIONS,
                     column = i / width / POSITIONS * width + i % width;

        inputs[i] = input_at(position, column);
        drift[i] = drift_at(position, column);
    }
    assert_ok((parts ? ptq_round_gptq : ptq_round_nearest)(&task, &arena, err));
    for (size_t row = 0; row < ROWS; row++) {
        float misses[COLUMNS];

        ptq_rounding_errors(&fit.problem, &fit.rounded, row, misses);
        for (size_t position = FITTED; position < POSITIONS; position++) {
            double error = 0;

            for (size_t i = 0; i < COLUMNS; i++)
                error += misses[i] * input_at(position, i) +
                         (drifts ? weights[row * COLUMNS + i] * drift_at(position, i) : 0);
            total += error * error;
        }
    }
    ptq_arena_free(&arena);
    return total;
}

static void check_forms(ptq_grid grid)
{
    for (int drifts = 0; drifts < 2; drifts++) {
        const double nearest = output_error(grid, 0, false, drifts);
        const double whole = output_error(grid, 1, false, drifts);

        assert_true(whole < nearest / 2);
        /* Float errors may tip a code, after which the two go different ways. */
        assert_true(fabs(output_error(grid, 1, true, drifts) / whole - 1) < 0.1);
        assert_true(ptq_can_round_in_parts(&grid, COLUMNS, 1, 2));
        assert_true(output_error(grid, 2, false, drifts) < nearest / 2);
    }
}

static void each_form_fits_uniform_grids(void **state)
{
    (void)state;
    check_forms((ptq_grid){.min = -127, .max = 127, .block = COLUMNS, .pair_limit = true});
    check_forms((ptq_grid){.min = -8, .max = 7, .block = COLUMNS});
    check_forms((ptq_grid){.min = -8, .max = 7, .block = 128, .asymmetric = true});
}

static void each_form_fits_the_types_of_gguf(void **state)
{
    static const char *const names[] = {"Q4_0", "Q4_K", "Q6_K", "IQ4_NL", "IQ3_S"};

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(names); i++) {
        ptq_qmatrix matrix = {ptq_storage_named(names[i]), ROWS, .columns = COLUMNS};

        ptq_qmatrix_lay_out(&matrix);
        check_forms(matrix.grid);
        if (matrix.storage->gguf.length == 256)
            assert_false(ptq_can_round_in_parts(&matrix.grid, COLUMNS, 1, 4));
    }
}

enum { GROUPS = 11, TAPS = 9, VALUES = POSITIONS * TAPS * GROUPS };

static ptq_fit fit_filters(bool is_depthwise, bool drifts, ptq_arena *arena)
{
    static float weights[GROUPS * TAPS], inputs[VALUES], drift[VALUES];
    const ptq_kernels kernels = ptq_kernels_for(PTQ_ISA_COUNT);
    const ptq_layer_inputs samples = {
        FITTED,           POSITIONS - FITTED,          inputs, drifts ? drift : NULL, .parts = 1,
        .has_bias = true, .is_depthwise = is_depthwise};
    const ptq_grid grid = {.min = -8, .max = 7, .block = TAPS};
    ptq_fit fit = {.problem = {grid, weights, GROUPS, TAPS, 1, .taps = TAPS, .kernel_width = 3}};

    for (size_t i = 0; i < PTQ_COUNT(weights); i++)
        weights[i] = noise(1, i);
    for (size_t i = 0; i < VALUES; i++) {
        const size_t group = i / TAPS / POSITIONS, row = i / TAPS % POSITIONS, tap = i % TAPS;
        const size_t at = is_depthwise ? (row * TAPS + tap) * GROUPS + group : i;

        inputs[at] = 1 + input_at(row, 16 * tap + group);
        drift[at] = inputs[at] / 8 + noise(4, i) / 64;
    }
    assert_ok(ptq_round_gptq(
        &(ptq_rounding_task){&fit, 1, &samples, PTQ_SEARCH_USUAL, .kernels = &kernels}, arena,
        err));
    return fit;
}

static void a_depthwise_layer_gets_what_its_groups_get_apart(void **state)
{
    ptq_arena arena = {0};

    (void)state;
    for (int drifts = 0; drifts < 2; drifts++) {
        const ptq_fit together = fit_filters(true, drifts, &arena);
        const ptq_fit apart = fit_filters(false, drifts, &arena);

        assert_memory_equal(together.rounded.codes, apart.rounded.codes, GROUPS * TAPS);
        for (size_t group = 0; group < GROUPS; group++) {
            assert_float_equal(together.rounded.steps[group].scale,
                               apart.rounded.steps[group].scale, 1e-4);
            assert_float_equal(together.shifts[group], apart.shifts[group], 1e-3);
        }
    }
    ptq_arena_free(&arena);
}

static void less_memory_gives_narrower_parts_and_then_no_fit(void **state)
{
    const ptq_gptq_sizes sizes = {3 * 14336,
                                  1,
                                  1,
                                  14336,
                                  1,
                                  4096,
                                  .refits = true,
                                  .has_targets = true,
                                  .rounds_columns = true,
                                  .grids = {{.block = 128}},
                                  .grid_count = 1};
    const size_t usual = ptq_gptq_bytes(&sizes, ptq_gptq_usual_form(&sizes));
    ptq_gptq_form form = ptq_gptq_form_within(&sizes, usual);

    (void)state;
    assert_true(form.rows == sizes.rows && form.parts == 1 && !form.low_rank);
    for (size_t limit = usual / 2; limit > 128 * MIB; limit /= 2) {
        const size_t before = form.parts;

        form = ptq_gptq_form_within(&sizes, limit);
        assert_true(form.parts > before && form.rows >= 2 * sizes.columns / form.parts);
        assert_true(ptq_gptq_bytes(&sizes, form) <= limit);
    }
    assert_int_equal(ptq_gptq_form_within(&sizes, MIB).rows, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_fits_uniform_grids),
        cmocka_unit_test(a_depthwise_layer_gets_what_its_groups_get_apart),
        cmocka_unit_test(each_form_fits_the_types_of_gguf),
        cmocka_unit_test(less_memory_gives_narrower_parts_and_then_no_fit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
