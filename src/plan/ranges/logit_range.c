#include "plan/ranges/logit_range.h"

#include "check/kinds/output_kinds.h"
#include "plan/output_parts.h"

#include <math.h>
#include <string.h>

/* Statistics alone decide, so that shards give the same bytes as the samples do. */
static bool view_from_statistics(const ptq_plan *plan, const ptq_value *output,
                                 const ptq_histogram *all, const ptq_output_setting *setting,
                                 ptq_output_view *view)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, output);
    ptq_tensor sample = {.type = PTQ_F32, .shape = stats ? stats->shape : output->shape};
    const ptq_output_evidence evidence = {output, .samples = {&sample, 1, 1}, .low = all->min,
                                          .high = all->max};
    ptq_error ignored; /* the check reports a setting that does not suit */

    for (int axis = 0; axis < sample.shape.rank; axis++)
        sample.shape.dims[axis] = PTQ_MAX(sample.shape.dims[axis], 1);
    return (stats || output->has_shape) &&
           ptq_output_view_find(&evidence, setting, view, &ignored) == PTQ_OK;
}

/* A regression's output may be called "logits" too, but then it does not lie nearly all below 0. */
static bool is_mostly_negative(const ptq_histogram *all)
{
    double counts[2] = {0};

    for (int side = 0; side < 2; side++)
        for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++)
            counts[side] += (double)all->counts[side][bin];
    return counts[PTQ_NEGATIVE] > 9 * counts[PTQ_POSITIVE];
}

static bool requires_plain_sqnr(const ptq_requirements *require, const ptq_value *output)
{
    for (size_t i = 0; i < require->outputs.count; i++)
        if (require->outputs.items[i].figure == PTQ_OF_SQNR &&
            strcmp(require->outputs.items[i].output, output->name) == 0)
            return true;
    return !isnan(require->figures[PTQ_OF_SQNR]);
}

/* Whether a Sigmoid alone makes an output of the tensor. */
static bool gives_output_scores(const ptq_value *value)
{
    const ptq_node *reader = ptq_only_reader(ptq_after_reshapes(value, true));

    return ptq_node_is(reader, "Sigmoid") && ptq_output_reached(ptq_node_output(reader, 0));
}

void ptq_fit_range_to_threshold(const ptq_plan *plan, const ptq_values *tensors,
                                const ptq_histogram *all, ptq_levels levels, ptq_interval *range)
{
    const double farthest = 16, least_over = 4; /* probabilities of 1e-7 and 0.98 */
    const double fine_step = 2 * farthest / 255;
    const ptq_options *options = plan->options;
    const ptq_value *output = ptq_output_reached(tensors->items[0]);
    ptq_output_view view;

    if (gives_output_scores(tensors->items[0]) && is_mostly_negative(all))
        range->high = fmax(range->high, least_over);
    for (size_t i = 0; i < tensors->count; i++)
        if (!output || ptq_output_reached(tensors->items[i]) != output)
            return;

    const ptq_output_setting setting = ptq_options_of_output(options, output->name);
    if (!view_from_statistics(plan, output, all, &setting, &view) || !view.logits ||
        view.rule != PTQ_OVER_THRESHOLD || view.slice.count ||
        !(setting.place || (view.values > 1 && is_mostly_negative(all))))
        return;
    range->high = fmax(range->high, view.threshold + least_over);
    if (ptq_interval_step(*range, levels) <= fine_step) /* as with 16 bits: nothing needs cutting */
        return;
    if (requires_plain_sqnr(&options->check.require, output) ||
        !isnan(options->check.baseline.figures[PTQ_OF_SQNR]))
        return;
    range->low = fmin(fmax(range->low, view.threshold - farthest), 0);
    range->high = fmax(fmin(range->high, view.threshold + farthest), 0);
}
