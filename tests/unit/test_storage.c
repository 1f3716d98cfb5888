/* The storage types, and rounding onto their grids. */
#include "support/testing.h"

#include "base/hash.h"
#include "methods/rounding.h"
#include "storage/codes.h"
#include "storage/qmatrix.h"
#include "tensor/minifloat.h"

#include <math.h>
#include <string.h>

enum { ROWS = 11, COLUMNS = 512 };

/* Rows from huge to vanishing, with runs of zeros, of one sign and of one value among them. */
static void fill(float *weights)
{
    for (size_t i = 0; i < ROWS * COLUMNS; i++) {
        const size_t row = i / COLUMNS, run = i % COLUMNS / 32;
        const float unit = (float)(ptq_hash_pair(7, i) % 2001) / 1000 - 1;
        const float shaped[] = {unit, 0, fabsf(unit), -fabsf(unit), 0.5F, unit / 500};

        weights[i] =
            row ? shaped[(row + run) % 9 % PTQ_COUNT(shaped)] * powf(10, 3 - (float)row) : 0;
    }
}

static ptq_problem problem_for(const ptq_qmatrix *matrix, const float *weights)
{
    return (ptq_problem){matrix->grid, weights,   matrix->rows,     matrix->columns,
                         matrix->rows, .taps = 1, .kernel_width = 1};
}

static ptq_qmatrix laid_out(const char *name, ptq_grid grid)
{
    ptq_qmatrix matrix = {ptq_storage_named(name), ROWS, COLUMNS, .grid = grid};

    ptq_qmatrix_lay_out(&matrix);
    return matrix;
}

static void allocate(ptq_qmatrix *matrix, ptq_arena *arena)
{
    ptq_qmatrix_place(matrix, ptq_arena_alloc(arena, ptq_qmatrix_place(matrix, NULL, false), 1),
                      false);
}

static void encode(ptq_qmatrix *matrix, const ptq_problem *problem, const ptq_rounded *rounded,
                   ptq_arena *arena)
{
    allocate(matrix, arena);
    assert_ok(ptq_qmatrix_pack(matrix, 0, problem, rounded, arena, &(ptq_energy){0}, err));
}

/* The file must hold the very values that the solver reckoned with, and those must be near. */
static void check_round_trip(ptq_qmatrix matrix)
{
    static float weights[ROWS * COLUMNS];
    const ptq_problem problem = problem_for(&matrix, weights);
    float chosen[COLUMNS], stored[COLUMNS];
    ptq_arena arena = {0};
    ptq_rounded rounded;

    fill(weights);
    assert_ok(ptq_round_to_grid(&problem, &arena, &rounded, err));
    encode(&matrix, &problem, &rounded, &arena);
    assert_ok(ptq_qmatrix_verify(&matrix, err));
    for (size_t row = 0; row < ROWS; row++) {
        const float size = row ? powf(10, 3 - (float)row) : 0;

        assert_ok(ptq_qmatrix_decode(&matrix, (ptq_band){row, 1}, &arena, stored, err));
        ptq_decode_row(&problem, &rounded, row, chosen);
        for (size_t i = 0; i < COLUMNS; i++) {
            assert_true(fabsf(stored[i] - chosen[i]) <= 1e-6F * size + 1e-11F);
            assert_true(fabsf(stored[i] - weights[row * COLUMNS + i]) <=
                        5 * size / (float)(1 << matrix.storage->bits) + 1e-5F);
        }
    }
    ptq_arena_free(&arena);
}

static void blocks_hold_what_the_solver_chose(void **state)
{
    const ptq_storage *storage;
    size_t checked = 0;

    (void)state;
    for (size_t i = 0; (storage = ptq_storage_at(i)); i++) {
        assert_true(storage->gguf.bytes <= PTQ_MOST_BLOCK_BYTES);
        if (storage->gguf.length)
            check_round_trip(laid_out(storage->name, (ptq_grid){0}));
        checked += storage->gguf.length != 0;
    }
    assert_int_equal(checked, 15);
}

static void separate_tensors_hold_what_the_solver_chose(void **state)
{
    (void)state;
    check_round_trip(
        laid_out("pack-quantized int4", (ptq_grid){.block = 64, .scale_type = PTQ_BF16}));
    check_round_trip(laid_out("pack-quantized int4",
                              (ptq_grid){.block = 32, .scale_type = PTQ_F16, .asymmetric = true}));
    check_round_trip(laid_out("pack-quantized int8",
                              (ptq_grid){.block = 128, .scale_type = PTQ_F32, .asymmetric = true}));
    check_round_trip(
        laid_out("pack-quantized int8", (ptq_grid){.block = COLUMNS, .scale_type = PTQ_F16}));
    check_round_trip(
        laid_out("int-quantized int8", (ptq_grid){.block = COLUMNS, .scale_type = PTQ_BF16}));
}

