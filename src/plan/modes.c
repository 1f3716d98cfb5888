/* Which nodes run on integers.
 *
 * Every conversion adds noise, so by default only layers do, and the nodes that lie between two
 * tensors that are quantized anyway. A target may prefer integers wherever it has a kernel. */
#include "config/keys.h"
#include "ops/recurrent/recurrent.h"
#include "ops/table.h"
#include "plan/layer_form.h"
#include "plan/output_parts.h"
#include "plan/ranges/ranges.h"
#include "plan/rules.h"
#include "rewrite/qat.h"

static bool is_float_constant(const ptq_value *value)
{
    return value->constant && ptq_dtypes[value->constant->type].is_float;
}

/* Why calibration gives `value` no range, or NULL if it does. */
static const char *range_problem(const ptq_plan *plan, const ptq_value *value)
{
    if (!plan->statistics || value->learned)
        return NULL;
    const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, value);
    if (!stats)
        return "no sample gives it values that could set a range";
    return stats->unbounded ? "its values include NaN, infinity or a mask's constant" : NULL;
}

static const char *dynamic_problem(const ptq_plan *plan, const ptq_value *input)
{
    const ptq_tensor_stats *stats =
        plan->statistics ? ptq_statistics_of(plan->statistics, input) : NULL;

    return stats && stats->not_finite
               ? "its input includes NaN or infinity, which would spoil a range found as it runs"
               : NULL;
}

ptq_status ptq_plan_cite_rule(ptq_plan *plan, ptq_node_plan *chosen, ptq_error *err)
{
    if (!chosen->user_rule) {
        chosen->reason = "the settings ask for float";
        return PTQ_OK;
    }
    chosen->reason = chosen->user_rule->is_chosen ? chosen->user_rule->place
                                                  : ptq_arena_printf(&plan->arena, "the rule at %s",
                                                                     chosen->user_rule->place);
    return chosen->reason ? PTQ_OK : ptq_no_memory(err);
}

/* The Relu or Clip that alone reads the node's output, unless the user keeps that in float. */
static ptq_node *clamp_after(const ptq_plan *plan, const ptq_node *node)
{
    ptq_node *next = ptq_sole_consumer(ptq_node_output(node, 0));
    float min, max;

    if (ptq_plan_of(plan, node)->rule->role == PTQ_SAME_SCALE ||
        !ptq_node_clamp(next, &min, &max) || next->graph != node->graph ||
        node->outputs.items[0]->learned || !ptq_node_output(next, 0))
        return NULL;
    return ptq_plan_of(plan, next)->scheme.activations.type == PTQ_ACTIVATIONS_FLOAT ? NULL : next;
}

static void set_static(const ptq_plan *plan, const ptq_node *node, bool on)
{
    const ptq_node *clamp = clamp_after(plan, node);

    ptq_plan_of(plan, node)->mode = on ? PTQ_STATIC : PTQ_LEFT_FLOAT;
    if (clamp)
        ptq_plan_of(plan, clamp)->mode = on ? PTQ_ABSORBED : PTQ_LEFT_FLOAT;
}

static bool must_have_integer_outputs(const ptq_plan *plan)
{
    return plan->target->integer_only || plan->options->interface == PTQ_INTERFACE_INTEGER;
}

bool ptq_plan_avoids_obstacles(const ptq_plan *plan)
{
    return !must_have_integer_outputs(plan);
}

static const char *result_problem(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_node *clamp = clamp_after(plan, node);
    const ptq_values *results = &(clamp ? clamp : node)->outputs;

    for (size_t slot = 0; slot < results->count; slot++) {
        const ptq_value *result = results->items[slot];

        if (!result)
            return "one of its outputs is left out";
        if (range_problem(plan, result))
            return range_problem(plan, result);
        if (result->learned != results->items[0]->learned)
            return "its outputs have learned different ranges";
        if (!must_have_integer_outputs(plan) && ptq_has_unlike_parts(plan->statistics, result, 8))
            return "the parts of this output differ too much in range to share a scale";
    }
    return NULL;
}

