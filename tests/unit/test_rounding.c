#include "support/testing.h"

#include "storage/rounding.h"
#include "tensor/convert.h"

#include <math.h>

enum { ROWS = 24, MOST_COLUMNS = 200 };

static float weights[ROWS * MOST_COLUMNS];
static ptq_arena arena;

static int free_arena(void **state)
{
    (void)state;
    ptq_arena_free(&arena);
    return 0;
}

/* A square kernel of random int8 weights, whose rows differ in size. */
static ptq_problem random_problem(size_t width, size_t channels, float least)
{
    const size_t columns = width * width * channels;
    uint64_t seed = columns;

    for (size_t row = 0; row < ROWS; row++)
        for (size_t i = 0; i < columns; i++)
            weights[row * columns + i] = random_float(&seed, least, 1) * ((float)row - 10.5F);
    return (ptq_problem){.grid = {.min = -127, .max = 127, .block = columns},
                         .weights = weights,
                         .rows = ROWS,
                         .columns = columns,
                         .group_rows = ROWS,
                         .taps = width * width,
                         .kernel_width = width};
}

static ptq_rounded solve(const ptq_problem *problem)
{
    ptq_rounded rounded;

    assert_ok(ptq_round_to_grid(problem, &arena, &rounded, err));
    return rounded;
}

typedef struct misses {
    double largest; /* in steps */
    double flat;    /* the squared error of the outputs, for an input of ones */
} misses;

static misses measure(const ptq_problem *problem)
{
    const ptq_rounded rounded = solve(problem);
    float decoded[MOST_COLUMNS];
    misses found = {0};

    for (size_t row = 0; row < ROWS; row++) {
        double sum = 0;

        ptq_decode_row(problem, &rounded, row, decoded);
        for (size_t i = 0; i < problem->columns; i++) {
            const double miss = weights[row * problem->columns + i] - decoded[i];
            const float scale = rounded.steps[row * rounded.blocks + i / problem->grid.block].scale;

            found.largest = fmax(found.largest, fabs(miss) / scale);
            sum += miss;
        }
        found.flat += sum * sum;
    }
    return found;
}

static void a_matrix_rounds_to_nearest_and_clips_nothing(void **state)
{
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        ptq_problem problem = random_problem(1, 75, -0.3F);

        problem.one_scale = variant == 1;
        problem.grid.block = variant == 2 ? 32 : 75;
        problem.grid.asymmetric = variant == 3;
        assert_float_equal(measure(&problem).largest, 0.49, 0.0101);
    }
}

static void pairs_reach_their_limit_and_never_pass_it(void **state)
{
    (void)state;
    for (size_t channels = 2; channels <= 21; channels++)
        for (int variant = 0; variant < 4; variant++) {
            ptq_problem problem = random_problem(variant % 2 ? 3 : 1, channels, 0.2F);
            int widest = 0;

            problem.grid.pair_limit = true;
            problem.one_scale = variant / 2;

            const int8_t *codes = solve(&problem).codes;
            for (size_t row = 0; row < ROWS; row++, codes += problem.columns)
                for (size_t i = 1; i < problem.columns; i += 2)
                    widest = PTQ_MAX(widest, abs(codes[i - 1] + codes[i]));
            assert_in_range(widest, 100, PTQ_PAIR_LIMIT);
            assert_true(measure(&problem).largest < 2);
        }
}

static void diffusion_serves_smooth_inputs_better_than_nearest(void **state)
{
    ptq_problem problem = random_problem(5, 8, -1);
    const double diffused = measure(&problem).flat;

    (void)state;
    problem.taps = problem.kernel_width = 1;
    assert_true(diffused < measure(&problem).flat / 3);
}

static void few_codes_clip_an_outlier_unless_it_matters(void **state)
{
    const ptq_problem problem = random_problem(1, MOST_COLUMNS, -1);
    const ptq_grid grid = {.min = -8, .max = 7, .block = MOST_COLUMNS};
    float importance[MOST_COLUMNS] = {1};

    (void)state;
    weights[0] = 28;
    assert_true(ptq_grid_fit(&grid, problem.weights, NULL, MOST_COLUMNS).scale < 3.7F);
    assert_float_equal(ptq_grid_fit(&grid, problem.weights, importance, MOST_COLUMNS).scale, 4, 0);
}

