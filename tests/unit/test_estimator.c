/* The time left of a stage, on a clock of the test's own. */
#include "support/testing.h"

#include "base/sizes.h"

#include <ptq/estimator.h>

#include <math.h>

static int create(void **state)
{
    *state = ptq_estimator_create();
    ptq_estimator_start(*state, 100);
    return !*state;
}

static int destroy(void **state)
{
    ptq_estimator_free(*state);
    return 0;
}

static void even_steps_count_down_between_reports_too(void **state)
{
    for (size_t second = 10; second < 100; second++)
        assert_true(fabs(ptq_estimator_update(*state, 100.0 + (double)second, second / 10, 10) -
                         (100.0 - (double)second)) < 1e-6);
    assert_true(ptq_estimator_update(*state, 200, 10, 10) == 0);
}

static void it_gives_none_without_evidence(void **state)
{
    assert_true(ptq_estimator_update(NULL, 150, 1, 2) < 0);
    assert_true(ptq_estimator_update(*state, 100.5, 1, 2) < 0);
    ptq_estimator_start(*state, 200);
    assert_true(ptq_estimator_update(*state, 210, 0, 2) < 0);
    assert_true(ptq_estimator_update(*state, 220, 1, 2) == 20);
    assert_true(ptq_estimator_update(*state, 250, 1, 2) < 0);
}

/* As in a transformer, where one layer of each block takes most of its time. */
static void uneven_steps_do_not_make_it_jump(void **state)
{
    enum { BLOCKS = 24, LAYERS = 7, SECONDS_A_BLOCK = 30, LENGTH = BLOCKS * SECONDS_A_BLOCK };
    double before = INFINITY;

    for (size_t second = 1; second < LENGTH - SECONDS_A_BLOCK; second++) {
        const size_t done =
            second / SECONDS_A_BLOCK * LAYERS + PTQ_MIN(second % SECONDS_A_BLOCK, LAYERS - 1U);
        const double left =
            ptq_estimator_update(*state, 100.0 + (double)second, done, (size_t)BLOCKS * LAYERS);

        if (second > LENGTH / 4) {
            assert_true(fabs(left - (double)(LENGTH - second)) < 0.1 * LENGTH);
            assert_true(left < before + 1);
        }
        before = left;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(even_steps_count_down_between_reports_too, create, destroy),
        cmocka_unit_test_setup_teardown(it_gives_none_without_evidence, create, destroy),
        cmocka_unit_test_setup_teardown(uneven_steps_do_not_make_it_jump, create, destroy),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
