/* The options of each node, read off plans that give the whole model one precision. So only the
 * planner and the back end know what a node can be. */
#include "search/mix.h"

#include "config/keys.h"
#include "config/tuning.h"
#include "ops/table.h"
#include "plan/layer_problem.h"
#include "plan/rules.h"
#include "search/mix_rules.h"
#include "search/planned_size.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct builder {
    const ptq_mix_space *space;
    ptq_mix_problem *problem;
    ptq_plan own;     /* under the job's own settings */
    size_t *unit_ids; /* by the place of a node's plan */
} builder;

static uint64_t bit_of(const char *key)
{
    return ptq_key_bit(ptq_key_find(key, true));
}

ptq_status ptq_options_with_precision(const ptq_options *given, ptq_node_precision precision,
                                      bool all_weights, ptq_arena *arena, ptq_options *options,
                                      ptq_error *err)
{
    ptq_rule rule = ptq_precision_rule("*", NULL, precision);

    rule.given &= all_weights ? UINT64_MAX : ~bit_of("weights.type");
    *options = *given;
    options->rules.capacity = options->rules.count; /* so that the list is copied as it grows */
    PTQ_PUSH(options->rules, arena, err, rule);
    return PTQ_OK;
}

typedef struct node_key {
    char text[512];
} node_key;

/* Two nodes whose long names start alike only get one precision. */
static node_key key_of(const ptq_node *node)
{
    node_key key;

    snprintf(key.text, sizeof key.text, "%s %s", node->op, ptq_node_label(node));
    return key;
}

size_t ptq_mix_unit_named(const ptq_mix_problem *problem, const ptq_node *node)
{
    const size_t *unit = ptq_names_get(&problem->by_name, key_of(node).text);

    return unit ? *unit : PTQ_NO_UNIT;
}

static size_t *unit_id(const builder *b, const ptq_node *node)
{
    return &b->unit_ids[ptq_plan_of(&b->own, node) - b->own.nodes];
}

/* An earlier node whose precision this one must have, or NULL. */
static const ptq_node *leader_of(const builder *b, ptq_node *node)
{
    const ptq_node_plan *chosen = ptq_plan_of(&b->own, node);
    const ptq_target *target = b->own.target;

    if (chosen->mode == PTQ_ABSORBED)
        return node->inputs.items[0]->producer;
    if (chosen->mode == PTQ_STATIC && chosen->unrounded)
        return node->inputs.items[chosen->unrounded - 1]->producer;
    if (chosen->tied && !ptq_table_find(node, &(ptq_layer){0}))
        return chosen->tied;
    return target->fused_layers ? target->fused_layers(node).nodes[0] : NULL;
}

static ptq_status add_node(builder *b, ptq_node *node, ptq_error *err)
{
    ptq_mix_problem *problem = b->problem;
    const ptq_node *leader = leader_of(b, node);
    size_t *id = unit_id(b, node);

    *id = ptq_mix_unit_named(problem, node);
    if (*id == PTQ_NO_UNIT) {
        const char *key = ptq_arena_printf(&problem->arena, "%s", key_of(node).text);
        size_t *kept;

        *id = leader ? ptq_mix_unit_named(problem, leader) : PTQ_NO_UNIT;
        if (*id == PTQ_NO_UNIT) {
            *id = problem->units.count;
            PTQ_PUSH(problem->units, &problem->arena, err, (ptq_mix_unit){0});
        }
        PTQ_TRY_MEMORY(key && (kept = ptq_arena_copy(&problem->arena, id, sizeof *id)), err);
        PTQ_TRY(ptq_names_set(&problem->by_name, &problem->arena, key, kept, err));
    }

    ptq_mix_unit *unit = &problem->units.items[*id];
    PTQ_PUSH(unit->nodes, &problem->arena, err, node);
    unit->weights +=
        ptq_plan_of(&b->own, node)->tied && unit->weights > 0 ? 0 : ptq_count_weights(node);
    return PTQ_OK;
}

/* The node that speaks for the unit: a head, and not the table that it is tied to. */
static ptq_node *main_node(const ptq_mix_unit *unit)
{
    for (size_t i = 0; i < unit->nodes.count; i++)
        if (ptq_layer_find(unit->nodes.items[i], &(ptq_layer){0}))
            return unit->nodes.items[i];
    return unit->nodes.items[0];
}

