/* Cross-layer equalization (CLE) of the graph that a plan is for. */
#include "config/tuning.h"
#include "methods/cle/equalize.h"
#include "methods/transform.h"

static ptq_layer_noise noise_of(const ptq_node_plan *chosen)
{
    const bool rounds_input = chosen->mode == PTQ_STATIC || chosen->mode == PTQ_DYNAMIC;
    const float input_steps =
        chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16 ? 65535 : 255;
    /* A search for the scale clips int4's outliers, so it has more steps than its codes suggest. */
    const float weight_steps = chosen->scheme.weights.type == PTQ_WEIGHTS_INT4 ? 9 : 127;

    return (ptq_layer_noise){rounds_input ? 1 / (input_steps * input_steps) : 0,
                             chosen->mode == PTQ_LEFT_FLOAT
                                 ? 0
                                 : ptq_solved_weight_share / (weight_steps * weight_steps)};
}

/* A consumer that flattens out has had its say in the range, and a Mul in between would hide it. */
static bool feeds_floats_alone(const ptq_plan *plan, const ptq_value *value)
{
    if (ptq_node_has(ptq_only_reader(ptq_after_reshapes(value, true)), PTQ_OP_SATURATES))
        return false;
    for (size_t i = 0; i < value->uses.count; i++)
        if (ptq_plan_of(plan, value->uses.items[i].node)->mode != PTQ_LEFT_FLOAT)
            return false;
    return !value->is_output || plan->options->interface == PTQ_INTERFACE_FLOAT;
}

/* Matrices have smoothing for this. */
static bool is_rounded_by_convolutions_alone(const ptq_plan *plan, const ptq_value *value)
{
    for (size_t i = 0; i < value->uses.count; i++) {
        const ptq_use use = value->uses.items[i];
        ptq_layer layer;

        if (!ptq_layer_find(use.node, &layer)) {
            if (ptq_plan_of(plan, use.node)->mode != PTQ_LEFT_FLOAT)
                return false;
        } else if (!layer.convolves || use.slot != 0 || use.node->graph != plan->graph ||
                   !ptq_layer_can_scale(&layer, plan->statistics, value, true)) {
            return false;
        }
    }
    return !plan->stored[value->id];
}

static bool is_static_layer(const ptq_plan *plan, ptq_node *node, ptq_layer *layer)
{
    return ptq_plan_of(plan, node)->mode == PTQ_STATIC && ptq_layer_find(node, layer);
}

/* A runtime that stays on integers has no place for a Mul in float. */
static ptq_status loosen_inputs(const ptq_plan *plan, ptq_channel_ties *ties, bool *loose,
                                ptq_arena *arena, ptq_error *err)
{
    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_value *input = ptq_node_input(node, 0);
        ptq_layer layer;

        if (!plan->target->prefers_integers && is_static_layer(plan, node, &layer) &&
            !loose[input->id] && is_rounded_by_convolutions_alone(plan, input))
            PTQ_TRY(ptq_channel_ties_loosen(ties, plan->statistics, input, arena, &loose[input->id],
                                            err));
    }
    return PTQ_OK;
}

/* The results that equalization has had to leave as they were. */
static ptq_status spread_results(const ptq_plan *plan, const ptq_channel_ties *ties,
                                 ptq_equalized *copy, ptq_error *err)
{
    const ptq_values *values = &copy->graph->values;

    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_value *result = ptq_plan_result(plan, node, 0);
        ptq_layer layer;

        if (plan->target->prefers_integers || !is_static_layer(plan, node, &layer) ||
            !plan->stored[result->id] || ptq_dtypes[plan->stored[result->id]->storage].bits != 8 ||
            !ptq_channels_are_pinned(ties, plan->statistics, result) ||
            !feeds_floats_alone(plan, result) ||
            !ptq_layer_can_scale(&layer, plan->statistics, result, false) ||
            !ptq_layer_find(values->items[node->outputs.items[0]->id]->producer, &layer))
            continue;
        PTQ_TRY(ptq_spread_result(copy, &layer, values->items[result->id], err));
    }
    return ptq_graph_link(copy->graph, err);
}

