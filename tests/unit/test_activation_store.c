#include "support/testing.h"

#include "calibration/activation_store.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { COUNT = 1001 };

/* Puts the values and gets them back. Gives the bytes that they took in memory. */
static size_t pass_through(const float *values, const ptq_coding *coding, size_t cap, float *back)
{
    const ptq_vector_kernels kernels = ptq_vector_kernels_for(PTQ_ISA_SCALAR);
    ptq_activation_store store = {.samples = 2, .cap = cap};
    ptq_tensor tensor = {PTQ_F32, {1, {COUNT}}, .data = (void *)values};
    ptq_activations *activations;
    ptq_arena arena = {0};
    ptq_error err;

    assert_int_equal(ptq_activations_create(&store, &activations, &err), PTQ_OK);
    ptq_activations_compress(activations, &kernels, coding);
    assert_int_equal(ptq_activations_put(activations, 1, &tensor, &err), PTQ_OK);
    assert_int_equal(ptq_activations_get(activations, 1, &arena, &tensor, &err), PTQ_OK);
    assert_int_equal(tensor.type, PTQ_F32);
    memcpy(back, tensor.data, COUNT * sizeof *back);

    const size_t used = store.used;
    ptq_activations_drop(activations, 1);
    assert_int_equal(store.used, 0);
    assert_int_equal(ptq_activations_shape(activations, 1)->dims[0], COUNT);
    ptq_activations_free(activations);
    ptq_arena_free(&arena);
    return used;
}

static void values_on_the_grid_take_a_byte_and_lose_nothing(void **state)
{
    const ptq_coding coding = {0.037F, 100, .max = 255};
    float values[COUNT], back[COUNT];

    (void)state;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = ((float)(i % 256) - 100) * coding.scale;
    for (size_t cap = 0; cap <= COUNT; cap += COUNT) {
        assert_int_equal(pass_through(values, &coding, cap, back), cap);
        assert_memory_equal(back, values, sizeof values);
    }
}

static void other_values_keep_16_bits_in_memory_and_in_a_file(void **state)
{
    float values[COUNT], back[COUNT], spilled[COUNT];
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = i ? random_float(&seed, -9, 9) : -9;
    assert_int_equal(pass_through(values, NULL, SIZE_MAX, back), 2 * COUNT);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(fabsf(back[i] - values[i]) < 0.51F * 9 / INT16_MAX);
    assert_int_equal(pass_through(values, NULL, 0, spilled), 0);
    assert_memory_equal(spilled, back, sizeof back);
}

static void a_tensor_without_a_scale_stays_as_it_is(void **state)
{
    const float extremes[] = {0, FLT_TRUE_MIN, -INFINITY};
    float values[COUNT] = {0}, back[COUNT];

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(extremes); i++) {
        values[7] = extremes[i];
        assert_int_equal(pass_through(values, NULL, SIZE_MAX, back), sizeof values);
        assert_memory_equal(back, values, sizeof values);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_on_the_grid_take_a_byte_and_lose_nothing),
        cmocka_unit_test(other_values_keep_16_bits_in_memory_and_in_a_file),
        cmocka_unit_test(a_tensor_without_a_scale_stays_as_it_is),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
