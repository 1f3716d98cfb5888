#include "calibration/statistics.h"

#include "ops/layer.h"

#include <math.h>

const ptq_node *ptq_only_reader(const ptq_value *value)
{
    const ptq_node *reader = NULL;

    for (size_t i = 0; i < value->uses.count; i++) {
        const ptq_node *node = value->uses.items[i].node;

        if (ptq_node_reads_shape(node))
            continue;
        if (reader)
            return NULL;
        reader = node;
    }
    return value->is_output ? NULL : reader;
}

const ptq_value *ptq_after_reshapes(const ptq_value *value, bool reordered)
{
    for (;;) {
        const ptq_node *node = ptq_only_reader(value);

        if (!ptq_node_has(node, PTQ_OP_RESHAPES | (reordered ? PTQ_OP_TRANSPOSES : 0)) ||
            !ptq_node_output(node, 0))
            return value;
        value = ptq_node_output(node, 0);
    }
}

static bool is_clamp(const ptq_node *node)
{
    float min, max;

    return ptq_node_clamp(node, &min, &max);
}

static bool find_plain_layer(ptq_node *node, ptq_layer *layer)
{
    return node && ptq_layer_find(node, layer) && !ptq_attr_int(node, "transA", 0);
}

/* From a layer that reads the value, or else from the one that made it. */
static void find_channels(const ptq_value *value, ptq_tensor_stats *stats)
{
    const ptq_value *raw = is_clamp(value->producer) ? ptq_node_input(value->producer, 0) : value;
    ptq_layer layer;

    stats->channel_axis = -1;
    stats->channel_count = 1;
    if (raw && find_plain_layer(raw->producer, &layer)) {
        stats->channel_axis = ptq_layer_channel_axis(&layer);
        stats->channel_count = layer.rows;
    }
    for (size_t i = value->uses.count; i-- > 0;)
        if (value->uses.items[i].slot == 0 && find_plain_layer(value->uses.items[i].node, &layer)) {
            stats->channel_axis = ptq_layer_channel_axis(&layer);
            stats->channel_count = layer.groups * layer.group_inputs;
        }
}

const ptq_value *ptq_clamped_sum_of(const ptq_value *value)
{
    const ptq_node *add = ptq_sole_consumer(value);
    const ptq_node *clamp =
        ptq_node_operation(add) == PTQ_ADDITION ? ptq_sole_consumer(ptq_node_output(add, 0)) : NULL;

    return is_clamp(clamp) ? ptq_node_output(clamp, 0) : NULL;
}

ptq_status ptq_channels_create(ptq_tensor_stats *stats, ptq_arena *arena, ptq_error *err)
{
    PTQ_NEW(stats->channels, arena, stats->channel_count, err);
    for (size_t c = 0; c < stats->channel_count; c++)
        stats->channels[c] = (ptq_channel_stats){.min = INFINITY, .max = -INFINITY};
    return PTQ_OK;
}

static ptq_status create_for(const ptq_value *value, ptq_arena *arena, ptq_tensor_stats *stats,
                             ptq_error *err)
{
    const ptq_node *final = ptq_only_reader(ptq_after_reshapes(value, false));

    find_channels(value, stats);
    PTQ_TRY(ptq_channels_create(stats, arena, err));
    if (ptq_clamped_sum_of(value))
        PTQ_NEW(stats->effective, arena, 1, err);

    if (ptq_traits_of(final)->logits & PTQ_INPUT(0) && stats->channel_count > 1) {
        enum { MOST_ROWS = 512, MOST_VALUES = 1 << 17 };
        ptq_row_sample *logits;

        PTQ_NEW(logits, arena, 1, err);
        logits->width = stats->channel_count;
        logits->capacity = PTQ_MIN(MOST_ROWS, ptq_divide_up(MOST_VALUES, logits->width));
        PTQ_NEW(logits->keys, arena, logits->capacity, err);
        PTQ_NEW(logits->rows, arena, logits->capacity * logits->width, err);
        stats->logits = logits;
    }
    return PTQ_OK;
}

