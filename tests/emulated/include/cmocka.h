/* As much of cmocka as the tests of kernels use, since it is not installed for other architectures.
 * The first failure ends the program. */
#ifndef PTQ_TESTS_EMULATED_CMOCKA_H
#define PTQ_TESTS_EMULATED_CMOCKA_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*test_func)(void **state);
    const void *setup_func, *teardown_func; /* not supported */
    void *initial_state;
};

int run_tests(const struct CMUnitTest *tests, size_t count);

#define cmocka_unit_test_prestate(test, state) \
    {                                          \
#test, test, NULL, NULL, state         \
    }
#define cmocka_unit_test(test) cmocka_unit_test_prestate(test, NULL)
#define cmocka_run_group_tests(tests, before, after) \
    run_tests(tests, sizeof(tests) / sizeof *(tests))
#define cmocka_run_group_tests_name(name, ...) cmocka_run_group_tests(__VA_ARGS__)

#define print_message printf
#define fail_msg(...) \
    (printf("%s:%d: ", __FILE__, __LINE__), printf(__VA_ARGS__), puts(""), exit(EXIT_FAILURE))
#define assert_true(claim) ((claim) ? (void)0 : fail_msg("%s", #claim))
#define assert_int_equal(a, b) assert_true((a) == (b))
#define assert_memory_equal(a, b, bytes) assert_true(memcmp(a, b, bytes) == 0)

#endif
