/* With a price on noise, each unit's best narrow and best wide option are known, and what is left
 * is to choose between those two for all units at once. Noise and conversions only ever make it
 * cheaper for neighbours to be alike, so a minimum cut does that exactly. The prices then rise
 * until the noise is within its limits. */
#include "search/allocation.h"

#include "config/tuning.h"
#include "search/min_cut.h"

#include <math.h>
#include <string.h>

static double cost_of(const ptq_mix_problem *problem, double time, double bytes)
{
    return time / problem->float_time + ptq_cost_of_size * bytes / problem->source_bytes;
}

double ptq_mix_cost(const ptq_mix_problem *problem, const ptq_mix_totals *totals)
{
    return cost_of(problem, totals->time, totals->bytes);
}

typedef struct pricing {
    const ptq_mix_problem *problem;
    const double *prices;
    ptq_network network; /* narrow units lie with the source */
    size_t *best[2];     /* each unit's wide and narrow option */
} pricing;

static double price_of(const pricing *p, const double *noise)
{
    double sum = 0;

    for (size_t m = 0; m < p->problem->measure_count; m++)
        sum += p->prices[m] * noise[m];
    return sum;
}

static size_t unit_vertex(size_t unit)
{
    return PTQ_FIRST_VERTEX + unit;
}

/* A tensor's vertices lie with the source where it is rounded, where a unit at it is narrow, and
 * where all are. */
enum { ROUNDED, ANY_NARROW, ALL_NARROW, TENSOR_VERTICES };

static size_t tensor_vertex(const pricing *p, size_t tensor, size_t which)
{
    return unit_vertex(p->problem->units.count) + TENSOR_VERTICES * tensor + which;
}

/* Of equals the earlier option wins, and the job's own comes first. */
static ptq_status add_unit(pricing *p, size_t index, ptq_error *err)
{
    const double tie = 1e-12;
    const ptq_mix_unit *unit = &p->problem->units.items[index];
    double least[2] = {INFINITY, INFINITY};

    for (size_t i = 0; i < unit->options.count; i++) {
        const ptq_mix_option *option = &unit->options.items[i];
        const double cost = cost_of(p->problem, option->time, option->bytes) +
                            price_of(p, option->noise) + (i ? tie : 0);

        if (cost < least[option->narrow]) {
            least[option->narrow] = cost;
            p->best[option->narrow][index] = i;
        }
    }
    PTQ_TRY(
        ptq_network_link(&p->network, PTQ_SOURCE, unit_vertex(index), least[0] - least[1], err));
    return ptq_network_link(&p->network, unit_vertex(index), PTQ_SINK, least[1] - least[0], err);
}

static ptq_status add_tensor(pricing *p, size_t index, ptq_error *err)
{
    const double hazard = 1e3; /* more than a whole model's time */
    const ptq_mix_tensor *t = &p->problem->tensors.items[index];
    const size_t rounded = tensor_vertex(p, index, ROUNDED);
    const size_t any = tensor_vertex(p, index, ANY_NARROW),
                 all = tensor_vertex(p, index, ALL_NARROW);
    ptq_network *network = &p->network;

    for (size_t i = 0; i < t->units.count; i++) {
        PTQ_TRY(ptq_network_link(network, unit_vertex(t->units.items[i]), any, INFINITY, err));
        PTQ_TRY(ptq_network_link(network, all, unit_vertex(t->units.items[i]), INFINITY, err));
    }
    if (t->float_source != PTQ_NO_UNIT)
        PTQ_TRY(ptq_network_link(network, all, unit_vertex(t->float_source), INFINITY, err));
    if (t->held_narrow)
        PTQ_TRY(ptq_network_link(network, PTQ_SOURCE, any, INFINITY, err));
    if (t->held_wide)
        PTQ_TRY(ptq_network_link(network, all, PTQ_SINK, INFINITY, err));
    PTQ_TRY(ptq_network_link(network, any, all, cost_of(p->problem, t->conversion_time, 0), err));

    PTQ_TRY(ptq_network_link(network, any, rounded, INFINITY, err));
    for (size_t i = 0; i < t->moved_from.count; i++)
        PTQ_TRY(ptq_network_link(network, rounded,
                                 tensor_vertex(p, t->moved_from.items[i], ROUNDED), INFINITY, err));
    return ptq_network_link(network, rounded, PTQ_SINK,
                            price_of(p, t->noise) + (t->hazard ? hazard : 0), err);
}

static ptq_status cut(pricing *p, ptq_arena *arena, ptq_mix *mix, ptq_error *err)
{
    const ptq_mix_problem *problem = p->problem;
    bool *wide;

    PTQ_NEW(p->best[0], arena, problem->units.count, err);
    PTQ_NEW(p->best[1], arena, problem->units.count, err);
    PTQ_TRY(
        ptq_network_create(&p->network, tensor_vertex(p, problem->tensors.count, 0), arena, err));
    for (size_t i = 0; i < problem->units.count; i++)
        PTQ_TRY(add_unit(p, i, err));
    for (size_t i = 0; i < problem->tensors.count; i++)
        PTQ_TRY(add_tensor(p, i, err));
    PTQ_TRY(ptq_network_cut(&p->network, &wide, err));
    for (size_t i = 0; i < problem->units.count; i++)
        mix[i] = p->best[!wide[unit_vertex(i)]][i];
    return PTQ_OK;
}

ptq_status ptq_allocate_at_prices(const ptq_mix_problem *problem, const double *prices,
                                  ptq_mix *mix, ptq_error *err)
{
    ptq_arena arena = {0};
    const ptq_status status = cut(&(pricing){problem, .prices = prices}, &arena, mix, err);

    ptq_arena_free(&arena);
    return status;
}