static bool is_wanted(const ptq_value *value, const bool *wanted)
{
    return value->is_input || (value->producer && (!wanted || wanted[value->id]));
}

/* Each sample visits every histogram. In one array they get huge pages, which spares the TLB. */
ptq_status ptq_statistics_create(ptq_statistics *statistics, const ptq_graph *graph,
                                 const bool *wanted, ptq_error *err)
{
    ptq_arena *arena = &statistics->arena;
    ptq_tensor_stats *all;
    size_t count = 0;

    statistics->value_count = graph->values.count;
    for (size_t id = 0; id < statistics->value_count; id++)
        count += is_wanted(graph->values.items[id], wanted);
    PTQ_NEW(statistics->of, arena, statistics->value_count, err);
    PTQ_NEW(all, arena, count, err);
    for (size_t id = 0; id < statistics->value_count; id++) {
        const ptq_value *value = graph->values.items[id];

        if (!is_wanted(value, wanted))
            continue;
        statistics->of[id] = all++;
        PTQ_TRY(create_for(value, arena, statistics->of[id], err));
    }
    return PTQ_OK;
}

const ptq_tensor_stats *ptq_statistics_of(const ptq_statistics *statistics, const ptq_value *value)
{
    const ptq_tensor_stats *stats =
        value->id < statistics->value_count ? statistics->of[value->id] : NULL;

    return stats && stats->observed ? stats : NULL;
}

double ptq_pass_products(const ptq_graph *graph, const ptq_statistics *statistics)
{
    double products = 0;

    PTQ_EACH_NODE (node, graph) {
        ptq_layer layer;
        const ptq_tensor_stats *input = ptq_layer_find(node, &layer)
                                            ? ptq_statistics_of(statistics, node->inputs.items[0])
                                            : NULL;

        products += input ? (double)(layer.rows * layer.columns) * (double)input->positions : 0;
    }
    return products;
}

float ptq_channel_doubt(const ptq_channel_stats *channel)
{
    const float higher = fmaxf(channel->halves[0], channel->halves[1]);
    const float lower = fminf(channel->halves[0], channel->halves[1]);

    return higher > 0 ? higher / fmaxf(lower, higher / 8) : 1;
}

float ptq_tensor_doubt(const ptq_tensor_stats *stats)
{
    float logs = 0;

    for (size_t c = 0; c < stats->channel_count; c++)
        logs += logf(ptq_channel_doubt(&stats->channels[c]));
    return expf(logs / (float)stats->channel_count);
}

float ptq_tensor_reach(const ptq_tensor_stats *stats)
{
    return fmaxf(stats->histogram.max, -stats->histogram.min);
}

double ptq_channel_mean(const ptq_tensor_stats *stats, size_t channel)
{
    return ptq_exact_sum_value(&stats->channels[channel].sum) / (double)stats->positions;
}

double ptq_channel_variance(const ptq_tensor_stats *stats, size_t channel)
{
    const double mean = ptq_channel_mean(stats, channel);
    const double squares = ptq_exact_sum_value(&stats->channels[channel].squares);

    return fmax(squares / (double)stats->positions - mean * mean, 0);
}

/* Beyond its extreme, a channel's values are taken to thin out exponentially, at a rate that the
 * two halves of the samples show. The margin is the one at which their clipping and the coarser
 * steps of 8 bits cost the least together. */
double ptq_tensor_margin(const ptq_tensor_stats *stats)
{
    const double gumbel_gap = 2 * M_LN2, longest_tail = 0.1,
                 rounding_noise = 1 / (12.0 * 255 * 255);
    const double positions = (double)stats->positions;
    const double tail = fmin(logf(ptq_tensor_doubt(stats)) / gumbel_gap, longest_tail);

    return fmax(3 / sqrt(positions), tail * log(tail / (2 * rounding_noise * positions)));
}

void ptq_channel_bounds(const ptq_tensor_stats *stats, size_t channel, double margin, float *low,
                        float *high)
{
    const double mean = ptq_channel_mean(stats, channel), stretch = 1 + margin;

    *low =
        (float)fmax(mean + (stats->channels[channel].min - mean) * stretch, stats->histogram.min);
    *high =
        (float)fmin(mean + (stats->channels[channel].max - mean) * stretch, stats->histogram.max);
}

