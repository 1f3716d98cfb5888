#include "plan/cost.h"

#include "exec/runner.h"

static ptq_status note_outputs(void *user, const ptq_node *node, const ptq_tensor *outputs,
                               ptq_error *err)
{
    ptq_tensor *seen = user;

    (void)err;
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot])
            seen[node->outputs.items[slot]->id] =
                (ptq_tensor){.type = outputs[slot].type, .shape = outputs[slot].shape};
    return PTQ_OK;
}

ptq_status ptq_run_sizes_find(const ptq_runnable *model, const ptq_tensor *inputs, ptq_arena *arena,
                              ptq_run_sizes *sizes, ptq_error *err)
{
    const size_t count = ptq_program_value_count(model->program);
    ptq_tensor *seen;
    ptq_runner *runner;

    PTQ_NEW(seen, arena, count, err);
    *sizes = (ptq_run_sizes){seen, count};
    for (size_t i = 0; i < model->fused->inputs.count; i++)
        seen[model->fused->inputs.items[i]->id] =
            (ptq_tensor){.type = inputs[i].type, .shape = inputs[i].shape};
    PTQ_TRY(ptq_runner_create(model->program, &runner, err));

    const ptq_status status =
        ptq_runner_run(runner, inputs, &(ptq_tap){note_outputs, .user = seen}, err);
    ptq_runner_free(runner);
    return status;
}

/* NULL where the run did not compute it. A clamp that was fused hides the value before it. */
static const ptq_tensor *seen_of(const ptq_value *value, const ptq_run_sizes *sizes)
{
    if (!value || value->constant)
        return value ? value->constant : NULL;
    if (value->id < sizes->count && sizes->of[value->id].type)
        return &sizes->of[value->id];

    const ptq_node *clamp = ptq_consumer_with(value, PTQ_OP_CLAMPS);
    const ptq_value *result = clamp ? ptq_node_output(clamp, 0) : NULL;
    return result && result->id < sizes->count && sizes->of[result->id].type
               ? &sizes->of[result->id]
               : NULL;
}

static double count_of(const ptq_value *value, const ptq_run_sizes *sizes)
{
    const ptq_tensor *seen = seen_of(value, sizes);

    return seen ? (double)ptq_tensor_count(seen) : 0;
}

double ptq_node_time(const ptq_plan *plan, const ptq_node *node, const ptq_run_sizes *sizes)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);
    const double results = count_of(ptq_node_output(node, 0), sizes);
    const bool vnni = ptq_target_cpu(plan->target, plan->options) != PTQ_CPU_AVX2;
    ptq_layer layer;

    if (!results || ptq_node_has(node, PTQ_OP_CLAMPS))
        return 0;
    if (!ptq_layer_find((ptq_node *)node, &layer))
        return 500 + 0.2 * results;

    const double products = results * (double)layer.columns;
    if (chosen->mode != PTQ_STATIC && chosen->mode != PTQ_DYNAMIC)
        return 1000 + 0.025 * products + 0.2 * results;
    if (chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16)
        return 3000 + 0.1 * products + results;
    return 1500 + (vnni ? 0.008 : 0.015) * products + 0.4 * results +
           (chosen->mode == PTQ_DYNAMIC ? 0.5 * count_of(node->inputs.items[0], sizes) : 0);
}

double ptq_conversion_time(const ptq_plan *plan, const ptq_value *value, const ptq_run_sizes *sizes)
{
    const ptq_tensor *seen = value->constant ? NULL : seen_of(value, sizes);

    (void)plan;
    return seen && ptq_dtypes[seen->type].is_float ? 700 + 0.4 * count_of(value, sizes) : 0;
}

/* The type of the activations that the node computes on. */
static ptq_activation_type side_of(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);

    if (chosen->mode == PTQ_ABSORBED)
        return side_of(plan, node->inputs.items[0]->producer);
    return chosen->mode == PTQ_STATIC ? chosen->scheme.activations.type : PTQ_ACTIVATIONS_FLOAT;
}

static bool is_border(const ptq_plan *plan, const ptq_value *value)
{
    const bool float_port =
        (value->is_input || value->is_output) && plan->options->interface != PTQ_INTERFACE_INTEGER;
    unsigned sides = float_port ? 1U << PTQ_ACTIVATIONS_FLOAT : 0;

    if (value->producer)
        sides |= 1U << (ptq_plan_of(plan, value->producer)->float_output
                            ? PTQ_ACTIVATIONS_FLOAT
                            : side_of(plan, value->producer));
    for (size_t i = 0; i < value->uses.count; i++)
        sides |= 1U << side_of(plan, value->uses.items[i].node);
    return sides & (sides - 1);
}

double ptq_plan_time(const ptq_plan *plan, const ptq_run_sizes *sizes)
{
    const ptq_values *values = &plan->graph->values;
    double time = 0;

    for (size_t i = 0; i < plan->order.count; i++)
        time += ptq_node_time(plan, plan->order.items[i], sizes);
    for (size_t id = 0; id < values->count; id++)
        if (is_border(plan, values->items[id]))
            time += ptq_conversion_time(plan, values->items[id], sizes);
    return time;
}