/* The table of levels, the quick rounding and ONNX's casts must agree. */
static void float_grids_have_the_values_of_their_types(void **state)
{
    const ptq_grid *fp8 = &ptq_storage_named("fp8")->grid;

    (void)state;
    for (int code = 0; code <= fp8->max; code++) {
        assert_true(ptq_grid_level(fp8, code) == ptq_minifloat_value(PTQ_F8E4M3, (uint8_t)code));
        assert_true(ptq_grid_level(fp8, -code) == -ptq_grid_level(fp8, code));
    }
    for (int exponent = -18; exponent < 6; exponent++)
        for (int steps = -64; steps <= 64; steps++) {
            const float value = ldexpf((float)steps, exponent);

            assert_true(
                ptq_round_to_e4m3(value) ==
                ptq_minifloat_value(PTQ_F8E4M3, ptq_minifloat_code(PTQ_F8E4M3, value, true)));
            assert_true(
                ptq_round_to_e2m1(value) ==
                ptq_minifloat_value(PTQ_F4E2M1, ptq_minifloat_code(PTQ_F4E2M1, value, true)));
        }
}

static void tensors_of_another_size_are_refused(void **state)
{
    ptq_qmatrix sound = laid_out(
        "pack-quantized int4", (ptq_grid){.block = 64, .scale_type = PTQ_F16, .asymmetric = true});
    ptq_qmatrix faulty[] = {sound, sound, sound, sound, sound, sound, sound};
    ptq_error error;

    (void)state;
    faulty[0].codes.shape.dims[1]--;
    faulty[1].scales.shape.dims[0]--;
    faulty[2].zeros.type = PTQ_I8;
    faulty[3].storage = ptq_storage_find(&ptq_compressed_family, 3, PTQ_I32);
    faulty[4].grid.block = 0;
    faulty[5].storage = ptq_storage_named("Q4_0");
    faulty[6].storage = ptq_storage_named("int4");
    assert_int_equal(ptq_qmatrix_verify(&sound, &error), PTQ_OK);
    for (size_t i = 0; i < PTQ_COUNT(faulty); i++)
        assert_int_equal(ptq_qmatrix_verify(&faulty[i], &error), PTQ_ERR_MODEL);
}

/* Roughly normal, as weights are. */
static float bell(uint64_t seed, size_t index)
{
    float sum = 0;

    for (uint64_t i = 0; i < 6; i++)
        sum += (float)(ptq_hash_pair(seed + i, index) % 2001) / 1000 - 1;
    return sum;
}

static void bands_fill_a_transposed_tensor(void **state)
{
    enum { OUTPUTS = 300, INPUTS = 40 };
    static float weights[OUTPUTS * INPUTS], stored[INPUTS * OUTPUTS];
    const ptq_weight_order order = {
        PTQ_F32, {2, {INPUTS, OUTPUTS}}, 1, {4, {1, OUTPUTS, 1, INPUTS}}, {{0, 1, 0, OUTPUTS}}};
    ptq_arena arena = {0};

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(weights); i++)
        weights[i] = bell(1, i) * (float)(1 + i / 16 % 7);
    for (int bits = 4; bits <= 8; bits += 4) {
        ptq_qmatrix matrix = {ptq_storage_named(bits == 4 ? "int4" : "int8"), OUTPUTS, INPUTS,
                              .grid = {.block = 16, .asymmetric = true}, .order = order};
        ptq_problem problem;
        ptq_rounded rounded;
        ptq_energy energy;
        float chosen[INPUTS];

        ptq_qmatrix_lay_out(&matrix);
        allocate(&matrix, &arena);
        const size_t most = ptq_qmatrix_band_rows(&matrix);
        assert_true(most < OUTPUTS);
        for (size_t first = 0; first < OUTPUTS; first += most) {
            problem = problem_for(&matrix, weights + first * INPUTS);
            problem.rows = PTQ_MIN(most, OUTPUTS - first);
            assert_ok(ptq_round_to_grid(&problem, &arena, &rounded, err));
            assert_ok(ptq_qmatrix_pack(&matrix, first, &problem, &rounded, &arena, &energy, err));
        }
        ptq_dequantize_tensor(&matrix.codes, &matrix.type,
                              &(ptq_tensor){PTQ_F32, order.shape, .data = stored});
        problem = problem_for(&matrix, weights);
        assert_ok(ptq_round_to_grid(&problem, &arena, &rounded, err));
        for (size_t row = 0; row < OUTPUTS; row++) {
            ptq_decode_row(&problem, &rounded, row, chosen);
            for (size_t i = 0; i < INPUTS; i++)
                assert_true(stored[i * OUTPUTS + row] == chosen[i]);
        }
    }
    ptq_arena_free(&arena);
}

static void a_codebook_gives_the_nearest_level(void **state)
{
    ptq_grid grid = ptq_storage_named("IQ4_NL")->grid;
    float level;

    (void)state;
    for (; grid.max > 0; grid.max--)
        for (int quarters = -600; quarters <= 600; quarters++) {
            const float steps = (float)quarters / 4;
            const int code = ptq_grid_search(&grid, steps);

            assert_in_range(code, 0, grid.max);
            ptq_grid_nearest_levels(&grid, &steps, 1, &level);
            assert_true(level == grid.levels[code]);
            for (int other = 0; other <= grid.max; other++)
                assert_true(fabsf(steps - grid.levels[code]) <= fabsf(steps - grid.levels[other]));
        }
}