static bool rounds_input(const ptq_node_plan *chosen)
{
    if (chosen->mode != PTQ_WEIGHT_ONLY)
        return chosen->mode == PTQ_DYNAMIC;
    return chosen->packed
               ? chosen->scheme.activations.rounding == PTQ_ROUNDING_INT8
               : chosen->scheme.activations.type == PTQ_ACTIVATIONS_DYNAMIC && !chosen->reason;
}

static ptq_mix_option option_in(const builder *b, const ptq_plan *plan, const ptq_mix_unit *unit,
                                ptq_node_precision asked)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, main_node(unit));
    const ptq_scheme *scheme = &chosen->scheme;
    ptq_mix_option option = {{scheme->weights.type, scheme->activations.type, asked.rounding,
                              asked.one_scale, asked.block},
                             .narrow = chosen->mode == PTQ_STATIC &&
                                       scheme->activations.type == PTQ_ACTIVATIONS_INT8,
                             .rounds_input = rounds_input(chosen)};
    ptq_layer matrix;

    for (size_t i = 0; i < unit->nodes.count; i++) {
        ptq_node *node = unit->nodes.items[i];

        if (!chosen->tied || node == main_node(unit))
            option.bytes += ptq_planned_weight_bytes(plan, node);
        option.time += b->space->sizes ? ptq_node_time(plan, node, b->space->sizes) : 1;
    }
    if (b->space->budgeted && ptq_plan_find_matrix(plan, main_node(unit), &matrix)) {
        const ptq_qmatrix stored = ptq_layer_storage(plan, &matrix);

        option.storage = stored.storage;
        option.grid = stored.grid;
    }
    if ((option.narrow || option.rounds_input) && !b->space->stays_close)
        option.time *= ptq_integer_time_margin;
    return option;
}

static bool run_alike(const ptq_mix_option *a, const ptq_mix_option *b)
{
    return a->bytes == b->bytes && a->storage == b->storage && a->narrow == b->narrow &&
           a->rounds_input == b->rounds_input &&
           (!a->rounds_input || a->precision.activations == b->precision.activations);
}

/* The count of its options where none runs so. */
static size_t find_option(const ptq_mix_unit *unit, const ptq_mix_option *option)
{
    size_t index = 0;

    while (index < unit->options.count && !run_alike(&unit->options.items[index], option))
        index++;
    return index;
}

/* The keys that the job's rules set for any of the unit's nodes. */
static uint64_t keys_set_by_rules(const builder *b, const ptq_mix_unit *unit)
{
    const ptq_options *options = b->space->options;
    uint64_t given = options->scheme.activations.rounding ? bit_of("activations.rounding") : 0;

    for (size_t r = 0; r < options->rules.count && !b->space->overrides_rules; r++)
        for (size_t i = 0; i < unit->nodes.count; i++)
            if (ptq_rule_matches(&options->rules.items[r], unit->nodes.items[i]))
                given |= options->rules.items[r].given;
    return given;
}

/* A logarithm shows the small values that any scale for the whole input loses. */
static bool needs_exact_input(const builder *b, const ptq_mix_unit *unit)
{
    const ptq_value *input = ptq_node_input(main_node(unit), 0);

    return b->space->obstacles && input && b->space->obstacles[input->id] == PTQ_FEEDS_LOGARITHM;
}

/* The samples run one by one, and so cannot show what a loud one does to the rest of a batch. */
static bool hides_quiet_samples(const builder *b, const ptq_node_plan *chosen, ptq_node *node)
{
    const ptq_value *input =
        b->space->graph->inputs.count ? b->space->graph->inputs.items[0] : NULL;
    const bool takes_batches = input && (!input->has_shape || input->shape.dims[0] != 1);

    return b->space->hides_quiet_samples && b->space->target->dynamic_scale_spans_batch &&
           takes_batches && chosen->mode == PTQ_DYNAMIC && ptq_layer_find(node, &(ptq_layer){0});
}

/* A float input is then as quick, and exact. */
static bool rounds_input_in_vain(const builder *b, const ptq_node_plan *chosen,
                                 const ptq_node *node)
{
    return b->space->target->slow_dynamic_filters && chosen->mode == PTQ_DYNAMIC &&
           ptq_layer_use(node) == PTQ_AS_FILTER;
}

