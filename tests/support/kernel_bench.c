#include "support/kernel_bench.h"

int run_on_each_isa(const struct CMUnitTest *tests, size_t count)
{
    int failures = 0;

    for (ptq_isa isa = PTQ_ISA_SCALAR; isa < PTQ_ISA_COUNT; isa = ptq_isa_next(isa))
        for (size_t i = 0; i < count; i++) {
            struct CMUnitTest one[] = {tests[i]};

            one->initial_state = &isa;
            failures += cmocka_run_group_tests_name(ptq_isa_names[isa], one, NULL, NULL);
        }
    return failures;
}

bench bench_for(void **state)
{
    const ptq_isa isa = *(const ptq_isa *)*state;
    const bench b = {.kernels = ptq_kernels_for(isa)};

    assert_int_equal(b.kernels.isa, isa);
    print_message("on %s\n", ptq_isa_names[isa]);
    return b;
}

void *zeroed(bench *b, size_t count, size_t size)
{
    void *memory = ptq_arena_alloc(&b->arena, count, size);

    if (!memory)
        fail_now("out of memory");
    return memory;
}

int64_t often_extreme(bench *b, int64_t least, int64_t most)
{
    const int64_t choices[] = {least, most};

    return random_bits(&b->seed) % 2 ? choices[random_bits(&b->seed) % 2]
                                     : random_int(&b->seed, least, most);
}

ptrdiff_t *random_offsets(bench *b, size_t count, int64_t most, int64_t unit)
{
    ptrdiff_t *offsets = zeroed(b, count, sizeof *offsets);

    for (size_t i = 0; i < count; i++)
        offsets[i] = often_extreme(b, 0, most) * unit;
    return offsets;
}
