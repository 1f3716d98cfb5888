#include "plan/ranges/clipping_cost.h"

#include "config/tuning.h"

#include <math.h>

/* Of clipping at `end`, on the side of `extreme`. */
static double clipping_cost(const double *costs, double extreme, double end)
{
    const double cuts = extreme != 0 ? (1 - end / extreme) / ptq_clipping_cut : 0;
    const size_t whole = (size_t)fmax(cuts, 0);

    if (cuts <= 0)
        return 0;
    if (whole >= PTQ_CLIPPING_CUTS)
        return INFINITY;

    const double before = whole ? costs[whole - 1] : 0;
    return before + (cuts - (double)whole) * (costs[whole] - before);
}

static double cost_at_outputs(const ptq_plan *plan, const ptq_values *tensors, ptq_interval range,
                              ptq_levels levels)
{
    const double step = ptq_interval_step(range, levels);
    double cost = 0;

    for (size_t i = 0; i < tensors->count; i++) {
        const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, tensors->items[i]);
        const ptq_clipping *costs = stats->clipping;

        cost += costs->rounding * step * step / 12 +
                ptq_measured_clipping_weight *
                    (clipping_cost(costs->low, stats->histogram.min, range.low) +
                     clipping_cost(costs->high, stats->histogram.max, range.high));
    }
    return cost;
}

ptq_interval ptq_narrow_by_gradients(const ptq_plan *plan, const ptq_values *tensors,
                                     ptq_interval range, ptq_levels levels)
{
    enum { TRIES = 12 };
    ptq_interval best = range;

    for (size_t i = 0; i < tensors->count; i++) {
        const ptq_node *reader = ptq_only_reader(ptq_after_reshapes(tensors->items[i], true));

        if (!ptq_statistics_of(plan->statistics, tensors->items[i])->clipping ||
            ptq_traits_of(reader)->response || ptq_node_has(reader, PTQ_OP_SATURATES))
            return range;
    }

    double least = cost_at_outputs(plan, tensors, range, levels);
    for (int low = 0; low <= TRIES; low++)
        for (int high = 0; high <= TRIES; high++) {
            const ptq_interval tried = {range.low * (1 - low / (2.0 * TRIES)),
                                        range.high * (1 - high / (2.0 * TRIES))};
            const double cost = cost_at_outputs(plan, tensors, tried, levels);

            if (cost < least) {
                least = cost;
                best = tried;
            }
        }
    return best;
}