/* An option is worth listing if it is allowed, and runs otherwise than those before it. */
static bool is_new(const builder *b, const ptq_plan *plan, const ptq_mix_unit *unit,
                   const ptq_mix_option *option)
{
    const ptq_node_precision own = unit->options.items[0].precision, asked = option->precision;
    const ptq_node_plan *chosen = ptq_plan_of(plan, main_node(unit));
    const uint64_t fixed = keys_set_by_rules(b, unit);
    const bool has_codes = ptq_plan_of(&b->own, main_node(unit))->mode != PTQ_LEFT_FLOAT;

    if (!has_codes || (asked.weights != own.weights && (fixed & bit_of("weights.type"))) ||
        (asked.activations != own.activations && (fixed & bit_of("activations.type"))) ||
        (asked.block && (fixed & (bit_of("weights.granularity") | bit_of("weights.block_size")))) ||
        (asked.one_scale && (fixed & bit_of("weights.granularity"))) ||
        (asked.rounding && (fixed & bit_of("activations.rounding"))))
        return false;
    if (asked.activations < own.activations ||
        (asked.weights != own.weights && !(unit->weights > 0)) ||
        (asked.activations == PTQ_ACTIVATIONS_DYNAMIC && !option->rounds_input) ||
        (option->rounds_input && needs_exact_input(b, unit)) || chosen->only_if_named ||
        hides_quiet_samples(b, chosen, main_node(unit)) ||
        (asked.activations != own.activations &&
         rounds_input_in_vain(b, chosen, main_node(unit))) ||
        (plan->target->integer_only && chosen->mode != PTQ_STATIC))
        return false;
    return find_option(unit, option) == unit->options.count;
}

static ptq_status add_options_in(const builder *b, const ptq_plan *plan, ptq_node_precision asked,
                                 ptq_error *err)
{
    ptq_mix_problem *problem = b->problem;

    for (ptq_mix_unit *unit = problem->units.items;
         unit < problem->units.items + problem->units.count; unit++) {
        ptq_mix_option option = option_in(b, plan, unit, asked);

        if (unit->options.count && !is_new(b, plan, unit, &option))
            continue;
        PTQ_NEW(option.noise, &problem->arena, problem->measure_count, err);
        PTQ_PUSH(unit->options, &problem->arena, err, option);
    }
    return PTQ_OK;
}

/* A target may refuse the precision altogether, which only leaves it out. */
static ptq_status add_options(const builder *b, ptq_node_precision precision, bool all_weights,
                              ptq_error *err)
{
    const ptq_mix_space *space = b->space;
    ptq_options options;
    ptq_plan plan;

    PTQ_TRY(ptq_options_with_precision(space->options, precision, all_weights, &b->problem->arena,
                                       &options, err));

    ptq_status status =
        ptq_plan_modes(&plan, space->graph, &options, space->target, space->statistics, err);
    /* Only accuracy, and not speed, is a reason for float weights. */
    if (status == PTQ_OK &&
        (precision.weights != PTQ_WEIGHTS_FLOAT || space->tried || space->budgeted))
        status = add_options_in(b, &plan, precision, err);
    else if (status == PTQ_ERR_CONFIG || status == PTQ_ERR_MODEL)
        status = PTQ_OK;
    if (status == PTQ_OK && space->sizes && all_weights && precision.weights == PTQ_WEIGHTS_FLOAT)
        b->problem->float_time = PTQ_MAX(ptq_plan_time(&plan, space->sizes), 1);
    ptq_arena_free(&plan.arena);
    return status;
}

static bool has_narrow_weights(const ptq_mix_problem *problem)
{
    for (size_t i = 0; i < problem->units.count; i++) {
        const ptq_weight_type type = problem->units.items[i].options.items[0].precision.weights;

        if (type != PTQ_WEIGHTS_INT8 && type != PTQ_WEIGHTS_FLOAT)
            return true;
    }
    return false;
}

/* The unit's own option is barred where the first of those is another. */
static ptq_status list_budgeted(const builder *b, ptq_error *err)
{
    const ptq_mix_problem *problem = b->problem;

    for (size_t i = 0; i < b->space->budgeted_count; i++) {
        PTQ_TRY(add_options(b, b->space->budgeted[i], i > 0, err));
        for (size_t u = 0; i == 0 && u < problem->units.count; u++)
            if (problem->units.items[u].options.count > 1)
                problem->units.items[u].options.items[0].time = INFINITY;
    }
    return PTQ_OK;
}

/* From the least precise to the most, first with each layer's own weights and then with int8. Where
 * a runtime has floats, they are quicker than int16 and more precise. */
