/* The types of activations. Tensors that a node only moves form a group with one type. */
#include "graph/edit.h"
#include "plan/activation_type.h"
#include "plan/ranges/ranges.h"
#include "plan/states.h"

#include <math.h>

/* One for each value; a group's facts stand at its leader. */
typedef struct member {
    struct member *leader;         /* NULL at the leader */
    ptq_code_form form;            /* its storage is PTQ_NO_TYPE for a value that stays float */
    const ptq_integer_rule *fixed; /* whose kernel dictates the type */
    const ptq_qtype *learned;      /* which stands in for calibration */
    bool moved;                    /* it holds only values of another member */
    ptq_values sources;            /* the members that are not moved */
    ptq_interval range;
    const ptq_qtype *type;
} member;

typedef struct grouping {
    ptq_plan *plan;
    member *members;
} grouping;

static member *group_of(const grouping *g, const ptq_value *value)
{
    member *at = &g->members[value->id];

    while (at->leader)
        at = at->leader;
    return at;
}

static bool same_form(ptq_code_form a, ptq_code_form b)
{
    return a.storage == b.storage && a.symmetric == b.symmetric;
}

static void enrol(const grouping *g, const ptq_value *value, ptq_code_form wanted)
{
    member *self = &g->members[value->id];

    if (self->form.storage != PTQ_NO_TYPE ||
        !(value->learned || ptq_statistics_of(g->plan->statistics, value)))
        return;
    self->form = wanted;
    self->learned = value->learned;
}

static float span_of(const grouping *g, const ptq_value *value)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(g->plan->statistics, value);

    return stats ? stats->histogram.max - stats->histogram.min : 0;
}

/* An input of a join is rounded once if it takes the join's type, and twice if not. That is worth
 * it unless others read the input too and would lose over a bit. */
static bool should_join(const grouping *g, const ptq_value *input, const ptq_value *result)
{
    const bool alone = !g->members[input->id].moved && ptq_only_reader(input);

    return !group_of(g, input)->fixed && (alone || span_of(g, result) <= 2 * span_of(g, input));
}

/* A learned type passes on through a node that changes no range, and else joins only its equal. */
static bool may_share(const grouping *g, const ptq_node *node, const ptq_value *input,
                      const ptq_value *result, bool joins)
{
    const ptq_qtype *before = group_of(g, input)->learned, *after = group_of(g, result)->learned;

    if (before && after && ptq_qtype_equal(before, after))
        return true;
    if (joins || ptq_node_has(node, PTQ_OP_PADS))
        return !before && !after && (!joins || should_join(g, input, result));
    /* These average, so the result's range would cut their input. */
    return !after || ptq_node_has(node, PTQ_OP_AVERAGES | PTQ_OP_INTERPOLATES);
}

static size_t count_activations(const ptq_plan *plan, const ptq_node *node)
{
    size_t count = 0;

    for (size_t slot = 0; slot < node->inputs.count; slot++)
        count += ptq_plan_is_activation(plan, node, slot);
    return count;
}

static void unite(const grouping *g, const ptq_value *first, const ptq_value *second)
{
    member *leader = group_of(g, first), *other = group_of(g, second);

    if (leader != other)
        other->leader = leader;
}

static void group_node(const grouping *g, const ptq_node *node)
{
    const ptq_plan *plan = g->plan;
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const ptq_code_form wanted = ptq_code_form_for(plan->target, &chosen->scheme);
    const bool moves = chosen->rule->role == PTQ_SAME_SCALE || ptq_node_has(node, PTQ_OP_JOINS);
    const bool joins = count_activations(plan, node) > 1;
    const ptq_value *result = ptq_plan_result(plan, node, 0);

    for (size_t slot = 0; !chosen->float_output && slot < node->outputs.count; slot++) {
        enrol(g, ptq_plan_result(plan, node, slot), wanted);
        unite(g, result, ptq_plan_result(plan, node, slot));
    }
    if (chosen->rule->fixed_scale != 0)
        g->members[result->id].fixed = chosen->rule;

    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (!ptq_plan_is_activation(plan, node, slot) || input->constant)
            continue;
        enrol(g, input, wanted);
        if (!moves || !same_form(group_of(g, input)->form, wanted) ||
            !may_share(g, node, input, result, joins))
            continue;
        unite(g, input, result);
        /* A join's other inputs, a Pad's value and a clamp all change what the result holds. */
        for (size_t i = 0; !joins && !ptq_node_has(node, PTQ_OP_PADS) && i < node->outputs.count;
             i++)
            g->members[node->outputs.items[i]->id].moved = true;
    }
}