typedef struct limiting {
    const ptq_mix_problem *problem;
    const double *limits;
    ptq_mix *mix;
    bool *rounded;
    ptq_mix_totals totals;
    double *prices, *too_low, *between;
} limiting;

/* The largest share of its limit that a measure's noise takes. */
static double total_up(limiting *l)
{
    double most = 0;

    ptq_mix_total(l->problem, l->mix, l->rounded, &l->totals);
    for (size_t m = 0; m < l->problem->measure_count; m++)
        most = fmax(most, l->totals.noise[m] / l->limits[m]);
    return most;
}

/* Doubles the price of each measure that is over its limit. */
static ptq_status raise_prices(limiting *l, bool *within, ptq_error *err)
{
    enum { MOST_DOUBLINGS = 48 };
    const size_t count = l->problem->measure_count;

    for (size_t round = 0;; round++) {
        PTQ_TRY(ptq_allocate_at_prices(l->problem, l->prices, l->mix, err));
        *within = total_up(l) <= 1;
        if (*within || round == MOST_DOUBLINGS)
            return PTQ_OK;
        memcpy(l->too_low, l->prices, count * sizeof *l->prices);
        for (size_t m = 0; m < count; m++)
            if (l->totals.noise[m] > l->limits[m])
                l->prices[m] = fmax(2 * l->prices[m], 1e-4 / l->totals.noise[m]);
    }
}

static ptq_status bisect_prices(limiting *l, ptq_error *err)
{
    enum { HALVINGS = 6 };
    const size_t count = l->problem->measure_count;

    for (size_t round = 0; round < HALVINGS; round++) {
        for (size_t m = 0; m < count; m++)
            l->between[m] = (l->too_low[m] + l->prices[m]) / 2;
        PTQ_TRY(ptq_allocate_at_prices(l->problem, l->between, l->mix, err));
        memcpy(total_up(l) <= 1 ? l->prices : l->too_low, l->between, count * sizeof *l->between);
    }
    return ptq_allocate_at_prices(l->problem, l->prices, l->mix, err);
}

/* No price gives the mixes between two that differ by a dear unit, so this spends the noise that is
 * left on one unit after another, the greatest saving first. */
static void use_up_limits(limiting *l)
{
    enum { MOST_WORK = 1 << 24 };
    const ptq_mix_problem *problem = l->problem;

    for (size_t work = 0; work < MOST_WORK;) {
        total_up(l);

        const size_t hazards = l->totals.hazards;
        double least = ptq_mix_cost(problem, &l->totals) - 1e-9;
        size_t best_unit = PTQ_NO_UNIT, best_option = 0;

        for (size_t unit = 0; unit < problem->units.count && work < MOST_WORK; unit++) {
            const size_t own = l->mix[unit];

            for (l->mix[unit] = 0; l->mix[unit] < own; l->mix[unit]++) {
                work += problem->units.count + problem->tensors.count;
                if (total_up(l) > 1 || l->totals.hazards > hazards ||
                    ptq_mix_cost(problem, &l->totals) >= least)
                    continue;
                least = ptq_mix_cost(problem, &l->totals);
                best_unit = unit;
                best_option = l->mix[unit];
            }
        }
        if (best_unit == PTQ_NO_UNIT)
            return;
        l->mix[best_unit] = best_option;
    }
}

static bool has_codes(const ptq_mix_unit *unit, size_t option)
{
    return unit->weights > 0 && unit->options.items[option].precision.weights != PTQ_WEIGHTS_FLOAT;
}

/* A mix of floats alone is no quantized model. It gets the codes that err least. */
static void keep_some_codes(const limiting *l)
{
    const ptq_mix_problem *problem = l->problem;
    size_t best_unit = PTQ_NO_UNIT, best_option = 0;
    double least = INFINITY;

    for (size_t i = 0; i < problem->units.count; i++) {
        const ptq_mix_unit *unit = &problem->units.items[i];

        if (has_codes(unit, l->mix[i]))
            return;
        for (size_t option = 0; option < unit->options.count; option++) {
            double noise = unit->options.items[option].narrow ? 1e30 : 0;

            for (size_t m = 0; m < problem->measure_count; m++)
                noise += unit->options.items[option].noise[m] / l->limits[m];
            if (has_codes(unit, option) && noise < least) {
                least = noise;
                best_unit = i;
                best_option = option;
            }
        }
    }
    if (best_unit != PTQ_NO_UNIT)
        l->mix[best_unit] = best_option;
}

static ptq_status allocate(limiting *l, ptq_arena *arena, ptq_error *err)
{
    const size_t count = l->problem->measure_count;
    bool within;

    PTQ_NEW(l->rounded, arena, l->problem->tensors.count, err);
    PTQ_NEW(l->totals.noise, arena, count, err);
    PTQ_NEW(l->prices, arena, count, err);
    PTQ_NEW(l->too_low, arena, count, err);
    PTQ_NEW(l->between, arena, count, err);
    PTQ_TRY(raise_prices(l, &within, err));
    if (within) {
        PTQ_TRY(bisect_prices(l, err));
        use_up_limits(l);
    }
    keep_some_codes(l);
    return PTQ_OK;
}

ptq_status ptq_allocate_within(const ptq_mix_problem *problem, const double *limits, ptq_mix *mix,
                               ptq_error *err)
{
    ptq_arena arena = {0};
    const ptq_status status = allocate(&(limiting){problem, limits, .mix = mix}, &arena, err);

    ptq_arena_free(&arena);
    return status;
}
