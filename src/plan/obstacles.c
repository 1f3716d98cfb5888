#include "plan/obstacles.h"

#include "config/tuning.h"
#include "plan/output_parts.h"
#include "plan/states.h"

#include <math.h>

const char *ptq_obstacle_text(ptq_obstacle obstacle)
{
    static const char *const texts[] = {
        [PTQ_GROWING_STATE] = "it carries a state that adds up from run to run",
        [PTQ_FEEDS_LOGARITHM] = "its small values count, since a logarithm follows",
        [PTQ_SMALL_PROBABILITIES] = "too much of its probability lies under one step of 8 bits",
        [PTQ_UNLIKE_PARTS] = "its parts differ too much in range to share a scale",
        [PTQ_FEEDS_DIVISOR] = "its small values count, since a root or a division follows",
        [PTQ_AWAITS_NORMALIZATION] = "its values fit one scale only once they are normalized",
        [PTQ_OUTLIER_CHANNELS] = "its channels differ too much in range to share a scale",
    };

    return texts[obstacle];
}

static const ptq_tensor_stats *stats_of(const ptq_plan *plan, const ptq_value *value)
{
    return value ? ptq_statistics_of(plan->statistics, value) : NULL;
}

/* 0 for a value that was not observed. */
static float span_of(const ptq_plan *plan, const ptq_value *value)
{
    const ptq_tensor_stats *stats = stats_of(plan, value);

    return stats ? stats->histogram.max - stats->histogram.min : 0;
}

/* False where it was marked before. */
static bool mark(const ptq_plan *plan, const ptq_value *value, ptq_obstacle obstacle)
{
    if (!value || value->constant || value->learned || plan->obstacles[value->id])
        return false;
    plan->obstacles[value->id] = obstacle;
    return true;
}

/* The input of arithmetic whose other operand is a constant, or NULL. */
static const ptq_value *affine_input(const ptq_node *node)
{
    const ptq_operation operation = ptq_node_operation(node);

    if (operation && ptq_node_constant(node, 1))
        return ptq_node_input(node, 0);
    return operation && operation != PTQ_DIVISION && ptq_node_constant(node, 0)
               ? ptq_node_input(node, 1)
               : NULL;
}

/* Also marks the earlier tensors whose rounding would reach `value` unchanged. */
static void mark_upstream(const ptq_plan *plan, const ptq_value *value, ptq_obstacle obstacle)
{
    while (mark(plan, value, obstacle))
        value = ptq_node_has(value->producer, PTQ_OP_MOVES) ? ptq_node_input(value->producer, 0)
                                                            : affine_input(value->producer);
}

/* States. One that comes back as a sum, with no layer or saturation on the way, loses every
 * increment under half a step, and a longer stream takes it past any range. */

enum { FROM_STATE = 1, AFTER_SUM = 2, TO_STATE = 4, BEFORE_SUM = 8 };

static bool carries_state(const ptq_node *node)
{
    return ptq_node_operation(node) ||
           ptq_node_has(node, PTQ_OP_MOVES | PTQ_OP_JOINS | PTQ_OP_CASTS | PTQ_OP_SELECTS);
}

static void pass_flags(const ptq_node *node, bool forwards, uint8_t *flags)
{
    const ptq_values *from = forwards ? &node->inputs : &node->outputs;
    const ptq_values *to = forwards ? &node->outputs : &node->inputs;
    const unsigned reached = forwards ? FROM_STATE : TO_STATE;
    const unsigned summed = forwards ? AFTER_SUM : BEFORE_SUM;
    unsigned found = 0;

    for (size_t slot = 0; carries_state(node) && slot < from->count; slot++)
        found |= from->items[slot] ? flags[from->items[slot]->id] & (reached | summed) : 0;
    if (found && ptq_node_operation(node) == PTQ_ADDITION && !affine_input(node))
        found |= summed;
    for (size_t slot = 0; slot < to->count; slot++)
        if (to->items[slot])
            flags[to->items[slot]->id] |= (uint8_t)found;
}