static void scales_are_positive_storable_and_above_their_floor(void **state)
{
    ptq_problem problem = random_problem(1, 8, -1);
    const float least[ROWS] = {0, 50};

    (void)state;
    for (size_t i = 0; i < problem.columns; i++)
        weights[i] = 0;
    problem.least_scales = least;

    const ptq_rounded rounded = solve(&problem);
    assert_true(isnormal(rounded.steps[0].scale) && rounded.codes[0] == 0);
    assert_true(rounded.steps[1].scale == 50);
    problem.one_scale = true;
    assert_true(solve(&problem).steps[ROWS - 1].scale == 50);

    problem.grid.scale_type = PTQ_F16;
    assert_true(ptq_grid_storable(&problem.grid, 0, 0) == 0x1p-24F);
    assert_true(ptq_grid_storable(&problem.grid, 1.0001F, 0) == 1);
    assert_true(ptq_grid_storable(&problem.grid, 1e9F, 0) == 65504);
}

static void a_row_gets_the_steps_of_its_blocks(void **state)
{
    const ptq_vector_kernels kernels = ptq_vector_kernels_for(ptq_isa_within(PTQ_ISA_COUNT));
    enum { COLUMNS = 300, SHORTEST = 16 };
    float row[COLUMNS], importance[COLUMNS];
    ptq_grid_step steps[COLUMNS / SHORTEST + 1];
    uint64_t seed = 1;

    (void)state;
    for (unsigned form = 0; form < 48; form++) {
        const ptq_grid grid = {.min = -8,
                               .max = 7,
                               .block = SHORTEST << form % 4 * 4 / 3,
                               .signed_scales = form % 3 == 1,
                               .asymmetric = form % 3 == 2,
                               .scale_type = form / 12 % 2 ? PTQ_F16 : PTQ_F32};

        for (size_t i = 0; i < COLUMNS; i++) {
            row[i] = i < SHORTEST ? 0 : random_float(&seed, -1, 1);
            importance[i] = random_float(&seed, 0, 1);
        }
        ptq_grid_fit_row(&grid, row, form < 24 ? NULL : importance, COLUMNS, &kernels, steps);
        for (size_t first = 0; first < COLUMNS; first += grid.block) {
            const ptq_grid_step want =
                ptq_grid_fit(&grid, row + first, form < 24 ? NULL : importance + first,
                             PTQ_MIN(grid.block, COLUMNS - first));

            assert_memory_equal(&steps[first / grid.block], &want, sizeof want);
            assert_true(want.scale == ptq_grid_storable(&grid, want.scale, 0));
        }
    }
}

static void halves_round_as_a_cast_does(void **state)
{
    (void)state;
    for (uint16_t half = 0; half < 0x7bff; half++) {
        const float tie = (ptq_f16_to_f32(half) + ptq_f16_to_f32(half + 1)) / 2;
        const float sizes[] = {ptq_f16_to_f32(half), nextafterf(tie, 0), tie,
                               nextafterf(tie, INFINITY)};

        for (size_t i = 0; i < PTQ_COUNT(sizes); i++)
            assert_true(ptq_round_to_half(sizes[i], 0) == ptq_f16_to_f32(ptq_f32_to_f16(sizes[i])));
    }
    assert_true(ptq_round_to_half(INFINITY, 0) == 65504);
    assert_true(ptq_round_to_half(NAN, 0x1p-24F) == 0x1p-24F);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_gets_the_steps_of_its_blocks),
        cmocka_unit_test(halves_round_as_a_cast_does),
        cmocka_unit_test(a_matrix_rounds_to_nearest_and_clips_nothing),
        cmocka_unit_test(pairs_reach_their_limit_and_never_pass_it),
        cmocka_unit_test(diffusion_serves_smooth_inputs_better_than_nearest),
        cmocka_unit_test(few_codes_clip_an_outlier_unless_it_matters),
        cmocka_unit_test(scales_are_positive_storable_and_above_their_floor),
    };

    return cmocka_run_group_tests(tests, NULL, free_arena);
}
