/* Measures what rounding and clipping each tensor would cost at the outputs, for its range. */
#include "config/tuning.h"
#include "methods/curvature/probing.h"
#include "methods/transform.h"

#include <math.h>

enum { CUTS = PTQ_CLIPPING_CUTS, SUMS = 1 + 2 * CUTS };

typedef struct measuring {
    const ptq_plan *plan;
    ptq_statistics *statistics;
    ptq_clipping **costs; /* by value id */
    bool has_costs;
} measuring;

/* Errors that have one sign add up before they are squared, which is why clipping costs so much. */
static void add_clipping(const float *x, const float *g, size_t count, float end, float *costs)
{
    const float bins_per_unit = 1 / (end * ptq_clipping_cut);
    double gradients[CUTS] = {0}, moments[CUTS] = {0}, gradient = 0, moment = 0;

    for (size_t i = 0; i < count; i++) {
        const float depth = (end - x[i]) * bins_per_unit;

        if (depth < CUTS) {
            const size_t bin = (size_t)PTQ_MAX(depth, 0);

            gradients[bin] += g[i];
            moments[bin] += g[i] * x[i];
        }
    }
    for (size_t bin = 0; bin < CUTS; bin++) {
        gradient += gradients[bin];
        moment += moments[bin];

        const double error = moment - gradient * end * (1 - (double)(bin + 1) * ptq_clipping_cut);
        costs[bin] += (float)(error * error);
    }
}

static ptq_status visit(void *user, const ptq_value *value, const ptq_tensor *values,
                        const ptq_tensor *gradient, ptq_error *err)
{
    ptq_probe *probe = user;
    const ptq_histogram *histogram =
        &ptq_statistics_of(probe->probing->plan->statistics, value)->histogram;
    const size_t count = ptq_tensor_count(values);
    const float *x = values->data, *g = gradient->data;
    float *sums;
    double gain = 0;

    PTQ_TRY(ptq_probe_sums(probe, value, SUMS, &sums, err));
    for (size_t i = 0; i < count; i++)
        gain += g[i] * g[i] * (float)(x[i] != 0);
    sums[0] += (float)gain;
    if (histogram->min < 0)
        add_clipping(x, g, count, histogram->min, sums + 1);
    if (histogram->max > 0)
        add_clipping(x, g, count, histogram->max, sums + 1 + CUTS);
    probe->total += gain * pow(histogram->max - histogram->min, 2);
    return PTQ_OK;
}

static ptq_status merge(void *context, const ptq_probe *probes, size_t count, ptq_error *err)
{
    measuring *m = context;
    ptq_statistics *statistics = m->statistics;

    for (const ptq_probe *probe = probes; probe < probes + count; probe++)
        for (size_t id = 0; id < m->plan->graph->values.count; id++) {
            const float *sums = probe->sums[id], weight = ptq_probe_weight(probe);

            if (!sums || weight == 0)
                continue;
            if (!m->costs[id]) {
                PTQ_NEW(m->costs[id], &statistics->arena, 1, err);
                PTQ_TRY_MEMORY(statistics->of[id] = ptq_arena_copy(
                                   &statistics->arena, statistics->of[id], sizeof **statistics->of),
                               err);
                statistics->of[id]->clipping = m->costs[id];
                m->has_costs = true;
            }
            m->costs[id]->rounding += weight * sums[0];
            for (size_t i = 0; i < CUTS; i++) {
                m->costs[id]->low[i] += weight * sums[1 + i];
                m->costs[id]->high[i] += weight * sums[1 + CUTS + i];
            }
        }
    return PTQ_OK;
}

/* The samples say too little of the tails of a tensor with few positions. */
static ptq_status watch_tensors(const ptq_plan *plan, ptq_arena *arena, bool **watched, bool *any,
                                ptq_error *err)
{
    const ptq_values *values = &plan->graph->values;

    PTQ_NEW(*watched, arena, values->count, err);
    ptq_plan_mark_touched(plan, *watched);
    for (size_t id = 0; id < values->count; id++) {
        const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, values->items[id]);

        (*watched)[id] &= stats && !stats->unbounded && !stats->extremes_only &&
                          ptq_tensor_margin(stats) < ptq_most_sure_margin;
        *any |= (*watched)[id];
    }
    return PTQ_OK;
}

static ptq_status measure(const ptq_transform_call *call, measuring *m, ptq_error *err)
{
    ptq_arena *arena = &m->statistics->arena;
    bool *watched, any = false;

    PTQ_TRY(ptq_statistics_borrow(m->statistics, m->plan->statistics, err));
    PTQ_NEW(m->costs, arena, m->plan->graph->values.count, err);
    PTQ_TRY(watch_tensors(m->plan, arena, &watched, &any, err));

    const ptq_probing probing = {m->plan,
                                 call->probed,
                                 call->engine,
                                 ptq_clipping_samples,
                                 .backward = {.watched = watched, .visit_value = visit},
                                 .merge = merge,
                                 .context = m};
    return any ? ptq_probing_run(&probing, err) : PTQ_OK;
}

ptq_status ptq_measure_clipping(ptq_transform_call *call, ptq_error *err)
{
    measuring m = {.plan = call->plan};

    if (!ptq_plan_has_static_node(m.plan) || m.plan->options->calibration.method != PTQ_RANGE_AUTO)
        return PTQ_OK;
    PTQ_NEW(m.statistics, call->arena, 1, err);

    const ptq_status status = measure(call, &m, err);
    ptq_arena_adopt(call->arena, &m.statistics->arena);
    if (m.has_costs) {
        call->graph = m.plan->graph;
        call->statistics = m.statistics;
    }
    return status;
}
