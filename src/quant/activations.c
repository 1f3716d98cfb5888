/* The types of activations. Tensors that a node only moves form a group with one type. */
#include "graph/codes.h"
#include "graph/edit.h"
#include "quant/ranges.h"

#include <math.h>

typedef struct encoding {
    ptq_dtype storage;
    bool symmetric;
} encoding;

/* One for each value; a group's facts stand at its leader. */
typedef struct member {
    struct member *leader;         /* NULL at the leader */
    encoding encoding;             /* its storage is PTQ_NO_TYPE for a value that stays float */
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

/* Runtimes that want a zero point of 0 also want signed codes. */
static encoding encoding_for(const ptq_target *target, const ptq_scheme *scheme)
{
    const bool wide = scheme->activations.type == PTQ_ACTIVATIONS_INT16;
    const bool symmetric = scheme->activations.symmetric || (wide && target->symmetric_int16);
    const bool is_signed = symmetric || ptq_dtypes[target->activation_storage].is_signed;

    if (wide)
        return (encoding){is_signed ? PTQ_I16 : PTQ_U16, symmetric};
    return (encoding){is_signed ? PTQ_I8 : PTQ_U8, symmetric};
}

static bool same_encoding(encoding a, encoding b)
{
    return a.storage == b.storage && a.symmetric == b.symmetric;
}

static void enrol(const grouping *g, const ptq_value *value, encoding wanted)
{
    member *self = &g->members[value->id];

    if (self->encoding.storage != PTQ_NO_TYPE ||
        !(value->learned || ptq_statistics_of(g->plan->statistics, value)))
        return;
    self->encoding = wanted;
    self->learned = value->learned;
}

static ptq_interval range_of_type(const ptq_qtype *type)
{
    return (ptq_interval){(double)(type->min - type->zeros[0]) * type->scales[0],
                          (double)(type->max - type->zeros[0]) * type->scales[0]};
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
    if (joins || ptq_node_is(node, "Pad"))
        return !before && !after && (!joins || should_join(g, input, result));
    /* These two average, so the result's range would cut their input. */
    return !after || ptq_node_is(node, "AveragePool") || ptq_node_is(node, "Resize");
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
    const encoding wanted = encoding_for(plan->target, &chosen->scheme);
    const bool moves = chosen->rule->role == PTQ_SAME_SCALE || ptq_node_is(node, "Concat");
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
        if (!moves || !same_encoding(group_of(g, input)->encoding, wanted) ||
            !may_share(g, node, input, result, joins))
            continue;
        unite(g, input, result);
        /* A join's other inputs, a Pad's value and a clamp all change what the result holds. */
        for (size_t i = 0; !joins && !ptq_node_is(node, "Pad") && i < node->outputs.count; i++)
            g->members[node->outputs.items[i]->id].moved = true;
    }
}

/* Gives `type` the learned steps, if it can hold them and still cut off where training did. If not,
 * it keeps the learned range in steps of its own. */
static void take_learned_steps(const ptq_target *target, encoding wanted, const ptq_qtype *learned,
                               ptq_qtype *type)
{
    const ptq_dtype_traits *from = &ptq_dtypes[learned->storage], *to = &ptq_dtypes[wanted.storage];
    const int64_t shift = to->min - from->min,
                  spare = to->max - to->min - (learned->max - learned->min);
    const bool clamps = target->clamps_codes && to->bits == 8;

    if (from->bits != to->bits || (spare > 1 && !clamps) ||
        (wanted.symmetric && learned->zeros[0] + shift != 0))
        return;
    type->scales[0] = learned->scales[0];
    type->zeros[0] = (int32_t)(learned->zeros[0] + shift);
    if (clamps) {
        type->min = learned->min + shift;
        type->max = learned->max + shift;
    }
}

