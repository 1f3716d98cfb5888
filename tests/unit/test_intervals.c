/* Simulations of what the intervals promise: to hold the truth about 19 times in 20. */
#include "support/testing.h"

#include "check/intervals.h"

#include <stdbool.h>

enum { TRIES = 2000 };

static bool happens(uint64_t *seed, float chance)
{
    return random_float(seed, 0, 1) < chance;
}

static void a_drop_s_interval_covers_it(void **state)
{
    uint64_t seed = 1;
    int covered = 0;

    (void)state;
    for (int i = 0; i < TRIES; i++) {
        uint64_t lost = 0, gained = 0;

        for (int pair = 0; pair < 300; pair++) {
            const float luck = random_float(&seed, 0, 1);

            lost += luck < 0.05F;
            gained += luck > 0.98F;
        }
        const ptq_confidence found = ptq_drop_interval(lost, gained, 300);
        covered += found.low < 0.03 && 0.03 < found.high;
    }
    assert_in_range(covered, TRIES * 93 / 100, TRIES * 98 / 100);
}

/* Taken as independent, the rows of unlike samples would cover it half of the time. */
static void rows_that_miss_together_widen_the_interval(void **state)
{
    uint64_t seed = 2;

    (void)state;
    for (int unlike = 0; unlike <= 1; unlike++) {
        int covered = 0;

        for (int i = 0; i < TRIES; i++) {
            ptq_clusters clusters = {0};

            for (int sample = 0; sample < 32; sample++) {
                const float chance = unlike ? random_float(&seed, 0.4F, 1) : 0.7F;
                uint64_t hits = 0;

                for (int row = 0; row < 50; row++)
                    hits += happens(&seed, chance);
                ptq_clusters_add(&clusters, 50, hits);
            }
            const ptq_confidence found = ptq_clusters_interval(&clusters);
            covered += found.low < 0.7 && 0.7 < found.high;
        }
        assert_in_range(covered, TRIES * 92 / 100, TRIES * 98 / 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_drop_s_interval_covers_it),
        cmocka_unit_test(rows_that_miss_together_widen_the_interval),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