/* A gate's codes end at 255/256, at which a state would forget within a few hundred runs. */
static void mark_gates(const ptq_plan *plan, const ptq_node *node)
{
    if (ptq_node_operation(node) != PTQ_MULTIPLICATION || !ptq_node_output(node, 0) ||
        plan->obstacles[node->outputs.items[0]->id] != PTQ_GROWING_STATE)
        return;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (ptq_producer_with(node->inputs.items[slot], PTQ_OP_GIVES_PROBABILITY))
            mark(plan, node->inputs.items[slot], PTQ_GROWING_STATE);
}

static ptq_status find_growing_states(ptq_plan *plan, ptq_error *err)
{
    const ptq_values *values = &plan->graph->values;
    uint8_t *flags;

    PTQ_NEW(flags, &plan->arena, values->count, err);
    for (size_t i = 0; i < plan->options->calibration.state.count; i++) {
        ptq_state_ports state;
        const ptq_tensor_stats *stats =
            ptq_state_find(plan, i, &state) ? stats_of(plan, state.input) : NULL;

        /* Within ±1 it is a blend of bounded values, as a GRU's is. */
        if (!stats || ptq_tensor_reach(stats) <= 1)
            continue;
        flags[state.input->id] |= FROM_STATE;
        flags[state.output->id] |= TO_STATE;
    }
    for (size_t i = 0; i < plan->order.count; i++) {
        pass_flags(plan->order.items[i], true, flags);
        pass_flags(plan->order.items[plan->order.count - 1 - i], false, flags);
    }
    for (size_t id = 0; id < values->count; id++)
        if ((flags[id] & AFTER_SUM && flags[id] & TO_STATE) ||
            (flags[id] & FROM_STATE && flags[id] & BEFORE_SUM))
            mark(plan, values->items[id], PTQ_GROWING_STATE);
    for (size_t i = 0; i < plan->order.count; i++)
        mark_gates(plan, plan->order.items[i]);
    return PTQ_OK;
}

/* Small values. A function that is steep near zero needs them as exactly as the large ones, and so
 * does whatever computes them in proportion: a power spectrum, its DFT and the wave. */

typedef struct steep_reader {
    ptq_obstacle obstacle;
    bool confirmed;  /* values on the way would round to 0; for a divisor, one is too many */
    unsigned layers; /* that the search may still pass */
} steep_reader;

static bool compresses(const ptq_node *node)
{
    const ptq_tensor *exponent = ptq_node_is(node, "Pow") ? ptq_node_constant(node, 1) : NULL;

    if (exponent && ptq_tensor_count(exponent) == 1)
        return ptq_tensor_real(exponent, 0) > 0 && ptq_tensor_real(exponent, 0) < 0.5;
    return ptq_node_is(node, "Log");
}

/* The epsilon before a logarithm has been folded into the layer, and does not count. */
static bool has_bias(const ptq_plan *plan, const ptq_node *layer)
{
    const double epsilon = fmax(1e-4 * span_of(plan, ptq_node_output(layer, 0)), 1e-5);
    const ptq_tensor *bias = ptq_node_constant(layer, 2);

    for (size_t i = 0; bias && i < ptq_tensor_count(bias); i++)
        if (fabs(ptq_tensor_real(bias, i)) > epsilon)
            return true;
    return false;
}

static bool keeps_small_values_small(const ptq_node *node)
{
    return ptq_node_operation(node) || ptq_traits_of(node)->is_homogeneous ||
           ptq_node_has(node, PTQ_OP_MOVES | PTQ_OP_JOINS | PTQ_OP_PADS | PTQ_OP_AVERAGES |
                                  PTQ_OP_PICKS_EXTREME | PTQ_OP_CLAMPS | PTQ_OP_CASTS);
}

static void reach(const ptq_plan *plan, const ptq_value *value, steep_reader reader,
                  steep_reader *readers)
{
    const ptq_tensor_stats *stats = stats_of(plan, value);

    if (!value || readers[value->id].obstacle == PTQ_FEEDS_LOGARITHM)
        return;
    /* A variance counts, but not the values that it is of. */
    if (reader.obstacle == PTQ_FEEDS_DIVISOR && (!stats || stats->histogram.min < 0))
        return;
    if (stats && !reader.confirmed &&
        ptq_histogram_share_under(&stats->histogram, span_of(plan, value) / 128, false) <
            ptq_most_share_near_zero)
        return;
    reader.confirmed |= stats != NULL;
    readers[value->id] = reader;
    if (reader.confirmed)
        mark(plan, value, reader.obstacle);
}

