/* The minimum cut and the knapsack, against trying every mix of small seeded problems. */
#include "support/testing.h"

#include "search/allocation.h"
#include "search/knapsack.h"

#include <math.h>

enum { UNITS = 7, OPTIONS = 3, TENSORS = 9, MIXES = 2187, PROBLEMS = 200 };

typedef struct fixture {
    ptq_mix_problem problem;
    ptq_mix_unit units[UNITS];
    ptq_mix_option options[UNITS][OPTIONS];
    ptq_mix_tensor tensors[TENSORS];
    size_t members[TENSORS][3], parents[TENSORS];
    double noise[UNITS * OPTIONS + TENSORS];
    uint64_t seed;
} fixture;

static size_t below(fixture *f, size_t end)
{
    f->seed = f->seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(f->seed >> 33) % end;
}

static double chance(fixture *f)
{
    return (double)(1 + below(f, 1000)) / 1000;
}

static void make_tensor(fixture *f, size_t index)
{
    const size_t count = 1 + below(f, 3), moved = index && !below(f, 3);

    for (size_t i = 0; i < count; i++)
        f->members[index][i] = below(f, UNITS);
    f->parents[index] = index ? below(f, index) : 0;
    f->tensors[index] = (ptq_mix_tensor){.units = {f->members[index], count, count},
                                         .moved_from = {&f->parents[index], moved, moved},
                                         .noise = &f->noise[(size_t)UNITS * OPTIONS + index]};
    f->tensors[index].float_source = below(f, 4) ? PTQ_NO_UNIT : below(f, UNITS);
    f->tensors[index].held_narrow = !below(f, 9);
    f->tensors[index].held_wide = !below(f, 6);
    f->tensors[index].conversion_time = chance(f) / 2;
}

static void make_problem(fixture *f, uint64_t seed)
{
    f->seed = seed;
    for (size_t i = 0; i < PTQ_COUNT(f->noise); i++)
        f->noise[i] = pow(chance(f), 3);
    for (size_t u = 0; u < UNITS; u++) {
        for (size_t o = 0; o < OPTIONS; o++) {
            f->options[u][o] = (ptq_mix_option){.noise = &f->noise[u * OPTIONS + o]};
            f->options[u][o].narrow = o == 0 && below(f, 5);
            f->options[u][o].time = chance(f) * (o ? 2 : 1);
            f->options[u][o].bytes = (double)(1 + below(f, 40));
        }
        f->units[u] = (ptq_mix_unit){.options = {f->options[u], OPTIONS, OPTIONS}, .weights = 1};
    }
    for (size_t i = 0; i < TENSORS; i++)
        make_tensor(f, i);
    f->problem = (ptq_mix_problem){.units = {f->units, UNITS, UNITS},
                                   .tensors = {f->tensors, TENSORS, TENSORS},
                                   .measure_count = 1,
                                   .float_time = 5,
                                   .float_bytes = 400,
                                   .source_bytes = 400};
}

typedef struct outcome {
    double cost, noise, bytes;
} outcome;

static outcome outcome_of(const fixture *f, const ptq_mix *mix)
{
    bool rounded[TENSORS];
    double noise;
    ptq_mix_totals totals = {.noise = &noise};

    ptq_mix_total(&f->problem, mix, rounded, &totals);
    return (outcome){ptq_mix_cost(&f->problem, &totals), noise, totals.bytes};
}

static outcome numbered(const fixture *f, size_t number)
{
    ptq_mix mix[UNITS];

    for (size_t u = 0; u < UNITS; u++, number /= OPTIONS)
        mix[u] = number % OPTIONS;
    return outcome_of(f, mix);
}

static void the_cut_finds_the_least_cost_at_a_price(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < PROBLEMS; seed++) {
        const double price = (double)(seed % 5) / 8;
        double least = INFINITY;
        ptq_mix mix[UNITS];
        fixture f;

        make_problem(&f, seed);
        for (size_t i = 0; i < MIXES; i++)
            least = fmin(least, numbered(&f, i).cost + price * numbered(&f, i).noise);
        assert_ok(ptq_allocate_at_prices(&f.problem, &price, mix, err));
        assert_true(outcome_of(&f, mix).cost + price * outcome_of(&f, mix).noise < least + 1e-9);
    }
}

static void a_limit_that_can_be_kept_is_kept_at_nearly_the_least_cost(void **state)
{
    double excess = 0;

    (void)state;
    for (uint64_t seed = 0; seed < PROBLEMS; seed++) {
        double least = INFINITY;
        ptq_mix mix[UNITS];
        fixture f;

        make_problem(&f, seed);

        const double limit = numbered(&f, below(&f, MIXES)).noise * (1 + 1e-6);
        for (size_t i = 0; i < MIXES; i++)
            least = numbered(&f, i).noise <= limit ? fmin(least, numbered(&f, i).cost) : least;
        assert_ok(ptq_allocate_within(&f.problem, &limit, mix, err));
        assert_true(outcome_of(&f, mix).noise <= limit);
        excess += outcome_of(&f, mix).cost / least - 1;
    }
    assert_true(excess / PROBLEMS < 0.01);
}

static void the_knapsack_finds_the_least_noise_that_fits(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < PROBLEMS / 10; seed++) {
        double least = INFINITY;
        ptq_mix mix[UNITS];
        fixture f;

        make_problem(&f, seed);
        f.problem.tensors.count = 0;

        const double capacity = numbered(&f, below(&f, MIXES)).bytes + 0.5;
        for (size_t i = 0; i < MIXES; i++)
            least = numbered(&f, i).bytes < capacity ? fmin(least, numbered(&f, i).noise) : least;
        assert_ok(ptq_allocate_bytes(&f.problem, &(double){1}, capacity, mix, err));
        assert_true(outcome_of(&f, mix).bytes < capacity);
        assert_true(outcome_of(&f, mix).noise < least + 1e-9);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cut_finds_the_least_cost_at_a_price),
        cmocka_unit_test(a_limit_that_can_be_kept_is_kept_at_nearly_the_least_cost),
        cmocka_unit_test(the_knapsack_finds_the_least_noise_that_fits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
