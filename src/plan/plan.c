#include "plan/plan.h"

#include "ops/table.h"

#include <stdarg.h>
#include <stdio.h>

ptq_node_plan *ptq_plan_of(const ptq_plan *plan, const ptq_node *node)
{
    const size_t count = plan->graph->values.count;

    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot] && node->outputs.items[slot]->id < count)
            return &plan->nodes[node->outputs.items[slot]->id];
    return &plan->nodes[count]; /* a spare that stays float, for nodes made since */
}

static bool has_fixed_sizes(const ptq_graph *graph)
{
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const ptq_value *input = graph->inputs.items[i];

        if (!input->has_shape)
            return false;
        for (int axis = 1; axis < input->shape.rank; axis++)
            if (input->shape.dims[axis] < 0)
                return false;
    }
    return true;
}

ptq_kernel_query ptq_plan_query(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_value *input = ptq_node_input(node, 0);
    const ptq_tensor_stats *stats =
        plan->statistics && input ? ptq_statistics_of(plan->statistics, input) : NULL;

    return (ptq_kernel_query){node, ptq_plan_of(plan, node)->scheme.activations.type,
                              stats ? &stats->shape : NULL, !has_fixed_sizes(plan->graph),
                              plan->options};
}

bool ptq_plan_forbids_integers(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const ptq_activation_type type = chosen->scheme.activations.type;

    return chosen->rule && chosen->mode != PTQ_ABSORBED &&
           (chosen->keeps_float || type > PTQ_ACTIVATIONS_INT16 ||
            (type == PTQ_ACTIVATIONS_INT16 &&
             ptq_target_support(plan->target, ptq_plan_query(plan, node)).reason));
}

ptq_value *ptq_plan_result(const ptq_plan *plan, const ptq_node *node, size_t slot)
{
    ptq_value *output = ptq_node_output(node, slot);
    const ptq_node *next = ptq_sole_consumer(output);

    return next && ptq_plan_of(plan, next)->mode == PTQ_ABSORBED ? next->outputs.items[0] : output;
}

bool ptq_plan_multiplies_activations(const ptq_plan *plan, const ptq_node *node)
{
    return (plan->target->prefers_integers || plan->target->multiplies_activations) &&
           ptq_layer_use(node) == PTQ_AS_MATRIX && !ptq_layer_find_any(node, &(ptq_layer){0});
}

bool ptq_plan_is_activation(const ptq_plan *plan, const ptq_node *node, size_t slot)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const ptq_integer_rule *rule = chosen->rule;
    const ptq_op *op = ptq_op_find(node->op);

    if (!ptq_node_input(node, slot) || !rule || !op || slot + 1 == chosen->unrounded)
        return false;
    if (rule->codes_constants && ptq_node_constant(node, slot))
        return true;
    return rule->role == PTQ_WEIGHTED && !ptq_plan_multiplies_activations(plan, node)
               ? slot == 0
               : ptq_op_is_data_input(op, slot);
}

static void mark_all(const ptq_values *values, bool constants_too, bool *touched)
{
    for (size_t slot = 0; slot < values->count; slot++)
        if (values->items[slot] && (constants_too || !values->items[slot]->constant))
            touched[values->items[slot]->id] = true;
}

void ptq_plan_mark_touched(const ptq_plan *plan, bool *touched)
{
    for (size_t i = 0; i < plan->order.count; i++) {
        const ptq_node *node = plan->order.items[i];
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);

        /* The parts of an integer output are compared, whatever computes them. */
        if (plan->options->interface == PTQ_INTERFACE_INTEGER && ptq_node_has(node, PTQ_OP_JOINS))
            mark_all(&node->inputs, true, touched);
        if (chosen->needs_ranges || plan->target->has_float16)
            mark_all(&node->inputs, false, touched);
        if (plan->target->has_float16)
            mark_all(&node->outputs, false, touched);
        if (chosen->mode == PTQ_LEFT_FLOAT || chosen->mode == PTQ_ABSORBED ||
            chosen->mode == PTQ_TABLE || chosen->tied)
            continue;
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (node->inputs.items[slot] && (slot == 0 || ptq_plan_is_activation(plan, node, slot)))
                touched[node->inputs.items[slot]->id] = true;
        for (size_t slot = 0; slot < node->outputs.count; slot++)
            if (chosen->mode == PTQ_STATIC && !chosen->float_output && node->outputs.items[slot])
                touched[ptq_plan_result(plan, node, slot)->id] = true;
    }
}

ptq_status ptq_plan_refuse(const ptq_plan *plan, const ptq_node_plan *chosen, ptq_error *err,
                           const char *format, ...)
{
    const char *place = chosen->user_rule ? chosen->user_rule->place : plan->options->source;
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    return ptq_fail(err, PTQ_ERR_CONFIG, "%s: %s %s", place ? place : "the settings",
                    plan->target->name, text);
}

bool ptq_plan_find_matrix(const ptq_plan *plan, ptq_node *node, ptq_layer *matrix)
{
    const ptq_mode mode = ptq_plan_of(plan, node)->mode;

    return mode != PTQ_LEFT_FLOAT &&
           (ptq_layer_find(node, matrix) || (mode == PTQ_TABLE && ptq_table_find(node, matrix)));
}

bool ptq_plan_has_static_node(const ptq_plan *plan)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        if (ptq_plan_of(plan, node)->mode == PTQ_STATIC)
            return true;
    return false;
}

bool ptq_plan_needs_ranges(const ptq_plan *plan)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        if (ptq_plan_of(plan, node)->needs_ranges)
            return true;
    return ptq_plan_has_static_node(plan);
}
