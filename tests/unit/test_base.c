#include "support/testing.h"

#include "base/arena.h"
#include "base/exact_sum.h"
#include "base/files/mapping.h"
#include "base/files/output.h"
#include "base/progress.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static void arena_memory_is_zeroed_aligned_and_apart(void **state)
{
    ptq_arena arena = {0};

    (void)state;
    for (size_t bytes = 0; bytes < 100000; bytes = bytes * 3 / 2 + 1) {
        uint8_t *memory = ptq_arena_alloc(&arena, bytes, 1);

        assert_non_null(memory);
        assert_int_equal((uintptr_t)memory % (bytes >= PTQ_ALIGNMENT ? PTQ_ALIGNMENT : 8), 0);
        for (size_t i = 0; i < bytes; i++)
            assert_int_equal(memory[i]++, 0);
    }
    assert_null(ptq_arena_alloc(&arena, SIZE_MAX / 2 + 1, 2));
    assert_null(ptq_arena_alloc(&arena, SIZE_MAX, 1));
    ptq_arena_free(&arena);
}

static void memory_after_a_reservation_is_zeroed_too(void **state)
{
    enum { LARGE = 20000 };
    ptq_arena arena = {0};

    (void)state;
    for (size_t bytes = LARGE + PTQ_ALIGNMENT; bytes > LARGE; bytes--) {
        memset(ptq_arena_reserve(&arena, bytes, 1), 0xff, bytes);
        assert_int_equal(*(uint8_t *)ptq_arena_alloc(&arena, 1, 1), 0);
        ptq_arena_free(&arena);
    }
}

static void a_sum_holds_any_one_float(void **state)
{
    const float terms[] = {0, FLT_TRUE_MIN, -FLT_MIN, 0.1F, -16777215, FLT_MAX};

    (void)state;
    for (size_t i = 0; i < PTQ_COUNT(terms); i++) {
        ptq_exact_sum sum = {0};

        ptq_exact_sum_add(&sum, terms[i]);
        assert_true(ptq_exact_sum_value(&sum) == terms[i]);
    }
}

static void a_sum_loses_nothing_to_large_terms(void **state)
{
    ptq_exact_sum sum = {0}, other = {0};
    uint64_t seed = 1;

    (void)state;
    ptq_exact_sum_add(&sum, -3e-40F);
    for (int i = 0; i < 10000; i++) {
        const float half = ldexpf(random_float(&seed, -1, 1), (int)random_int(&seed, -140, 126));

        ptq_exact_sum_add(&sum, 2 * half);
        ptq_exact_sum_add(&other, -half);
        ptq_exact_sum_add(&other, -half);
    }
    ptq_exact_sum_merge(&sum, &other);
    assert_true(ptq_exact_sum_value(&sum) == -3e-40F);
}

enum { TASKS = 500 };

typedef struct tasks {
    atomic_int runs[TASKS], last_worker;
    size_t first_failing;
} tasks;

static ptq_status count_run(void *context, size_t index, size_t worker, ptq_error *err)
{
    tasks *all = context;

    all->runs[index]++;
    if (worker)
        all->last_worker = (int)worker;
    if (index == all->first_failing)
        usleep(2000); /* so that later ones fail sooner */
    return index < all->first_failing ? PTQ_OK : ptq_fail(err, PTQ_ERR_DATA, "task %zu.", index);
}

static void the_pool_runs_each_task_once_and_blames_the_first(void **state)
{
    ptq_pool *pool;

    (void)state;
    for (size_t threads = 1; threads <= 5; threads += 2) {
        tasks failing = {.first_failing = 100}, passing = {.first_failing = TASKS};

        assert_ok(ptq_pool_create(threads, &pool, err));
        assert_fails(ptq_pool_run(pool, TASKS, count_run, &failing, err), PTQ_ERR_DATA,
                     "task 100.");
        assert_int_equal(failing.runs[TASKS - 1], 0);
        assert_ok(ptq_pool_run(pool, 0, count_run, &passing, err));
        assert_ok(ptq_pool_run(pool, TASKS, count_run, &passing, err));
        for (size_t i = 0; i < TASKS; i++)
            assert_int_equal(passing.runs[i], 1);
        assert_in_range(passing.last_worker, 0, threads - 1);
        ptq_pool_free(pool);
    }
    assert_fails(ptq_pool_create(100000, &pool, err), PTQ_ERR_USAGE, "too many");
}

