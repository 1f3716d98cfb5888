/* A multiple-choice knapsack, by dynamic programming over the bytes beyond the smallest mix. It is
 * exact but for rounding each option's bytes to a cell. */
#include "search/knapsack.h"

#include <math.h>

typedef struct knapsack {
    const ptq_mix_problem *problem;
    const double *weights;
    ptq_mix *mix; /* the smallest, until the choices are read back */
    double cell_bytes;
    size_t cells;
    double *noise;     /* the least for each number of cells, over the units so far */
    uint8_t **choices; /* by unit and cell; NULL for a unit without weights */
} knapsack;

static bool is_open(const ptq_mix_option *option)
{
    return isfinite(option->time);
}

static size_t smallest_option(const ptq_mix_unit *unit)
{
    const ptq_mix_option *options = unit->options.items;
    size_t smallest = 0;

    for (size_t i = 1; i < unit->options.count; i++)
        if (is_open(&options[i]) &&
            (!is_open(&options[smallest]) || options[i].bytes < options[smallest].bytes))
            smallest = i;
    return smallest;
}

static size_t cells_of(const knapsack *k, size_t unit, size_t option)
{
    const ptq_mix_option *options = k->problem->units.items[unit].options.items;

    return (size_t)fmin(
        round((options[option].bytes - options[k->mix[unit]].bytes) / k->cell_bytes),
        (double)k->cells);
}

static void add_unit(const knapsack *k, size_t index, double *next)
{
    const ptq_mix_unit *unit = &k->problem->units.items[index];

    for (size_t cell = 0; cell < k->cells; cell++)
        next[cell] = INFINITY;
    for (size_t i = 0; i < unit->options.count; i++) {
        const size_t taken = is_open(&unit->options.items[i]) ? cells_of(k, index, i) : k->cells;
        double own = 0;

        for (size_t m = 0; m < k->problem->measure_count; m++)
            own += k->weights[m] * unit->options.items[i].noise[m];
        for (size_t cell = taken; cell < k->cells; cell++)
            if (k->noise[cell - taken] + own < next[cell]) {
                next[cell] = k->noise[cell - taken] + own;
                k->choices[index][cell] = (uint8_t)i;
            }
    }
}

static ptq_status solve(knapsack *k, double capacity, ptq_arena *arena, ptq_error *err)
{
    enum { MOST_CELLS = 1 << 15, FEWEST_CELLS = 1 << 8, MOST_CHOICES = 1 << 25 };
    const ptq_mix_problem *problem = k->problem;
    size_t layers = 1;
    double *next;

    for (size_t i = 0; i < problem->units.count; i++) {
        k->mix[i] = smallest_option(&problem->units.items[i]);
        capacity -= ptq_mix_option_of(problem, k->mix, i)->bytes;
        layers += problem->units.items[i].weights > 0;
    }
    if (!(capacity > 0))
        return PTQ_OK;
    capacity = fmin(capacity, problem->float_bytes);
    k->cells = PTQ_MAX(PTQ_MIN(MOST_CHOICES / layers, (size_t)MOST_CELLS), FEWEST_CELLS);
    k->cell_bytes = capacity / (double)(k->cells - 1);
    PTQ_NEW(k->noise, arena, k->cells, err);
    PTQ_NEW(next, arena, k->cells, err);
    PTQ_NEW(k->choices, arena, problem->units.count, err);
    for (size_t i = 0; i < problem->units.count; i++) {
        double *before = k->noise;

        if (!(problem->units.items[i].weights > 0) ||
            !is_open(ptq_mix_option_of(problem, k->mix, i)))
            continue;
        PTQ_NEW(k->choices[i], arena, k->cells, err);
        add_unit(k, i, next);
        k->noise = next;
        next = before;
    }
    for (size_t i = problem->units.count, cell = k->cells - 1; i-- > 0;)
        if (k->choices[i]) {
            const size_t option = k->choices[i][cell];

            cell -= cells_of(k, i, option);
            k->mix[i] = option;
        }
    return PTQ_OK;
}

ptq_status ptq_allocate_bytes(const ptq_mix_problem *problem, const double *weights,
                              double capacity, ptq_mix *mix, ptq_error *err)
{
    ptq_arena arena = {0};
    const ptq_status status =
        solve(&(knapsack){problem, weights, .mix = mix}, capacity, &arena, err);

    ptq_arena_free(&arena);
    return status;
}