/* A transformer has free channels only in its first layer or its head, and they do not repay a
 * backward pass through all the rest. */
static bool has_many_free_layers(const ptq_equalizing *spec)
{
    size_t layers = 0, free_layers = 0;

    PTQ_EACH_NODE (node, spec->fused)
        if (ptq_layer_use(node)) {
            layers++;
            free_layers +=
                !ptq_channels_are_pinned(spec->ties, spec->statistics, node->inputs.items[0]);
        }
    return (double)free_layers > ptq_least_free_share * (double)layers;
}

/* The job may have freed the float model's program, which is as large as its weights. */
static ptq_status find_ties(const ptq_transform_call *call, ptq_arena *scratch,
                            ptq_channel_ties *ties, ptq_error *err)
{
    const ptq_plan *plan = call->plan;
    const ptq_runnable *model = &call->model;
    ptq_program *own = NULL;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, scratch, plan->graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read(call->samples, 0, scratch, inputs, err));
    if (!model->program)
        PTQ_TRY(ptq_program_create(model->fused, NULL, plan->target, call->engine, &own, err));

    const ptq_status status =
        ptq_channel_ties_find(plan->graph, model->fused, own ? own : model->program,
                              plan->statistics, inputs, scratch, ties, err);
    ptq_program_free(own);
    return status;
}

static ptq_status rewrite(ptq_transform_call *call, const ptq_equalizing *spec,
                          const float *factors, ptq_equalized *copy, ptq_arena *scratch,
                          ptq_error *err)
{
    for (size_t tie = 0; tie < spec->ties->count; tie++)
        copy->changed |= factors[tie] != 1;
    PTQ_TRY(ptq_graph_copy(call->plan->graph, call->arena, &copy->graph, err));
    PTQ_TRY(ptq_statistics_borrow(copy->statistics, spec->statistics, err));
    if (copy->changed)
        PTQ_TRY(ptq_equalize_apply(spec, factors, copy, scratch, err));
    PTQ_TRY(spread_results(call->plan, spec->ties, copy, err));
    call->graph = copy->changed ? copy->graph : NULL;
    call->statistics = copy->statistics;
    return PTQ_OK;
}

static ptq_status equalize(ptq_transform_call *call, ptq_arena *scratch, ptq_error *err)
{
    const ptq_plan *plan = call->plan;
    ptq_layer_noise *noise;
    ptq_channel_ties ties;
    float *factors;
    bool *loose;

    PTQ_TRY(find_ties(call, scratch, &ties, err));
    PTQ_NEW(loose, scratch, ties.value_count, err);
    PTQ_TRY(loosen_inputs(plan, &ties, loose, scratch, err));

    PTQ_NEW(noise, scratch, ties.value_count, err);
    PTQ_EACH_NODE (node, plan->graph) {
        ptq_layer layer;

        if (ptq_layer_find(node, &layer))
            noise[layer.weights->id] = noise_of(ptq_plan_of(plan, node));
    }

    const ptq_equalizing spec = {call->model.fused, &ties, plan->statistics, noise, loose};
    PTQ_TRY(ptq_equalize_choose(&spec, call->engine->pool, scratch, &factors, err));
    if (has_many_free_layers(&spec))
        PTQ_TRY(ptq_equalize_refine(&spec, call, scratch, factors, err));

    ptq_equalized copy = {.scaler = {call->engine->pool, call->cache}};
    PTQ_NEW(copy.statistics, call->arena, 1, err);

    const ptq_status status = rewrite(call, &spec, factors, &copy, scratch, err);
    ptq_arena_adopt(call->arena, &copy.statistics->arena);
    return status;
}

ptq_status ptq_cle(ptq_transform_call *call, ptq_error *err)
{
    ptq_arena scratch = {0};

    PTQ_TRY(ptq_plan_activations(call->plan, call->engine, err));

    const ptq_status status = equalize(call, &scratch, err);
    ptq_arena_free(&scratch);
    return status;
}