/* `learned` may be NULL. */
static ptq_status make_type(ptq_plan *plan, encoding wanted, ptq_interval range,
                            const ptq_qtype *learned, const ptq_qtype **type, ptq_error *err)
{
    ptq_qtype *made;

    PTQ_NEW(made, &plan->arena, 1, err);
    PTQ_TRY(ptq_qtype_per_tensor(made, wanted.storage, 1, 0, &plan->arena, err));
    /* A tensor that is always zero takes an ordinary scale: a tiny one upsets its neighbours. */
    ptq_qtype_fit(made, 0, range.low, range.high > range.low ? range.high : 1, wanted.symmetric);
    if (learned && learned->kind == PTQ_PER_TENSOR)
        take_learned_steps(plan->target, wanted, learned, made);
    *type = made;
    return PTQ_OK;
}

static ptq_status choose_range(void *context, size_t id, size_t worker, ptq_error *err)
{
    const grouping *g = context;
    member *group = &g->members[id];
    const double codes = ldexp(1, (int)ptq_dtypes[group->encoding.storage].bits);

    (void)worker;
    (void)err;
    if (group->learned)
        group->range = range_of_type(group->learned);
    else if (group->sources.count && !group->fixed)
        group->range = ptq_choose_range(
            g->plan, &group->sources,
            (ptq_levels){codes - 1 - group->encoding.symmetric, group->encoding.symmetric});
    return PTQ_OK;
}

static ptq_status type_group(ptq_plan *plan, member *group, ptq_error *err)
{
    const ptq_integer_rule *fixed = group->fixed;
    const bool wide = ptq_dtypes[group->encoding.storage].bits == 16;

    PTQ_TRY(make_type(plan, group->encoding, group->range, group->learned, &group->type, err));
    if (fixed) {
        group->type->scales[0] = wide ? fixed->fixed_scale16 : fixed->fixed_scale;
        group->type->zeros[0] = wide ? 0 : fixed->fixed_zero;
        group->range = range_of_type(group->type);
    }
    return PTQ_OK;
}

static ptq_interval range_of_constant(const ptq_tensor *constant)
{
    ptq_interval range = {0};

    for (size_t i = 0; i < ptq_tensor_count(constant); i++) {
        const double value = ptq_tensor_real(constant, i);

        if (isfinite(value))
            range = (ptq_interval){fmin(range.low, value), fmax(range.high, value)};
    }
    return range;
}

/* An input whose own type does not suit the node gets another, and is converted on the way. */
static ptq_status type_inputs(const grouping *g, const ptq_node *node, ptq_error *err)
{
    ptq_plan *plan = g->plan;
    ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const encoding wanted = encoding_for(plan->target, &chosen->scheme);

    PTQ_NEW(chosen->inputs, &plan->arena, node->inputs.count, err);
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];
        const ptq_qtype **type = &chosen->inputs[slot];

        if (!ptq_plan_is_activation(plan, node, slot))
            continue;
        if (chosen->rule->role == PTQ_SAME_SCALE)
            *type = group_of(g, node->outputs.items[0])->type;
        else if (input->constant)
            PTQ_TRY(make_type(plan, wanted, range_of_constant(input->constant), input->learned,
                              type, err));
        else if (same_encoding(group_of(g, input)->encoding, wanted))
            *type = group_of(g, input)->type;
        else
            PTQ_TRY(make_type(plan, wanted, group_of(g, input)->range, NULL, type, err));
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
        if (g->members[id].encoding.storage != PTQ_NO_TYPE && !g->members[id].moved)
            PTQ_TRY(ptq_values_add(&group_of(g, values->items[id])->sources, &plan->arena,
                                   values->items[id], err));
    PTQ_TRY(ptq_pool_run(engine->pool, values->count, choose_range, g, err));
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
        enrol(&g, always.items[i], encoding_for(plan->target, &plan->options->scheme));

    PTQ_TRY(type_groups(&g, engine, err));
    PTQ_EACH_NODE_DEEP (node, graph)
        if (ptq_plan_of(plan, node)->mode == PTQ_STATIC)
            PTQ_TRY(type_inputs(&g, node, err));
    for (size_t i = 0; i < always.count; i++)
        plan->stored[always.items[i]->id] = group_of(&g, always.items[i])->type;
    return PTQ_OK;
}
