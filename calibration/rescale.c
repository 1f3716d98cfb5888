#include "calibration/rescale.h"

#include "config/tuning.h"
#include "graph/subgraphs.h"

#include <float.h>
#include <math.h>

static float reach_of(const ptq_channel_stats *channel)
{
    return fmaxf(channel->max, -channel->min);
}

ptq_status ptq_statistics_rescale(ptq_statistics *statistics, const ptq_value *value,
                                  const ptq_tensor_stats *source, ptq_channel_map map, float floor,
                                  ptq_error *err)
{
    PTQ_TRY(ptq_statistics_derive(statistics, value, source, map, err));

    ptq_tensor_stats *stats = statistics->of[value->id];
    stats->histogram.min = stats->histogram.max = 0;
    for (size_t c = 0; c < stats->channel_count; c++) {
        const ptq_channel_stats *old = &source->channels[c];
        const float shift = map.shifts ? map.shifts[c] : 0;
        const float a = (old->min - shift) * map.factors[c],
                    b = (old->max - shift) * map.factors[c];
        ptq_channel_stats *channel = &stats->channels[c];

        channel->min = fmaxf(fminf(a, b), floor);
        channel->max = fmaxf(fmaxf(a, b), floor);
        for (size_t half = 0; half < 2 && reach_of(old) > 0; half++)
            channel->halves[half] = old->halves[half] / reach_of(old) * reach_of(channel);
        stats->histogram.min = fminf(stats->histogram.min, channel->min);
        stats->histogram.max = fmaxf(stats->histogram.max, channel->max);
    }
    return PTQ_OK;
}

bool ptq_statistics_carry_whole(const ptq_statistics *carried, const ptq_value *value)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(carried, value);

    return stats && !stats->extremes_only;
}

double ptq_statistics_reached(const ptq_statistics *few, const ptq_statistics *carried,
                              const ptq_graph *graph)
{
    double logs = 0;
    size_t count = 0;

    for (size_t id = 0; id < graph->values.count; id++) {
        const ptq_tensor_stats *seen = ptq_statistics_of(few, graph->values.items[id]);
        const ptq_tensor_stats *all = ptq_statistics_of(carried, graph->values.items[id]);

        if (seen && all && ptq_tensor_reach(all) > 0) {
            /* One idle tensor should not speak for the rest. */
            logs += log(fmax(ptq_tensor_reach(seen) / ptq_tensor_reach(all), 0.25));
            count++;
        }
    }
    return count ? exp(logs / (double)count) : 1;
}

/* A number for each ptq_side. */
typedef struct sides {
    float of[2];
} sides;

/* How far a tensor, or the inputs of a node, reach in the few samples and in all of them. */
typedef struct reaches {
    sides in_few, in_all;
} reaches;

static sides extents_of(const ptq_histogram *histogram)
{
    return (sides){{[PTQ_POSITIVE] = histogram->max, [PTQ_NEGATIVE] = -histogram->min}};
}

static void widen(sides *hull, sides other)
{
    for (ptq_side side = 0; side < 2; side++)
        hull->of[side] = fmaxf(hull->of[side], other.of[side]);
}

/* Above any magnitude there are then at least as many values as `peaks` has. */
static void raise_tails(ptq_histogram *histogram, const ptq_histogram *peaks, size_t share)
{
    histogram->min = fminf(histogram->min, peaks->min);
    histogram->max = fmaxf(histogram->max, peaks->max);
    for (int side = 0; side < 2; side++) {
        uint64_t seen = 0, known = 0, given = 0;

        for (size_t bin = PTQ_HISTOGRAM_BINS; bin-- > 0;) {
            seen += histogram->counts[side][bin] * share;
            known += peaks->counts[side][bin];
            histogram->counts[side][bin] = PTQ_MAX(seen, known) - given;
            given = PTQ_MAX(seen, known);
        }
    }
}

/* The channels' extremes, each times the factor for its side. */
static void list_peaks(const ptq_tensor_stats *stats, sides factors, size_t share,
                       ptq_histogram *peaks)
{
    const uint64_t weight = stats->has_tokens ? PTQ_MIN(share, (size_t)PTQ_VALUES_AT_A_PEAK) : 1;

    *peaks = (ptq_histogram){0};
    for (size_t c = 0; c < stats->channel_count; c++) {
        const ptq_channel_stats *channel = &stats->channels[c];

        ptq_histogram_count(peaks, fmaxf(channel->max, 0) * factors.of[PTQ_POSITIVE], weight);
        ptq_histogram_count(peaks, fminf(channel->min, 0) * factors.of[PTQ_NEGATIVE], weight);
    }
}