static ptq_status list_options(const builder *b, ptq_error *err)
{
    static const ptq_node_precision with_floats[] = {
        {.activations = PTQ_ACTIVATIONS_INT8},
        {.activations = PTQ_ACTIVATIONS_DYNAMIC},
        {.activations = PTQ_ACTIVATIONS_FLOAT},
        {.activations = PTQ_ACTIVATIONS_FLOAT, .rounding = PTQ_ROUNDING_NONE},
    };
    static const ptq_node_precision on_integers[] = {{.activations = PTQ_ACTIVATIONS_INT8},
                                                     {.activations = PTQ_ACTIVATIONS_INT16}};
    const bool integer_only = ptq_target_shuns_floats(b->space->target);
    const ptq_activation_type own = b->space->options->scheme.activations.type;

    PTQ_TRY(add_options_in(b, &b->own, (ptq_node_precision){0}, err));
    if (b->space->budgeted)
        return list_budgeted(b, err);
    for (int widens = 0; widens <= has_narrow_weights(b->problem); widens++)
        for (size_t i = 0; i < (integer_only ? PTQ_COUNT(on_integers) : PTQ_COUNT(with_floats));
             i++) {
            ptq_node_precision precision = (integer_only ? on_integers : with_floats)[i];

            precision.activations = i ? precision.activations : own;
            PTQ_TRY(add_options(b, precision, widens, err));
        }
    return add_options(
        b, (ptq_node_precision){PTQ_WEIGHTS_FLOAT, .activations = PTQ_ACTIVATIONS_FLOAT}, true,
        err);
}

/* The plan's statistics may have kept a node from what the settings ask. Where a rule of the engine
 * did, the option that it left is barred. */
static size_t follow_tried(const builder *b, ptq_mix_unit *unit)
{
    const ptq_rule *rule = ptq_plan_of(b->space->tried, main_node(unit))->user_rule;
    ptq_mix_option *own = unit->options.items;
    ptq_mix_option tried = option_in(b, b->space->tried, unit, (ptq_node_precision){0});
    const size_t index = find_option(unit, &tried);

    if (!rule || !rule->is_chosen || index == unit->options.count) {
        tried.noise = own->noise;
        *own = tried;
        return 0;
    }
    for (ptq_mix_option *o = own; o < own + unit->options.count; o++)
        o->time = o->narrow && !tried.narrow ? INFINITY : o->time;
    return index;
}

/* Each step up then costs a layer a hundredth of the model's time, and none saves any. */
static void price_changes(const ptq_mix_problem *problem, ptq_mix_unit *unit)
{
    ptq_mix_option *options = unit->options.items;

    for (size_t i = 1; i < unit->options.count; i++)
        options[i].time = fmax(options[i].time, options[i - 1].time) +
                          problem->float_time * (unit->weights > 0 ? 0.01 : 1e-4);
}

static ptq_status finish_units(const builder *b, ptq_error *err)
{
    ptq_mix_problem *problem = b->problem;

    PTQ_NEW(problem->tried, &problem->arena, problem->units.count, err);
    for (size_t i = 0; i < problem->units.count; i++) {
        ptq_mix_unit *unit = &problem->units.items[i];

        problem->float_bytes += 4 * unit->weights;
        PTQ_NEW(unit->weight_noise, &problem->arena, problem->measure_count, err);
        if (b->space->tried)
            problem->tried[i] = follow_tried(b, unit);
        if (b->space->stays_close)
            price_changes(problem, unit);
    }
    return PTQ_OK;
}

static bool can_be_narrow(const builder *b, const ptq_node *node)
{
    return b->problem->units.items[*unit_id(b, node)].options.items[0].narrow;
}

/* A narrow node takes some of its inputs as they are, such as indices or a shape. */
static bool reads_values(const builder *b, ptq_use use)
{
    const ptq_op *op = ptq_op_find(use.node->op);

    return can_be_narrow(b, use.node) ? ptq_plan_is_activation(&b->own, use.node, use.slot)
                                      : !op || !op->reads_shapes_only;
}

static bool only_moves(const builder *b, const ptq_node *node)
{
    return node && ptq_plan_of(&b->own, node)->mode == PTQ_STATIC &&
           ptq_node_has(node, PTQ_OP_MOVES | PTQ_OP_JOINS | PTQ_OP_PADS | PTQ_OP_PICKS_EXTREME);
}

