#include "support/testing.h"

#include "plan/weight_cache.h"

#include <stdio.h>
#include <string.h>

/* More than Linux lets a process map by default. */
enum { MATRICES = 70000, WIDTH = 32 };

static size_t count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    size_t count = 0;

    assert_non_null(maps);
    for (int c = fgetc(maps); c != EOF; c = fgetc(maps))
        count += c == '\n';
    fclose(maps);
    return count;
}

/* As a job does: makes the matrix unless the cache has it. Its codes start with its number. */
static const void *codes_of(ptq_weight_cache *cache, size_t number)
{
    ptq_cached_matrix entry = {number, .matrix = {ptq_storage_named("Q8_0"), 1, .columns = WIDTH}};
    ptq_arena scratch = {0};
    bool found;

    ptq_qmatrix_lay_out(&entry.matrix);
    assert_ok(ptq_weight_cache_load(cache, &entry, &found, err));
    if (!found) {
        assert_ok(ptq_cached_matrix_alloc(&entry, &scratch, err));
        memcpy(entry.matrix.codes.data, &number, sizeof number);
        assert_ok(ptq_weight_cache_store(cache, &entry, err));
    }
    ptq_arena_free(&scratch);
    return entry.matrix.codes.data;
}

static void many_matrices_share_a_few_mappings(void **state)
{
    static const void *codes[MATRICES];
    char folder[] = "/tmp/ptq-cache-XXXXXX";

    (void)state;
    assert_non_null(mkdtemp(folder));
    for (size_t run = 0; run < 2; run++) {
        const size_t before = count_mappings();
        ptq_weight_cache cache = {.folder = folder};

        for (size_t i = 0; i < MATRICES; i++)
            codes[i] = codes_of(&cache, i);
        assert_true(count_mappings() < before + 200);
        assert_int_equal(cache.resumed, run * MATRICES);
        for (size_t i = 0; i < MATRICES; i++)
            assert_memory_equal(codes[i], &i, sizeof i);
        ptq_weight_cache_close(&cache, run == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_matrices_share_a_few_mappings),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