static ptq_status find_small_values(ptq_plan *plan, ptq_error *err)
{
    enum { FRONT_END_LAYERS = 3 }; /* a filter bank, a DFT and a filter before that */
    steep_reader *readers;

    PTQ_NEW(readers, &plan->arena, plan->graph->values.count, err);
    for (size_t i = plan->order.count; i-- > 0;) {
        const ptq_node *node = plan->order.items[i];
        const ptq_value *result = ptq_node_output(node, 0);
        steep_reader after = result ? readers[result->id] : (steep_reader){0};

        if (compresses(node)) {
            reach(plan, ptq_node_input(node, 0),
                  (steep_reader){PTQ_FEEDS_LOGARITHM, .layers = FRONT_END_LAYERS}, readers);
        } else if (after.layers && ptq_layer_use(node) && !has_bias(plan, node)) {
            after.layers--;
            reach(plan, ptq_node_input(node, 0), after, readers);
        } else if (after.obstacle && keeps_small_values_small(node)) {
            for (size_t slot = 0; slot < node->inputs.count; slot++)
                reach(plan, node->inputs.items[slot], after, readers);
        }
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (ptq_traits_of(node)->steep & PTQ_INPUT(slot))
                reach(plan, node->inputs.items[slot],
                      (steep_reader){PTQ_FEEDS_DIVISOR, .confirmed = true}, readers);
    }
    return PTQ_OK;
}

/* Over thousands of classes, most of the sum may lie in values that round to 0. */
static void find_small_probabilities(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_value *result = ptq_node_output(node, 0);
    const ptq_tensor_stats *stats = ptq_node_is(node, "Softmax") ? stats_of(plan, result) : NULL;

    if (!stats ||
        ptq_histogram_share_under(&stats->histogram, 0x1p-9F, true) <= ptq_most_probability_lost)
        return;
    while (mark(plan, result, PTQ_SMALL_PROBABILITIES) &&
           ptq_node_has(ptq_only_reader(result), PTQ_OP_MOVES))
        result = ptq_node_output(ptq_only_reader(result), 0);
}

/* Parts. They can be rounded each by itself, before a join and after a cut. */

static bool dwarfs(const ptq_plan *plan, const ptq_value *whole, const ptq_value *part)
{
    return span_of(plan, part) > 0 &&
           span_of(plan, whole) > PTQ_MOST_INNER_RATIO * span_of(plan, part);
}

static void find_cut_parts(const ptq_plan *plan, const ptq_node *node)
{
    if (!ptq_node_has(node, PTQ_OP_SPLITS | PTQ_OP_SLICES | PTQ_OP_GATHERS))
        return;
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (dwarfs(plan, ptq_node_input(node, 0), node->outputs.items[slot]))
            mark_upstream(plan, node->inputs.items[0], PTQ_UNLIKE_PARTS);
}

/* Whether it would be rounded for a reader anyway. */
static bool has_integer_reader(const ptq_plan *plan, const ptq_value *value)
{
    for (size_t i = 0; i < value->uses.count; i++) {
        const ptq_node *reader = value->uses.items[i].node;
        const ptq_value *result = ptq_node_output(reader, 0);

        if (ptq_plan_of(plan, reader)->rule && !(result && plan->obstacles[result->id]))
            return true;
    }
    return false;
}

static void find_joined_parts(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_value *whole = ptq_node_has(node, PTQ_OP_JOINS) ? ptq_node_output(node, 0) : NULL;
    const ptq_value *last = whole ? ptq_after_reshapes(whole, true) : NULL;

    /* Outputs have a stricter rule: see plan/output_parts.h. */
    for (size_t slot = 0; whole && !ptq_output_reached(whole) && slot < node->inputs.count; slot++)
        if (dwarfs(plan, whole, node->inputs.items[slot]) && !has_integer_reader(plan, last))
            mark_upstream(plan, last, PTQ_UNLIKE_PARTS);
}