static bool stop_at_ten(void *user, const char *stage, size_t done, size_t total)
{
    (void)user;
    assert_string_equal(stage, "counting");
    assert_int_equal(total, TASKS);
    return done < 10;
}

static void progress_can_cancel(void **state)
{
    const ptq_progress progress = {stop_at_ten, NULL};
    tasks all = {.first_failing = TASKS};

    (void)state;
    assert_fails(ptq_progress_run(&progress, "counting", NULL, TASKS, count_run, &all, err),
                 PTQ_ERR_CANCELLED, "cancelled");
    assert_int_equal(all.runs[9], 1);
    assert_int_equal(all.runs[10], 0);
}

static int enter_new_folder(void **state)
{
    char folder[] = "/tmp/ptq-test-XXXXXX";

    (void)state;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

/* Fails where a test has left anything behind. */
static int remove_folder(void **state)
{
    char folder[PATH_MAX];

    (void)state;
    return getcwd(folder, sizeof folder) && chdir("/") == 0 ? rmdir(folder) : -1;
}

static void assert_holds(const char *path, const char *text)
{
    ptq_bytes file;

    assert_ok(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    assert_int_equal(file.size, strlen(text));
    assert_memory_equal(file.data, text, file.size);
    ptq_file_unmap(&file);
}

static void stage_two_files(ptq_staging *staging)
{
    char side[PATH_MAX + 8];

    assert_ok(ptq_staging_open(staging, "out/model", err));
    snprintf(side, sizeof side, "%s.data", staging->path);
    assert_ok(ptq_file_replace(staging->path, "new", 3, err));
    assert_ok(ptq_file_replace(side, "side", 4, err));
}

static void outputs_appear_whole_or_not_at_all(void **state)
{
    ptq_staging staging;

    (void)state;
    assert_ok(ptq_file_replace("out/model", "old", 3, err));
    stage_two_files(&staging);
    ptq_staging_close(&staging);
    assert_holds("out/model", "old");
    assert_int_not_equal(access("out/model.data", F_OK), 0);

    stage_two_files(&staging);
    assert_ok(ptq_staging_publish(&staging, err));
    ptq_staging_close(&staging);
    assert_holds("out/model", "new");
    assert_holds("out/model.data", "side");

    assert_fails(ptq_file_replace("out", "", 0, err), PTQ_ERR_USAGE, "not a regular file");
    assert_fails(ptq_file_replace("out/model/x", "", 0, err), PTQ_ERR_USAGE, "another path");
    assert_false(unlink("out/model") || unlink("out/model.data") || rmdir("out"));
}

static void a_failed_write_is_reported_at_the_close(void **state)
{
    char room[4];
    ptq_sink sink = {.file = fmemopen(room, sizeof room, "w")};

    (void)state;
    ptq_sink_write(&sink, "more than four", 14);
    assert_fails(ptq_sink_close(&sink, err), PTQ_ERR_IO, "space");
}

static void paths_are_compared_as_they_will_resolve(void **state)
{
    (void)state;
    assert_ok(ptq_file_replace("a", "", 0, err));
    assert_int_equal(symlink(".", "here"), 0);
    assert_true(ptq_path_same("a", "./here//a"));
    assert_true(ptq_path_same("a", "new/./deep//../../here/a"));
    assert_false(ptq_path_same("a", "new/a"));
    assert_false(ptq_path_same("a", "new/deep/../a"));
    assert_true(ptq_path_same("b", "here/new/../b")); /* neither is there yet */
    assert_false(ptq_path_same("b", "c"));
    assert_false(unlink("a") || unlink("here"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arena_memory_is_zeroed_aligned_and_apart),
        cmocka_unit_test(memory_after_a_reservation_is_zeroed_too),
        cmocka_unit_test(a_sum_holds_any_one_float),
        cmocka_unit_test(a_sum_loses_nothing_to_large_terms),
        cmocka_unit_test(the_pool_runs_each_task_once_and_blames_the_first),
        cmocka_unit_test(progress_can_cancel),
        cmocka_unit_test_setup_teardown(outputs_appear_whole_or_not_at_all, enter_new_folder,
                                        remove_folder),
        cmocka_unit_test(a_failed_write_is_reported_at_the_close),
        cmocka_unit_test_setup_teardown(paths_are_compared_as_they_will_resolve, enter_new_folder,
                                        remove_folder),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
