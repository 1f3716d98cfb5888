/* The time of nodes, conversions and plans. */
#include "exec/runner.h"
#include "plan/cost/work.h"

#include <math.h>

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

ptq_meter ptq_meter_for(const ptq_plan *plan, const ptq_run_sizes *sizes)
{
    return (ptq_meter){plan, sizes, .cpu = ptq_target_cpu(plan->target, plan->options)};
}

/* Without a cost model, a product or a result takes a nanosecond, and half of that on 8 bits. */
static ptq_amounts plain_rates(const ptq_work *work)
{
    const double rate = ptq_work_is_int8(work) ? 0.5 : 1;

    return (ptq_amounts){.products = rate, .results = rate};
}

static ptq_amounts rates_for(const ptq_meter *meter, const ptq_work *work)
{
    const ptq_cost_model *model = meter->plan->target->cost;
    const ptq_kernel_rates *found = NULL;

    for (size_t i = 0; model && i < model->rate_count; i++) {
        const ptq_kernel_rates *rates = &model->rates[i];

        if (rates->kind == work->kind &&
            (rates->form == work->form || (rates->form == PTQ_FORM_FLOAT && !found)))
            found = rates;
    }
    if (!found)
        return plain_rates(work);
    return meter->cpu == PTQ_CPU_ARM    ? found->on_arm
           : meter->cpu == PTQ_CPU_VNNI ? found->on_vnni
                                        : found->on_avx2;
}

void ptq_meter_add(ptq_meter *meter, ptq_work work)
{
    const ptq_amounts rates = rates_for(meter, &work), *of = &work.amounts;

    meter->time += rates.calls * of->calls + rates.products * of->products +
                   rates.results * of->results + rates.inputs * of->inputs +
                   rates.weights * of->weights + rates.rows * of->rows;
    if (meter->tap)
        meter->tap(&work);
}

static void add_node(ptq_meter *meter, const ptq_node *node)
{
    const ptq_cost_model *model = meter->plan->target->cost;
    const ptq_work work = ptq_work_of(meter, node);

    if (work.amounts.calls == 0)
        return;
    if (model)
        model->add_node(meter, node, work);
    else
        ptq_meter_add(meter, work);
}

double ptq_node_time(const ptq_plan *plan, const ptq_node *node, const ptq_run_sizes *sizes)
{
    ptq_meter meter = ptq_meter_for(plan, sizes);

    add_node(&meter, node);
    return meter.time;
}

/* The type of the activations that the node computes on. */
static ptq_activation_type side_of(const ptq_plan *plan, const ptq_node *node)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);

    if (chosen->mode == PTQ_ABSORBED)
        return side_of(plan, node->inputs.items[0]->producer);
    return chosen->mode == PTQ_STATIC ? chosen->scheme.activations.type : PTQ_ACTIVATIONS_FLOAT;
}

/* Of the value's producer and readers, as a bit for each type. */
static unsigned sides_at(const ptq_plan *plan, const ptq_value *value)
{
    unsigned sides = 0;

    if ((value->is_input || value->is_output) &&
        !(plan->options->interface == PTQ_INTERFACE_INTEGER &&
          (ptq_values_hold(&plan->graph->inputs, value) ||
           ptq_values_hold(&plan->graph->outputs, value))))
        sides = 1U << PTQ_ACTIVATIONS_FLOAT;
    if (value->producer)
        sides |= 1U << (ptq_plan_of(plan, value->producer)->float_output
                            ? PTQ_ACTIVATIONS_FLOAT
                            : side_of(plan, value->producer));
    for (size_t i = 0; i < value->uses.count; i++)
        sides |= 1U << side_of(plan, value->uses.items[i].node);
    return sides;
}

static void add_conversion(ptq_meter *meter, const ptq_value *value)
{
    const ptq_cost_model *model = meter->plan->target->cost;
    const ptq_tensor *tensor = value->constant ? NULL : ptq_meter_tensor(meter, value);

    if (!tensor || !ptq_dtypes[tensor->type].is_float)
        return;
    const bool wide = sides_at(meter->plan, value) & 1U << PTQ_ACTIVATIONS_INT16;
    const ptq_work work = {PTQ_CONVERSION,
                           wide ? PTQ_FORM_INT16 : PTQ_FORM_INT8,
                           {1, .results = ptq_meter_count(meter, value)}};
    if (model && model->add_conversion)
        model->add_conversion(meter, value, work);
    else
        ptq_meter_add(meter, work);
}

double ptq_conversion_time(const ptq_plan *plan, const ptq_value *value, const ptq_run_sizes *sizes)
{
    ptq_meter meter = ptq_meter_for(plan, sizes);

    add_conversion(&meter, value);
    return meter.time;
}

static void add_plan(ptq_meter *meter)
{
    const ptq_plan *plan = meter->plan;
    const ptq_values *values = &plan->graph->values;

    for (size_t i = 0; i < plan->order.count; i++) {
        const ptq_value *result = ptq_node_output(plan->order.items[i], 0);

        /* The float model lacks the nodes that a transform has added. */
        if (!meter->in_float || !result || result->id < meter->sizes->count)
            add_node(meter, plan->order.items[i]);
    }
    for (size_t id = 0; !meter->in_float && id < values->count; id++) {
        const unsigned sides = sides_at(plan, values->items[id]);

        if (sides & (sides - 1))
            add_conversion(meter, values->items[id]);
    }
}

double ptq_plan_time(const ptq_plan *plan, const ptq_run_sizes *sizes)
{
    ptq_meter meter = ptq_meter_for(plan, sizes);

    add_plan(&meter);
    return meter.time;
}

void ptq_meter_add_run(ptq_meter *meter)
{
    const ptq_graph *graph = meter->plan->graph;
    ptq_work run = {PTQ_RUN, .amounts.calls = 1};

    for (size_t i = 0; i < graph->inputs.count; i++)
        run.amounts.inputs += ptq_meter_count(meter, graph->inputs.items[i]);
    for (size_t i = 0; i < graph->outputs.count; i++)
        run.amounts.results += ptq_meter_count(meter, graph->outputs.items[i]);
    ptq_meter_add(meter, run);
    add_plan(meter);
}

double ptq_plan_speedup(const ptq_plan *plan, const ptq_run_sizes *sizes)
{
    ptq_meter quantized = ptq_meter_for(plan, sizes), in_float = quantized;

    if (!plan->target->cost || !plan->target->cost->rates || !sizes->count)
        return NAN;
    in_float.in_float = true;
    ptq_meter_add_run(&in_float);
    ptq_meter_add_run(&quantized);
    return in_float.time / quantized.time;
}