/* Normalization. Taking off a large mean, or scaling up a narrow feature, magnifies the rounding of
 * the input far beyond that of the result. */
static void find_normalization(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_value *input = affine_input(node);
    const float after = input ? span_of(plan, ptq_node_output(node, 0)) : 0;
    double largest = 0;

    if (!(after > 0))
        return;
    const size_t slot = input != node->inputs.items[0];
    const ptq_tensor *operand = ptq_node_constant(node, !slot);
    const size_t count =
        ptq_node_operation(node) >= PTQ_MULTIPLICATION ? ptq_tensor_count(operand) : 1;
    for (size_t i = 0; i < count; i++)
        largest =
            fmax(largest, fabs(ptq_node_affine(node, slot, ptq_tensor_real(operand, i)).factor));
    if (span_of(plan, input) * largest > PTQ_MOST_MAGNIFICATION * after)
        mark_upstream(plan, input, PTQ_AWAITS_NORMALIZATION);
}

/* Outlier channels. SmoothQuant evens them out for a matrix layer, if they arrive in float. */

static bool has_outlier_channels(const ptq_plan *plan, const ptq_value *value)
{
    const ptq_tensor_stats *stats = stats_of(plan, value);
    size_t varying = 0, narrow = 0;

    if (!stats || stats->channel_axis != -1 || stats->positions < PTQ_LEAST_POSITIONS)
        return false;
    for (size_t c = 0; c < stats->channel_count; c++) {
        const float span = stats->channels[c].max - stats->channels[c].min;

        varying += span > 0;
        narrow += span > 0 && span * PTQ_MOST_INNER_RATIO < span_of(plan, value);
    }
    return stats->channel_count > 1 && 4 * narrow > varying;
}

/* A layer's result is rounded as it is made, and float nodes after it would gain nothing. */
static bool comes_from_layer(ptq_value *value)
{
    return ptq_node_multiplies(
        ptq_value_before(value, PTQ_OP_MOVES | PTQ_OP_POOLS | PTQ_OP_AVERAGES | PTQ_OP_CLAMPS)
            ->producer);
}

/* A skip connection takes them past the layer, as far as the next normalization. */
static void follow_outliers(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_operation operation = ptq_node_operation(node);
    const ptq_value *result = ptq_node_output(node, 0);

    if (operation != PTQ_ADDITION && operation != PTQ_SUBTRACTION &&
        !ptq_node_has(node, PTQ_OP_RESHAPES | PTQ_OP_TRANSPOSES))
        return;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (input && plan->obstacles[input->id] == PTQ_OUTLIER_CHANNELS &&
            span_of(plan, result) <= 2 * span_of(plan, input))
            mark(plan, result, PTQ_OUTLIER_CHANNELS);
    }
}

static void find_outlier_channels(const ptq_plan *plan)
{
    const ptq_values *values = &plan->graph->values;

    for (size_t id = 0; id < values->count; id++)
        if (has_outlier_channels(plan, values->items[id]) && !comes_from_layer(values->items[id]))
            mark_upstream(plan, values->items[id], PTQ_OUTLIER_CHANNELS);
    for (size_t i = 0; i < plan->order.count; i++)
        follow_outliers(plan, plan->order.items[i]);
}

ptq_status ptq_plan_find_obstacles(ptq_plan *plan, ptq_error *err)
{
    PTQ_NEW(plan->obstacles, &plan->arena, plan->graph->values.count, err);
    if (!plan->statistics)
        return PTQ_OK;
    PTQ_TRY(find_growing_states(plan, err));
    PTQ_TRY(find_small_values(plan, err));
    for (size_t i = plan->order.count; i-- > 0;) {
        const ptq_node *node = plan->order.items[i];

        find_small_probabilities(plan, node);
        find_cut_parts(plan, node);
        find_joined_parts(plan, node);
    }
    find_outlier_channels(plan);
    for (size_t i = 0; i < plan->order.count; i++)
        find_normalization(plan, plan->order.items[i]);
    return PTQ_OK;
}
