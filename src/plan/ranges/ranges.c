#include "plan/ranges/ranges.h"

#include "calibration/gate.h"
#include "config/tuning.h"
#include "plan/ranges/cell_state.h"
#include "plan/ranges/clipping_cost.h"
#include "plan/ranges/logit_range.h"
#include "plan/ranges/saturation.h"

#include <math.h>

static bool is_interface(const ptq_value *value)
{
    return value->is_input || ptq_after_reshapes(value, true)->is_output;
}

/* The magnitude where the deepest bin with negative values ends, among those under `limit`. */
static float deepest_under(const ptq_histogram *histogram, float limit)
{
    float deepest = 0;

    for (size_t bin = 0; bin + 1 < PTQ_HISTOGRAM_BINS && ptq_histogram_edge(bin) < limit; bin++)
        if (histogram->counts[PTQ_NEGATIVE][bin])
            deepest = ptq_histogram_edge(bin + 1);
    return deepest;
}

bool ptq_holds_mask(const ptq_tensor_stats *stats)
{
    const float shallowest = 500, gap = 16;

    if (!stats)
        return false;
    const float depth = -stats->histogram.min;
    return depth >= shallowest &&
           fmaxf(deepest_under(&stats->histogram, depth / 2), stats->histogram.max) < depth / gap;
}

/* How much further than the samples a new one may go, from how far their two halves disagree. An
 * extreme that both halves reach is a bound. */
static double stretch_of(const ptq_tensor_stats *stats)
{
    enum { LEAST_CHANNELS = 8 }; /* the doubt of fewer is mostly chance */
    double reach[2] = {0}, logs = 0, weights = 0;

    for (size_t c = 0; c < stats->channel_count; c++) {
        const float *halves = stats->channels[c].halves;
        const double weight = pow(fmaxf(halves[0], halves[1]), 4); /* the widest set the range */

        reach[0] = fmax(reach[0], halves[0]);
        reach[1] = fmax(reach[1], halves[1]);
        logs += weight * logf(ptq_channel_doubt(&stats->channels[c]));
        weights += weight;
    }
    if (reach[0] == reach[1] || stats->channel_count < LEAST_CHANNELS)
        return 1;
    return fmin(fmax(pow(exp(logs / weights) / ptq_usual_doubt, 2), 1), ptq_most_stretch);
}

/* What the value's operator can give at all. */
static ptq_interval bounds_of(const ptq_value *value, const ptq_tensor_stats *stats)
{
    float min, max;

    if (ptq_node_clamp(value->producer, &min, &max))
        return (ptq_interval){fminf(min, 0), fmaxf(max, 0)};
    return ptq_node_has(value->producer, PTQ_OP_SATURATES) ? ptq_range_minmax(&stats->histogram)
                                                           : (ptq_interval){-INFINITY, INFINITY};
}

static ptq_interval range_for_consumer(const ptq_plan *plan, const ptq_value *value,
                                       ptq_levels levels, ptq_doubt doubt)
{
    const float vanishing = 6; /* a Softmax gives under half a step this far below */
    const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, value);
    const ptq_node *reader = ptq_only_reader(ptq_after_reshapes(value, true));
    const ptq_value *result = reader ? ptq_node_output(reader, 0) : NULL;
    const ptq_response response = {ptq_traits_of(reader)->response, reader};

    if (ptq_node_is(reader, "Softmax") && ptq_holds_mask(stats))
        return (ptq_interval){-deepest_under(&stats->histogram, -stats->histogram.min / 2) -
                                  vanishing,
                              stats->histogram.max};
    if (stats->logits && stats->logits->count >= 16 && levels.steps < 256)
        return ptq_range_logits(&stats->histogram, stats->logits, levels);
    if (stats->effective && stats->effective->max > stats->effective->min)
        return ptq_interval_within(ptq_range_for_new_samples(stats->effective, levels, NULL, doubt),
                                   (ptq_interval){stats->histogram.min * doubt.stretch,
                                                  stats->histogram.max * doubt.stretch});

    const bool responds = response.of && result && !plan->obstacles[result->id];
    const ptq_interval range =
        ptq_range_for_new_samples(&stats->histogram, levels, responds ? &response : NULL, doubt);
    /* The few highest logits are all that a softmax passes on. */
    return (ptq_interval){
        fmax(range.low, ptq_gate_floor(value)),
        fmax(range.high, ptq_node_is(reader, "Softmax") ? stats->histogram.max : 0)};
}

static ptq_interval choose_by_error(const ptq_plan *plan, const ptq_values *tensors,
                                    const ptq_histogram *all, ptq_levels levels)
{
    ptq_interval range = ptq_range_minmax(all), bounds = {0};
    ptq_doubt doubt = {1, plan->statistics->samples};
    bool whole = false;

    for (size_t i = 0; i < tensors->count; i++) {
        const ptq_value *value = tensors->items[i];
        const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, value);

        /* An image's own levels fit its full range exactly, and an output's peaks are its answer.
         * A smoothed tensor has no outliers left to clip. */
        whole |= is_interface(value) || stats->extremes_only;
        doubt.stretch = fmax(doubt.stretch, stretch_of(stats));
        bounds = ptq_interval_hull(bounds, bounds_of(value, stats));
    }
    if (!whole) {
        range = tensors->count > 1 ? ptq_range_for_new_samples(all, levels, NULL, doubt)
                                   : range_for_consumer(plan, tensors->items[0], levels, doubt);
        bounds = ptq_interval_within(bounds, ptq_unsaturated_range(plan, tensors));
        range = ptq_narrow_by_gradients(plan, tensors, ptq_interval_within(range, bounds), levels);
    }
    ptq_fit_range_to_threshold(plan, tensors, all, levels, &range);
    return ptq_interval_within(range, ptq_cell_state_range(plan, tensors));
}

ptq_interval ptq_choose_range(const ptq_plan *plan, const ptq_values *tensors, ptq_levels levels)
{
    ptq_histogram all = {0};

    for (size_t i = 0; i < tensors->count; i++)
        ptq_histogram_merge(&all,
                            &ptq_statistics_of(plan->statistics, tensors->items[i])->histogram);
    switch (plan->options->calibration.method) {
    case PTQ_RANGE_MINMAX:
        return ptq_range_minmax(&all);
    case PTQ_RANGE_PERCENTILE:
        return ptq_range_percentile(&all, plan->options->calibration.percentile);
    case PTQ_RANGE_ENTROPY:
        return ptq_range_entropy(&all, levels);
    case PTQ_RANGE_MSE:
        return ptq_range_mse(&all, levels, NULL);
    case PTQ_RANGE_AUTO:
        break;
    }
    return choose_by_error(plan, tensors, &all, levels);
}