static ptq_status choose_for_layer(ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    const ptq_node *node = layer->node;
    ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const ptq_activation_type activations = chosen->scheme.activations.type;

    if (chosen->scheme.weights.type == PTQ_WEIGHTS_FLOAT)
        return ptq_plan_cite_rule(plan, chosen, err);
    if (!ptq_layer_is_plain(layer)) {
        chosen->reason =
            "its input is transposed, or its bias is not one constant for each channel";
        return PTQ_OK;
    }
    if (plan->target->ties_layer && plan->target->ties_layer(plan, layer))
        return PTQ_OK;
    chosen->mode = PTQ_WEIGHT_ONLY;
    if (activations == PTQ_ACTIVATIONS_FLOAT)
        return plan->options->scheme.activations.type == activations
                   ? PTQ_OK
                   : ptq_plan_cite_rule(plan, chosen, err);
    chosen->reason = ptq_target_support(plan->target, ptq_plan_query(plan, node)).reason;
    if (!chosen->reason && activations == PTQ_ACTIVATIONS_DYNAMIC)
        chosen->reason = dynamic_problem(plan, node->inputs.items[0]);
    if (!chosen->reason && activations == PTQ_ACTIVATIONS_DYNAMIC) {
        chosen->mode = PTQ_DYNAMIC;
        return PTQ_OK;
    }
    if (!chosen->reason)
        chosen->reason = range_problem(plan, node->inputs.items[0]);
    if (!chosen->reason && activations == PTQ_ACTIVATIONS_FP8) {
        chosen->input.type = PTQ_F8E4M3;
        chosen->needs_ranges = true;
        return PTQ_OK;
    }
    if (!chosen->reason && !chosen->rule->float_output)
        chosen->reason = result_problem(plan, node);
    if (!chosen->reason)
        set_static(plan, node, true);
    return PTQ_OK;
}

static ptq_status choose_for_table(ptq_plan *plan, const ptq_layer *table, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, table->node);
    const ptq_tensor *matrix = table->weights->constant;

    if (chosen->scheme.weights.type == PTQ_WEIGHTS_FLOAT)
        return ptq_plan_cite_rule(plan, chosen, err);
    if (matrix->type != PTQ_F32 && matrix->type != PTQ_F16)
        chosen->reason = "the table is neither float32 nor float16";
    else if (!ptq_table_is_bounded(table))
        chosen->reason = "its values include NaN, infinity or a mask's constant";
    else
        chosen->mode = PTQ_TABLE;
    if (chosen->reason)
        return PTQ_OK;
    PTQ_PUSH(plan->tables, &plan->arena, err, table->node);
    return ptq_plan_form(plan, table, err);
}

static bool computes_floats(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_value *output = ptq_node_output(node, 0);

    return output && (ptq_dtypes[output->type].is_float ||
                      (plan->statistics && ptq_statistics_of(plan->statistics, output)));
}

/* Such as BERT's -10,000, which is small enough to pass for an activation. A Softmax's range cuts
 * the mask off where there is no float to fall back on, or int16 serves instead. */
static const char *mask_problem(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_value *const values[] = {ptq_node_input(node, 0), ptq_node_output(node, 0)};
    const bool wide = ptq_plan_of(plan, node)->scheme.activations.type == PTQ_ACTIVATIONS_INT16;

    if (!plan->statistics || plan->target->integer_only || (wide && plan->target->prefers_int16))
        return NULL;
    for (size_t i = 0; i < PTQ_COUNT(values); i++)
        if (values[i] && !values[i]->learned &&
            ptq_holds_mask(ptq_statistics_of(plan->statistics, values[i])))
            return "its values include a mask's constant";
    return NULL;
}

/* A tensor that a layer has rounded already gains nothing from float nodes. */
static const char *obstacle_at(const ptq_plan *plan, ptq_value *value)
{
    if (!value || !plan->obstacles[value->id])
        return NULL;
    const ptq_node *origin = ptq_value_before(value, PTQ_OP_MOVES)->producer;
    const ptq_node_plan *made = origin ? ptq_plan_of(plan, origin) : NULL;

    if (made && made->mode == PTQ_ABSORBED)
        made = ptq_plan_of(plan, origin->inputs.items[0]->producer);
    return made && made->mode == PTQ_STATIC && !made->rule->float_output &&
                   made->scheme.activations.type == PTQ_ACTIVATIONS_INT8
               ? NULL
               : ptq_obstacle_text(plan->obstacles[value->id]);
}

