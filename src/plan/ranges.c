#include "plan/ranges.h"

#include "calibration/gate.h"
#include "plan/logit_range.h"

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

static ptq_interval range_for_consumer(const ptq_value *value, const ptq_tensor_stats *stats,
                                       ptq_levels levels)
{
    const float vanishing = 6; /* a Softmax gives under half a step this far below */
    const ptq_node *reader = ptq_only_reader(ptq_after_reshapes(value, true));
    const ptq_response response = {ptq_traits_of(reader)->response, reader};

    if (ptq_node_is(reader, "Softmax") && ptq_holds_mask(stats))
        return (ptq_interval){-deepest_under(&stats->histogram, -stats->histogram.min / 2) -
                                  vanishing,
                              stats->histogram.max};
    if (stats->logits && stats->logits->count >= 16 && levels.steps < 256)
        return ptq_range_logits(&stats->histogram, stats->logits, levels);
    if (stats->effective && stats->effective->max > stats->effective->min) {
        const ptq_interval range = ptq_range_mse(stats->effective, levels, NULL);

        return (ptq_interval){fmax(range.low, stats->histogram.min),
                              fmin(range.high, stats->histogram.max)};
    }

    const ptq_interval range =
        ptq_range_mse(&stats->histogram, levels, response.of ? &response : NULL);
    return (ptq_interval){fmax(range.low, ptq_gate_floor(value)), range.high};
}

ptq_interval ptq_choose_range(const ptq_plan *plan, const ptq_values *tensors, ptq_levels levels)
{
    ptq_histogram all = {0};
    bool whole = false;

    for (size_t i = 0; i < tensors->count; i++) {
        const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, tensors->items[i]);

        ptq_histogram_merge(&all, &stats->histogram);
        whole |= is_interface(tensors->items[i]) || stats->extremes_only;
    }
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
    /* An image's own levels fit its full range exactly, and an output's peaks are its answer.
     * A smoothed tensor has no outliers left to clip. */
    ptq_interval range =
        whole ? ptq_range_minmax(&all)
        : tensors->count > 1
            ? ptq_range_mse(&all, levels, NULL)
            : range_for_consumer(tensors->items[0],
                                 ptq_statistics_of(plan->statistics, tensors->items[0]), levels);
    ptq_fit_range_to_threshold(plan, tensors, &all, &range);
    return range;
}