static ptq_status link_producer(const builder *b, ptq_mix_tensor *t, ptq_error *err)
{
    ptq_arena *arena = &b->problem->arena;
    const ptq_node *node = t->value->producer;
    const ptq_mix_unit *unit = &b->problem->units.items[*unit_id(b, node)];
    const ptq_integer_rule *rule = ptq_plan_of(&b->own, unit->nodes.items[0])->rule;

    if (rule && rule->float_output && !t->held_narrow)
        t->float_source = *unit_id(b, node);
    else
        PTQ_PUSH(t->units, arena, err, *unit_id(b, node));
    for (size_t slot = 0; only_moves(b, node) && slot < node->inputs.count; slot++)
        if (ptq_plan_is_activation(&b->own, node, slot) &&
            b->problem->tensor_of[node->inputs.items[slot]->id])
            PTQ_PUSH(t->moved_from, arena, err,
                     b->problem->tensor_of[node->inputs.items[slot]->id] - 1);
    return PTQ_OK;
}

static ptq_status add_tensor(const builder *b, const ptq_value *value, ptq_error *err)
{
    ptq_mix_problem *problem = b->problem;
    const ptq_node *reader = ptq_sole_consumer(value);
    const bool is_port = value->is_input || value->is_output;
    const bool as_codes = b->space->options->interface == PTQ_INTERFACE_INTEGER;
    const bool follows_units = b->space->target->integer_only; /* into int16 */
    ptq_mix_tensor t = {value, .float_source = PTQ_NO_UNIT,
                        .held_narrow = value->learned || (is_port && as_codes && !follows_units),
                        .held_wide = is_port && !as_codes,
                        .hazard = b->space->hazards ? b->space->hazards[value->id] : NULL};
    bool matters = t.held_narrow || (value->producer && can_be_narrow(b, value->producer));

    if (reader && ptq_plan_of(&b->own, reader)->mode == PTQ_ABSORBED)
        return PTQ_OK;
    for (size_t i = 0; i < value->uses.count; i++)
        if (reads_values(b, value->uses.items[i])) {
            matters |= can_be_narrow(b, value->uses.items[i].node);
            PTQ_PUSH(t.units, &problem->arena, err, *unit_id(b, value->uses.items[i].node));
        }
    if (!matters)
        return PTQ_OK;
    if (value->producer)
        PTQ_TRY(link_producer(b, &t, err));
    t.conversion_time = ptq_conversion_time(&b->own, value, b->space->sizes);
    PTQ_NEW(t.noise, &problem->arena, problem->measure_count, err);
    PTQ_PUSH(problem->tensors, &problem->arena, err, t);
    problem->tensor_of[value->id] = problem->tensors.count;
    return PTQ_OK;
}

static ptq_status build(builder *b, ptq_error *err)
{
    const ptq_mix_space *space = b->space;
    const ptq_graph *graph = space->graph;
    ptq_mix_problem *problem = b->problem;

    PTQ_TRY(ptq_plan_modes(&b->own, graph, space->options, space->target, space->statistics, err));
    PTQ_NEW(b->unit_ids, &b->own.arena, graph->values.count + 1, err);
    PTQ_NEW(problem->tensor_of, &problem->arena, graph->values.count, err);
    PTQ_EACH_NODE_DEEP (node, graph)
        PTQ_TRY(add_node(b, node, err));
    problem->float_time = space->sizes ? PTQ_MAX(ptq_plan_time(&b->own, space->sizes), 1) : 1;
    PTQ_TRY(list_options(b, err));
    PTQ_TRY(finish_units(b, err));
    if (space->budgeted)
        return PTQ_OK;
    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_TRY(add_tensor(b, graph->inputs.items[i], err));
    PTQ_EACH_NODE_DEEP (node, graph)
        for (size_t slot = 0; slot < node->outputs.count; slot++)
            if (node->outputs.items[slot])
                PTQ_TRY(add_tensor(b, node->outputs.items[slot], err));
    return PTQ_OK;
}

ptq_status ptq_mix_problem_make(const ptq_mix_space *space, ptq_mix_problem *problem,
                                ptq_error *err)
{
    builder b = {space, .problem = problem};

    *problem = (ptq_mix_problem){.graph = space->graph,
                                 .measure_count = space->measure_count,
                                 .adds_outputs = space->budgeted_count > 0,
                                 .float_bytes = 1};

    const ptq_status status = build(&b, err);
    problem->source_bytes = fmin(problem->float_bytes, (double)space->file_bytes + 1);
    ptq_arena_free(&b.own.arena);
    return status;
}