static bool is_calibrated(const member *group)
{
    return group->form.storage != PTQ_NO_TYPE && !group->fixed && !group->learned;
}

/* A state is then rounded once, and not again as it comes back in. */
static void group_states(const grouping *g)
{
    for (size_t i = 0; i < g->plan->options->calibration.state.count; i++) {
        ptq_state_ports state;

        if (!ptq_state_find(g->plan, i, &state))
            continue;
        const member *input = group_of(g, state.input), *output = group_of(g, state.output);
        if (is_calibrated(input) && is_calibrated(output) && same_form(input->form, output->form))
            unite(g, state.output, state.input);
    }
}

static ptq_status choose_range(void *context, size_t id, size_t worker, ptq_error *err)
{
    const grouping *g = context;
    member *group = &g->members[id];
    const double codes = ldexp(1, (int)ptq_dtypes[group->form.storage].bits);

    (void)worker;
    (void)err;
    if (group->learned)
        group->range = ptq_range_of_type(group->learned);
    else if (group->sources.count && !group->fixed)
        group->range = ptq_choose_range(
            g->plan, &group->sources,
            (ptq_levels){codes - 1 - group->form.symmetric, group->form.symmetric});
    return PTQ_OK;
}

static double width_of(ptq_interval range)
{
    return range.high - range.low;
}

static double largest_in(const ptq_tensor *constant)
{
    const ptq_interval range = constant ? ptq_range_of_constant(constant) : (ptq_interval){0};

    return fmax(-range.low, range.high);
}

/* A result that is always zero gets the range that its input would give it, so that its scale suits
 * its neighbours'. One that a layer barely moves gets no finer steps than the layer's sums have:
 * XNNPACK refuses to load those. */
static void widen_vanishing_result(const grouping *g, ptq_node *node)
{
    member *result = group_of(g, ptq_plan_result(g->plan, node, 0));
    const double input = width_of(group_of(g, node->inputs.items[0])->range);
    const double own = width_of(result->range);
    ptq_layer layer;

    if (result->learned || !result->sources.count || own > input / 64)
        return;
    if (!ptq_layer_find(node, &layer)) {
        result->range.high = own > 0 ? result->range.high : input;
        return;
    }
    const double natural = input * largest_in(layer.weights->constant);
    const bool int4 = ptq_plan_of(g->plan, node)->scheme.weights.type == PTQ_WEIGHTS_INT4;
    const double least = own > 0 ? natural / (int4 ? 7 : 127) / 128 : natural;

    result->range.high += fmax(least - own, 0);
}

/* A bias that would overflow raises the scales of its layer's weights, which would coarsen them for
 * the layers that share them. There the input takes coarser steps instead; the sums are the same.
 */
static double least_input_width(ptq_node *node, ptq_code_form form)
{
    ptq_layer layer;

    if (!ptq_layer_find(node, &layer) || layer.weights->uses.count == 1)
        return 0;
    const double step = largest_in(layer.weights->constant) / 127;

    return step > 0 ? ldexp(largest_in(ptq_node_constant(node, 2)) / step,
                            (int)ptq_dtypes[form.storage].bits - 27)
                    : 0;
}

static void widen_ranges(const grouping *g)
{
    PTQ_EACH_NODE_DEEP (node, g->plan->graph) {
        if (ptq_plan_of(g->plan, node)->mode != PTQ_STATIC)
            continue;
        member *input = group_of(g, node->inputs.items[0]);
        const double width = width_of(input->range), least = least_input_width(node, input->form);

        if (width > 0 && least > width && !input->learned)
            input->range =
                (ptq_interval){input->range.low * least / width, input->range.high * least / width};
        widen_vanishing_result(g, node);
    }
}

static void fix_type(const ptq_target *target, const ptq_integer_rule *rule, const ptq_qtype *type)
{
    const int64_t above_least = rule->fixed_zero - ptq_dtypes[target->activation_storage].min;
    const int finer = (int)ptq_dtypes[type->storage].bits - 8;
    const bool centred = type->storage == PTQ_I16;

    type->scales[0] = centred ? rule->fixed_scale16 : ldexpf(rule->fixed_scale, -finer);
    type->zeros[0] =
        centred ? 0 : (int32_t)(ptq_dtypes[type->storage].min + (above_least << finer));
}

static ptq_status type_group(ptq_plan *plan, member *group, ptq_error *err)
{
    PTQ_TRY(ptq_activation_type_make(plan, group->form, group->range, group->learned, &group->type,
                                     err));
    if (group->fixed) {
        fix_type(plan->target, group->fixed, group->type);
        group->range = ptq_range_of_type(group->type);
    }
    return PTQ_OK;
}