static const char *obstacle_problem(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_node *clamp = clamp_after(plan, node);
    const ptq_values *results = &(clamp ? clamp : node)->outputs;
    const char *problem = NULL;

    if (!ptq_plan_avoids_obstacles(plan) ||
        ptq_plan_of(plan, node)->scheme.activations.type != PTQ_ACTIVATIONS_INT8)
        return NULL;
    for (size_t slot = 0; !problem && slot < node->inputs.count; slot++)
        problem = obstacle_at(plan, node->inputs.items[slot]);
    for (size_t slot = 0; !problem && slot < results->count; slot++)
        problem = obstacle_at(plan, results->items[slot]);
    return problem;
}

/* Why 8 bits cannot hold the node's values, or NULL. */
static const char *value_problem(const ptq_plan *plan, const ptq_node *node)
{
    const char *problem = obstacle_problem(plan, node);

    return problem ? problem : mask_problem(plan, node);
}

/* For a runtime on which int16 stands in for float. Only a named type gets a warning. */
static ptq_status widen_at_obstacle(ptq_plan *plan, const ptq_node *node, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const char *problem = chosen->rule && chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT8
                              ? value_problem(plan, node)
                              : NULL;

    if (problem)
        chosen->scheme.activations.type = PTQ_ACTIVATIONS_INT16;
    if (problem && !ptq_options_are_auto(plan->options))
        PTQ_TRY_MEMORY(
            chosen->note = ptq_arena_printf(&plan->arena, "%s, so it takes int16", problem), err);
    return PTQ_OK;
}

static const char *operand_problem(const ptq_plan *plan, const ptq_node *node)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (!ptq_plan_is_activation(plan, node, slot) || is_float_constant(input))
            continue;
        if (input->constant || range_problem(plan, input))
            return input->constant ? "it computes on integers" : range_problem(plan, input);
    }
    return NULL;
}

/* A node that only moves or clamps what a rule has kept in float gains nothing from integers. Gives
 * the plan of a node before it, or NULL. */
static const ptq_node_plan *float_source(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node), *source = NULL;
    float min, max;

    if (chosen->user_rule || !chosen->rule ||
        (chosen->rule->role != PTQ_SAME_SCALE && !ptq_node_clamp(node, &min, &max)))
        return NULL;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (!ptq_plan_is_activation(plan, node, slot) || input->constant)
            continue;
        source = input->producer && !input->learned ? ptq_plan_of(plan, input->producer) : NULL;
        if (!source || !source->user_rule ||
            source->scheme.activations.type <= PTQ_ACTIVATIONS_INT16)
            return NULL;
    }
    return source;
}

/* How many nodes lead to `value` from the last tensor that has several readers. */
static size_t branch_length(const ptq_value *value)
{
    size_t length = 0;

    for (; value && value->producer && ptq_sole_consumer(value); length++)
        value = ptq_node_input(value->producer, 0);
    return length;
}

/* From 1: the input that a static convolution computes for this node alone. Of two such, the
 * shorter branch is the skip connection. */
static uint8_t find_unrounded(const ptq_plan *plan, const ptq_node *node)
{
    size_t longest = 0;
    uint8_t found = 0;

    for (size_t slot = 0; slot < 2; slot++) {
        const ptq_value *input = ptq_node_input(node, slot);
        const ptq_node *layer = input && !input->learned ? input->producer : NULL;

        if (!layer || ptq_layer_use(layer) != PTQ_AS_FILTER || layer->graph != node->graph ||
            ptq_plan_of(plan, layer)->mode != PTQ_STATIC || branch_length(input) <= longest)
            continue;
        longest = branch_length(input);
        found = (uint8_t)(slot + 1);
    }
    return found;
}