static float vector_error(const ptq_grid *grid, const int8_t *codes, const float *steps,
                          const float *importance)
{
    float total = 0;

    for (size_t i = 0; i < PTQ_VECTOR_LENGTH; i++)
        total += importance[i] * powf(steps[i] - ptq_grid_level(grid, codes[i]), 2);
    return total;
}

static void no_entry_is_nearer_than_the_chosen_vector(void **state)
{
    const ptq_grid *grid = &ptq_storage_named("IQ3_S")->grid;
    float steps[PTQ_VECTOR_LENGTH], importance[PTQ_VECTOR_LENGTH];
    int8_t chosen[PTQ_VECTOR_LENGTH], other[PTQ_VECTOR_LENGTH];

    (void)state;
    for (size_t trial = 0; trial < 500; trial++) {
        for (size_t i = 0; i < PTQ_VECTOR_LENGTH; i++) {
            steps[i] = 7 * bell(1, trial * PTQ_VECTOR_LENGTH + i);
            importance[i] = expf(bell(10, trial * PTQ_VECTOR_LENGTH + i));
        }
        ptq_grid_round_vectors(grid, steps, importance, PTQ_VECTOR_LENGTH, chosen);
        ptq_vector_decode(grid->vectors->entries[ptq_vector_index(grid->vectors, chosen)],
                          ptq_vector_signs(chosen), other);
        assert_memory_equal(chosen, other, sizeof chosen);
        for (size_t entry = 0; entry < grid->vectors->count; entry++) {
            ptq_vector_decode(grid->vectors->entries[entry], ptq_vector_signs(chosen), other);
            assert_true(vector_error(grid, chosen, steps, importance) <=
                        1.0001F * vector_error(grid, other, steps, importance));
        }
    }
}

enum { POSITIONS = 2048, HELD = 256 };

/* Every 64th input is alike, which GPTQ can use. */
static void fill_inputs(float *inputs)
{
    for (size_t i = 0; i < POSITIONS * COLUMNS; i++)
        inputs[i] = bell(20, i / COLUMNS * 64 + i % 64) + 0.2F * bell(40, i);
}

/* The squared error of the held-out outputs, from the weights as the file would hold them. */
static double output_error(const char *name, ptq_rounding_method *method)
{
    static float weights[ROWS * COLUMNS], stored[ROWS * COLUMNS], inputs[POSITIONS * COLUMNS];
    const ptq_kernels kernels = ptq_kernels_for(PTQ_ISA_COUNT);
    const ptq_layer_inputs samples = {POSITIONS - HELD, HELD, .inputs = inputs};
    ptq_qmatrix matrix = laid_out(name, (ptq_grid){0});
    ptq_fit fit = {.problem = problem_for(&matrix, weights)};
    ptq_arena arena = {0};
    double total = 0;

    for (size_t i = 0; i < PTQ_COUNT(weights); i++)
        weights[i] = bell(1, i);
    fill_inputs(inputs);
    assert_ok(method(
        &(ptq_rounding_task){&fit, 1, &samples, .breadth = PTQ_SEARCH_USUAL, .kernels = &kernels},
        &arena, err));
    encode(&matrix, &fit.problem, &fit.rounded, &arena);
    assert_ok(ptq_qmatrix_decode(&matrix, (ptq_band){0, ROWS}, &arena, stored, err));
    fill_inputs(inputs);
    for (size_t i = 0; i < PTQ_COUNT(weights); i++)
        stored[i] -= weights[i];
    for (size_t position = samples.fitted; position < POSITIONS; position++)
        for (size_t row = 0; row < ROWS; row++)
            total +=
                pow(ptq_row_dot(stored + row * COLUMNS, inputs + position * COLUMNS, COLUMNS), 2);
    ptq_arena_free(&arena);
    return total;
}

static void both_methods_round_onto_a_codebook(void **state)
{
    const double nearest = output_error("IQ4_NL", ptq_round_nearest);

    (void)state;
    assert_true(nearest < output_error("Q4_0", ptq_round_nearest));
    assert_true(output_error("IQ4_NL", ptq_round_gptq) < nearest / 3);
}

static void gptq_gains_on_every_type_of_gguf(void **state)
{
    const ptq_storage *storage;

    (void)state;
    for (size_t i = 0; (storage = ptq_storage_at(i)); i++)
        if (storage->gguf.length)
            assert_true(output_error(storage->name, ptq_round_gptq) <
                        output_error(storage->name, ptq_round_nearest) / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_hold_what_the_solver_chose),
        cmocka_unit_test(separate_tensors_hold_what_the_solver_chose),
        cmocka_unit_test(float_grids_have_the_values_of_their_types),
        cmocka_unit_test(tensors_of_another_size_are_refused),
        cmocka_unit_test(bands_fill_a_transposed_tensor),
        cmocka_unit_test(a_codebook_gives_the_nearest_level),
        cmocka_unit_test(no_entry_is_nearer_than_the_chosen_vector),
        cmocka_unit_test(gptq_gains_on_every_type_of_gguf),
        cmocka_unit_test(both_methods_round_onto_a_codebook),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