static ptq_code_form input_form(const ptq_plan *plan, const ptq_node_plan *chosen, size_t slot)
{
    if (slot == 1 && chosen->rule->symmetric_operand &&
        chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16)
        return (ptq_code_form){PTQ_I16, true};
    return ptq_code_form_for(plan->target, &chosen->scheme);
}

/* An input whose own type does not suit the node gets another, and is converted on the way. */
static ptq_status type_inputs(const grouping *g, const ptq_node *node, ptq_error *err)
{
    ptq_plan *plan = g->plan;
    ptq_node_plan *chosen = ptq_plan_of(plan, node);

    PTQ_NEW(chosen->inputs, &plan->arena, node->inputs.count, err);
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_code_form wanted = input_form(plan, chosen, slot);
        const ptq_value *input = node->inputs.items[slot];
        const ptq_qtype **type = &chosen->inputs[slot];

        if (!ptq_plan_is_activation(plan, node, slot))
            continue;
        if (chosen->rule->role == PTQ_SAME_SCALE)
            *type = group_of(g, node->outputs.items[0])->type;
        else if (input->constant)
            PTQ_TRY(ptq_activation_type_make(plan, wanted, ptq_range_of_constant(input->constant),
                                             input->learned, type, err));
        else if (same_form(group_of(g, input)->form, wanted))
            *type = group_of(g, input)->type;
        else
            PTQ_TRY(
                ptq_activation_type_make(plan, wanted, group_of(g, input)->range, NULL, type, err));
    }
    for (size_t slot = 0; !chosen->float_output && slot < node->outputs.count; slot++) {
        const ptq_value *result = ptq_plan_result(plan, node, slot);

        plan->stored[result->id] = group_of(g, result)->type;
    }
    return PTQ_OK;
}

static ptq_status type_groups(grouping *g, const ptq_engine *engine, ptq_error *err)
{
    ptq_plan *plan = g->plan;
    const ptq_values *values = &plan->graph->values;

    for (size_t id = 0; id < values->count; id++)
        if (g->members[id].form.storage != PTQ_NO_TYPE && !g->members[id].moved)
            PTQ_TRY(ptq_values_add(&group_of(g, values->items[id])->sources, &plan->arena,
                                   values->items[id], err));
    PTQ_TRY(ptq_pool_run(engine->pool, values->count, choose_range, g, err));
    widen_ranges(g);
    for (size_t id = 0; id < values->count; id++)
        if (g->members[id].sources.count)
            PTQ_TRY(type_group(plan, &g->members[id], err));
    return PTQ_OK;
}

/* The values that are quantized whatever computes or reads them. */
static ptq_status list_always_stored(ptq_plan *plan, ptq_values *list, ptq_error *err)
{
    const ptq_graph *graph = plan->graph;
    const ptq_values *const interface[] = {&graph->inputs, &graph->outputs};
    const size_t sides = plan->options->interface == PTQ_INTERFACE_INTEGER ? 2 : 0;

    for (size_t side = 0; side < sides; side++)
        for (size_t i = 0; i < interface[side]->count; i++)
            PTQ_TRY(ptq_values_add(list, &plan->arena, interface[side]->items[i], err));
    for (size_t id = 0; id < graph->values.count; id++)
        if (graph->values.items[id]->learned && !graph->values.items[id]->constant)
            PTQ_TRY(ptq_values_add(list, &plan->arena, graph->values.items[id], err));
    return PTQ_OK;
}

ptq_status ptq_plan_activations(ptq_plan *plan, const ptq_engine *engine, ptq_error *err)
{
    const ptq_graph *graph = plan->graph;
    grouping g = {.plan = plan};
    ptq_values always = {0};

    PTQ_NEW(g.members, &plan->arena, graph->values.count, err);
    PTQ_EACH_NODE_DEEP (node, graph)
        if (ptq_plan_of(plan, node)->mode == PTQ_STATIC)
            group_node(&g, node);
    PTQ_TRY(list_always_stored(plan, &always, err));
    for (size_t i = 0; i < always.count; i++)
        enrol(&g, always.items[i], ptq_code_form_for(plan->target, &plan->options->scheme));
    group_states(&g);

    PTQ_TRY(type_groups(&g, engine, err));
    PTQ_EACH_NODE_DEEP (node, graph)
        if (ptq_plan_of(plan, node)->mode == PTQ_STATIC)
            PTQ_TRY(type_inputs(&g, node, err));
    for (size_t i = 0; i < always.count; i++)
        plan->stored[always.items[i]->id] = group_of(&g, always.items[i])->type;
    ptq_state_types_align(plan);
    return PTQ_OK;
}