static ptq_channel_stats map_channel(const ptq_tensor_stats *source, size_t channel, double margin,
                                     ptq_channel_map map)
{
    const float factor = map.factors[channel], shift = map.shifts ? map.shifts[channel] : 0;
    const double mean = (ptq_channel_mean(source, channel) - shift) * factor;
    const double variance = ptq_channel_variance(source, channel) * factor * factor;
    ptq_channel_stats mapped = {0};

    ptq_channel_bounds(source, channel, margin, &mapped.min, &mapped.max);
    mapped.min = (mapped.min - shift) * factor;
    mapped.max = (mapped.max - shift) * factor;
    ptq_exact_sum_add(&mapped.sum, (float)(mean * (double)source->positions));
    ptq_exact_sum_add(&mapped.squares,
                      (float)((variance + mean * mean) * (double)source->positions));
    return mapped;
}

static ptq_status relist(ptq_statistics *statistics, const ptq_statistics *source, size_t count,
                         ptq_error *err)
{
    ptq_tensor_stats **list;

    PTQ_NEW(list, &statistics->arena, count, err);
    for (size_t id = 0; id < source->value_count; id++)
        list[id] = source->of[id];
    statistics->of = list;
    statistics->value_count = count;
    return PTQ_OK;
}

ptq_status ptq_statistics_borrow(ptq_statistics *statistics, const ptq_statistics *source,
                                 ptq_error *err)
{
    statistics->samples = source->samples;
    return relist(statistics, source, source->value_count, err);
}

ptq_status ptq_statistics_derive(ptq_statistics *statistics, const ptq_value *value,
                                 const ptq_tensor_stats *source, ptq_channel_map map,
                                 ptq_error *err)
{
    ptq_tensor_stats *stats = ptq_arena_copy(&statistics->arena, source, sizeof *source);
    const double margin = ptq_tensor_margin(source);

    PTQ_TRY_MEMORY(stats, err);
    if (value->id >= statistics->value_count)
        PTQ_TRY(relist(statistics, statistics, 2 * value->id + 1, err));
    statistics->of[value->id] = stats;
    stats->histogram = (ptq_histogram){0};
    stats->extremes_only = true;
    stats->effective = NULL;
    stats->logits = NULL;
    stats->clipping = NULL;
    PTQ_NEW(stats->channels, &statistics->arena, stats->channel_count, err);
    for (size_t c = 0; c < stats->channel_count; c++) {
        stats->channels[c] = map_channel(source, c, margin, map);
        stats->histogram.min = fminf(stats->histogram.min, stats->channels[c].min);
        stats->histogram.max = fmaxf(stats->histogram.max, stats->channels[c].max);
    }
    return PTQ_OK;
}

ptq_status ptq_statistics_add_headroom(ptq_statistics *statistics, const ptq_value *value,
                                       ptq_error *err)
{
    const ptq_tensor_stats *seen = ptq_statistics_of(statistics, value);
    const float room = seen ? powf(ptq_tensor_doubt(seen) / 1.1F, 3) : 1;
    ptq_tensor_stats *stats;
    float usual = 0;

    if (room < 1.2F || seen->has_headroom)
        return PTQ_OK;
    PTQ_TRY_MEMORY(stats = ptq_arena_copy(&statistics->arena, seen, sizeof *seen), err);
    PTQ_NEW(stats->channels, &statistics->arena, seen->channel_count, err);
    for (size_t c = 0; c < seen->channel_count; c++)
        usual += seen->channels[c].max / (float)seen->channel_count;
    for (size_t c = 0; c < seen->channel_count; c++) {
        stats->channels[c] = seen->channels[c];
        stats->channels[c].max =
            fminf(room * fmaxf(fmaxf(seen->channels[c].max, usual), 0), seen->histogram.max);
    }
    stats->has_headroom = true;
    statistics->of[value->id] = stats;
    return PTQ_OK;
}
