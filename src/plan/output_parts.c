#include "plan/output_parts.h"

#include "config/tuning.h"
#include "ops/layer.h"

#include <math.h>

enum { MOST_VISITS = 1024 };

typedef struct spans {
    float narrowest, widest;
    size_t visits;
} spans;

static bool only_arranges(const ptq_node *node)
{
    return ptq_node_has(node, PTQ_OP_JOINS | PTQ_OP_RESHAPES | PTQ_OP_TRANSPOSES);
}

const ptq_value *ptq_output_reached(const ptq_value *value)
{
    while (value && only_arranges(ptq_only_reader(value)))
        value = ptq_node_output(ptq_only_reader(value), 0);
    return value && value->is_output ? value : NULL;
}

/* A part that is always zero loses nothing. */
static void add_span(spans *found, float span)
{
    if (span > 0)
        found->narrowest = fminf(found->narrowest, span);
}

/* Of a layer, or of the Mul that a rewrite has put after one. */
static bool is_linear_result(const ptq_value *value)
{
    const ptq_node *producer = value->producer;

    if (ptq_node_operation(producer) == PTQ_MULTIPLICATION && !producer->source)
        producer = producer->inputs.items[0]->producer;
    return ptq_node_multiplies(producer);
}

static void add_part(spans *found, const ptq_value *part, const ptq_tensor_stats *stats)
{
    const float span = stats->histogram.max - stats->histogram.min;

    found->widest = fmaxf(found->widest, span);
    add_span(found, span);
    /* After a clamp, some channels are narrow only because they seldom fire. */
    if (!is_linear_result(part) || stats->positions < PTQ_LEAST_POSITIONS)
        return;
    for (size_t c = 0; c < stats->channel_count; c++)
        add_span(found, (fmaxf(stats->channels[c].max, 0) - fminf(stats->channels[c].min, 0)) *
                            PTQ_MOST_CHANNEL_RATIO / PTQ_MOST_PART_RATIO);
}

/* False where calibration has seen neither `value` nor any of its parts. */
static bool find_parts(const ptq_statistics *statistics, const ptq_value *value, spans *found)
{
    if (!value || ++found->visits > MOST_VISITS)
        return false;
    const ptq_tensor_stats *stats = ptq_statistics_of(statistics, value);
    const ptq_node *producer = value->producer;
    const size_t count =
        ptq_node_has(producer, PTQ_OP_JOINS) ? producer->inputs.count : only_arranges(producer);
    bool seen = false;

    for (size_t slot = 0; slot < count; slot++)
        seen |= find_parts(statistics, ptq_node_input(producer, slot), found);
    if (!seen && stats)
        add_part(found, value, stats);
    return seen || stats;
}

bool ptq_has_unlike_parts(const ptq_statistics *statistics, const ptq_value *value, unsigned bits)
{
    spans found = {.narrowest = INFINITY};

    if (!statistics || value->learned || !ptq_output_reached(value))
        return false;
    find_parts(statistics, value, &found);
    return found.widest > ldexpf(PTQ_MOST_PART_RATIO, (int)bits - 8) * found.narrowest;
}