/* A tensor that was observed as one channel is taken to go as much further as its inputs do. Over a
 * tenth further is unsure, and gets a margin. A side that the few hardly reached would say too
 * much. */
static void stretch_channels(ptq_tensor_stats *stats, reaches inputs, size_t share)
{
    const float least = fmaxf(fmaxf(inputs.in_few.of[0], inputs.in_few.of[1]) / 8, FLT_MIN);
    sides by;

    for (ptq_side side = 0; side < 2; side++) {
        const float ratio = fmaxf(inputs.in_all.of[side] / fmaxf(inputs.in_few.of[side], least), 1);

        by.of[side] = ratio * fminf(fmaxf(ratio / 1.1F, 1), 1.5F);
    }
    stats->positions *= share;
    for (ptq_channel_stats *c = stats->channels; c < stats->channels + stats->channel_count; c++) {
        c->min *= c->min < 0 ? by.of[PTQ_NEGATIVE] : 1;
        c->max *= c->max > 0 ? by.of[PTQ_POSITIVE] : 1;
        for (size_t i = 0; i < PTQ_COUNT(c->sum.limbs); i++) {
            c->sum.limbs[i] *= (int64_t)share;
            c->squares.limbs[i] *= (int64_t)share;
        }
    }
}

/* What the clamp leaves of each side in the few samples, it is taken to leave in all. */
static void complete_effective(const ptq_tensor_stats *stats, size_t share)
{
    const sides whole = extents_of(&stats->histogram);
    sides kept = extents_of(stats->effective);
    ptq_histogram peaks;

    for (ptq_side side = 0; side < 2; side++)
        kept.of[side] = kept.of[side] < whole.of[side] ? kept.of[side] / whole.of[side] : 1;
    list_peaks(stats, kept, share, &peaks);
    raise_tails(stats->effective, &peaks, share);
}

static reaches complete(ptq_tensor_stats *stats, const ptq_tensor_stats *carried, reaches inputs,
                        size_t share)
{
    const sides in_few = extents_of(&stats->histogram);
    ptq_histogram peaks;

    if (carried && carried->channel_count == stats->channel_count &&
        carried->channel_axis == stats->channel_axis) {
        stats->channels = carried->channels;
        stats->positions = carried->positions;
        stats->unbounded |= carried->unbounded;
        stats->not_finite |= carried->not_finite;
    } else {
        stretch_channels(stats, inputs, share);
    }
    if (stats->effective && share > 1)
        complete_effective(stats, share);
    list_peaks(stats, (sides){{1, 1}}, share, &peaks);
    raise_tails(&stats->histogram, &peaks, share);
    return (reaches){in_few, extents_of(&stats->histogram)};
}

static reaches of_inputs(const ptq_node *node, const reaches *by_value)
{
    reaches hull = {0};

    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (node->inputs.items[slot]) {
            widen(&hull.in_few, by_value[node->inputs.items[slot]->id].in_few);
            widen(&hull.in_all, by_value[node->inputs.items[slot]->id].in_all);
        }
    return hull;
}

ptq_status ptq_statistics_complete(ptq_statistics *few, const ptq_statistics *carried,
                                   const ptq_graph *graph, size_t share, ptq_error *err)
{
    reaches *by_value;

    /* A statistics file may be of more samples than the job has. */
    share = PTQ_MAX(share * carried->samples / few->samples, share);
    few->samples = carried->samples;
    PTQ_NEW(by_value, &few->arena, graph->values.count, err);
    for (size_t id = 0; id < graph->values.count; id++)
        if (ptq_statistics_carry_whole(carried, graph->values.items[id]))
            few->of[id] = carried->of[id];
    PTQ_EACH_NODE_DEEP (node, graph)
        for (size_t slot = 0; slot < node->outputs.count; slot++) {
            const ptq_value *value = node->outputs.items[slot];

            if (!value || ptq_statistics_carry_whole(carried, value))
                continue;
            by_value[value->id] = of_inputs(node, by_value);
            if (ptq_statistics_of(few, value))
                by_value[value->id] =
                    complete(few->of[value->id], ptq_statistics_of(carried, value),
                             by_value[value->id], share);
            else if (ptq_statistics_of(carried, value)) /* it was empty in the few */
                few->of[value->id] = carried->of[value->id];
        }
    return PTQ_OK;
}