static ptq_status choose_for_other(ptq_plan *plan, const ptq_node *node, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const bool expected = plan->target->prefers_integers && computes_floats(plan, node);
    const ptq_support support = ptq_target_support(plan->target, ptq_plan_query(plan, node));
    const char *problem = support.reason;
    const ptq_node_plan *source = expected ? float_source(plan, node) : NULL;
    const ptq_op *op;
    ptq_error refusal;

    if (source) {
        chosen->user_rule = source->user_rule;
        chosen->scheme.activations.type = PTQ_ACTIVATIONS_FLOAT;
    }
    if (chosen->scheme.activations.type > PTQ_ACTIVATIONS_INT16)
        return expected && plan->options->scheme.activations.type <= PTQ_ACTIVATIONS_INT16
                   ? ptq_plan_cite_rule(plan, chosen, err)
                   : PTQ_OK;
    if (support.runs == PTQ_FAKE_QUANTIZED)
        return PTQ_OK; /* it would run in float anyway, and only gain noise */
    if (chosen->rule && chosen->rule->ends_convolution) {
        chosen->unrounded = find_unrounded(plan, node);
        if (!chosen->unrounded)
            return PTQ_OK;
    }
    if (chosen->rule && !plan->target->prefers_integers)
        chosen->reason = problem; /* others of this operator do run on integers */
    if (!problem && ptq_op_for(node, &op, &refusal) != PTQ_OK)
        problem = "we cannot run it";
    if (!problem && ptq_node_multiplies(node) && !ptq_plan_multiplies_activations(plan, node))
        problem = "its second input is not a constant matrix or filter";
    if (!problem) {
        problem = value_problem(plan, node);
        chosen->keeps_float = problem;
    }
    if (!problem)
        problem = operand_problem(plan, node);
    if (!problem)
        problem = result_problem(plan, node);
    if (!problem)
        set_static(plan, node, true);
    else if (expected || ptq_layer_use(node) == PTQ_AS_FILTER ||
             ptq_layer_use(node) == PTQ_AS_FULLY_CONNECTED)
        chosen->reason = problem;
    return PTQ_OK;
}

static bool is_static(const ptq_plan *plan, const ptq_node *node)
{
    return node && ptq_plan_of(plan, node)->mode == PTQ_STATIC;
}

static bool is_read_as_codes(const ptq_plan *plan, const ptq_value *value, bool by_layer)
{
    for (size_t i = 0; i < value->uses.count; i++) {
        const ptq_use use = value->uses.items[i];

        if (is_static(plan, use.node) && ptq_plan_is_activation(plan, use.node, use.slot) &&
            (!by_layer || ptq_plan_of(plan, use.node)->rule->role == PTQ_WEIGHTED))
            return true;
    }
    return value->learned || (plan->options->interface == PTQ_INTERFACE_INTEGER &&
                              (by_layer ? value->is_input : value->is_output));
}

static bool has_codes(const ptq_plan *plan, const ptq_value *value)
{
    const ptq_node *producer = value->producer;

    return value->learned || is_static(plan, producer) ||
           (producer && ptq_plan_of(plan, producer)->mode == PTQ_ABSORBED) ||
           (!value->constant && is_read_as_codes(plan, value, true));
}

static bool lies_between_codes(const ptq_plan *plan, const ptq_node *node)
{
    bool wanted = false;

    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (ptq_plan_is_activation(plan, node, slot) && !has_codes(plan, node->inputs.items[slot]))
            return false;
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        wanted |= is_read_as_codes(plan, ptq_plan_result(plan, node, slot), false);
    return wanted;
}

static void keep_nodes_between_codes(const ptq_plan *plan)
{
    for (bool changed = true; changed;) {
        changed = false;
        /* There and back, so that a chain is settled in one round from either end. */
        for (size_t i = 0; i < 2 * plan->order.count; i++) {
            const ptq_node *node = plan->order.items[PTQ_MIN(i, 2 * plan->order.count - 1 - i)];

            if (!is_static(plan, node) || ptq_plan_of(plan, node)->rule->role == PTQ_WEIGHTED ||
                lies_between_codes(plan, node))
                continue;
            set_static(plan, node, false);
            changed = true;
        }
    }
}

static void choose_float_output(const ptq_plan *plan, const ptq_node *node)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, node);

    if (!is_static(plan, node) || !chosen->rule->float_output ||
        (is_read_as_codes(plan, ptq_plan_result(plan, node, 0), false) &&
         !result_problem(plan, node)))
        return;
    set_static(plan, node, false); /* frees its clamp */
    chosen->mode = PTQ_STATIC;
    chosen->float_output = true;
}

#define UNLIKE_PARTS                                                                            \
    "the parts of this output differ so much in range that one scale wipes out the narrowest; " \
    "export them as outputs of their own"

static void note_unlike_outputs(const ptq_plan *plan)
{
    for (size_t i = 0; must_have_integer_outputs(plan) && i < plan->graph->outputs.count; i++) {
        const ptq_value *output = plan->graph->outputs.items[i];
        ptq_node_plan *chosen = output->producer ? ptq_plan_of(plan, output->producer) : NULL;
        const bool wide = chosen && chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16;

        if (chosen && ptq_has_unlike_parts(plan->statistics, output, wide ? 16 : 8))
            chosen->note = wide ? UNLIKE_PARTS : UNLIKE_PARTS ", or use int16 activations";
    }
}

/* Whether a scale for each row, and the operators that apply it, add little to the file. They take
 * 4 bytes for each row and about 500 in all, while int16 codes would double the table. */
static bool row_scales_are_cheap(const ptq_layer *table, ptq_activation_type activations)
{
    enum { LEAST_WIDTH = 32, LEAST_VALUES = 4096 };

    return activations == PTQ_ACTIVATIONS_INT16 ||
           (table->columns >= LEAST_WIDTH && table->rows * table->columns >= LEAST_VALUES);
}

/* A table with a scale for each row gives floats. A runtime that stays on integers may instead
 * gather codes of one scale, as from any constant. */
static bool gathers_activation_codes(const ptq_plan *plan, const ptq_layer *table)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, table->node);
    const ptq_rule *rule = chosen->user_rule;

    if (!plan->target->prefers_integers ||
        chosen->scheme.activations.type > PTQ_ACTIVATIONS_INT16 ||
        (rule && chosen->scheme.weights.type == PTQ_WEIGHTS_FLOAT))
        return false;
    if (plan->target->integer_only || table->weights->learned ||
        table->node->outputs.items[0]->learned)
        return true;
    if (rule && rule->given & ptq_key_bit(ptq_key_find("weights.granularity", true)))
        return chosen->scheme.weights.granularity == PTQ_BY_TENSOR;
    return must_have_integer_outputs(plan) ||
           plan->options->scheme.weights.granularity == PTQ_BY_TENSOR ||
           !row_scales_are_cheap(table, chosen->scheme.activations.type);
}

static ptq_status choose_for_node(ptq_plan *plan, ptq_node *node, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, node);
    ptq_layer layer;

    if (ptq_node_recurs(node) && plan->target->choose_recurrent) {
        if (chosen->scheme.weights.type == PTQ_WEIGHTS_FLOAT)
            return ptq_plan_cite_rule(plan, chosen, err);
        PTQ_TRY(ptq_plan_expect_4_or_8_bits(plan, chosen, err));
        plan->target->choose_recurrent(plan, node);
        return PTQ_OK;
    }

    if (ptq_table_find(node, &layer) && !gathers_activation_codes(plan, &layer))
        return choose_for_table(plan, &layer, err);
    if (chosen->mode == PTQ_ABSORBED || ptq_is_learned_copy(node))
        return PTQ_OK;
    if (!ptq_layer_find(node, &layer)) {
        if (plan->target->prefers_int16)
            PTQ_TRY(widen_at_obstacle(plan, node, err));
        return choose_for_other(plan, node, err);
    }
    PTQ_TRY(choose_for_layer(plan, &layer, err));
    return chosen->mode == PTQ_LEFT_FLOAT ? PTQ_OK : ptq_plan_form(plan, &layer, err);
}

static ptq_status choose_modes(ptq_plan *plan, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        PTQ_TRY(choose_for_node(plan, node, err));
    if (!plan->target->prefers_integers)
        keep_nodes_between_codes(plan);
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        choose_float_output(plan, node);
    note_unlike_outputs(plan);
    return PTQ_OK;
}

ptq_status ptq_plan_modes(ptq_plan *plan, const ptq_graph *graph, const ptq_options *options,
                          const ptq_target *target, const ptq_statistics *statistics,
                          ptq_error *err)
{
    *plan =
        (ptq_plan){.graph = graph, .options = options, .target = target, .statistics = statistics};
    PTQ_NEW(plan->nodes, &plan->arena, graph->values.count + 1, err);
    PTQ_NEW(plan->stored, &plan->arena, graph->values.count, err);
    PTQ_EACH_NODE_DEEP (node, graph) {
        PTQ_PUSH(plan->order, &plan->arena, err, node);
        ptq_plan_of(plan, node)->rule = ptq_target_rule(target, node);
    }
    PTQ_TRY(ptq_plan_schemes(plan, err));
    PTQ_TRY(ptq_plan_find_obstacles(plan, err));
    PTQ_TRY((target->choose_modes ? target->choose_modes : choose_modes)(plan, err));
    return statistics ? PTQ_OK : ptq_plan_refuse_idle_rules(plan, err);
}
