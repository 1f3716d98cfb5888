/* SmoothQuant for the matrices whose input a plan rounds to 8 bits. Weights that are rounded alone
 * need it too, where their smallest columns meet the largest channels. */
#include "calibration/collect.h"
#include "calibration/estimate.h"
#include "config/tuning.h"
#include "methods/smoothquant/smooth.h"
#include "methods/transform.h"
#include "plan/layer_problem.h"
#include "rewrite/fold.h"

static bool rounds_input_to_8_bits(const ptq_node_plan *chosen)
{
    return !chosen->packed && (chosen->mode == PTQ_DYNAMIC ||
                               ((chosen->mode == PTQ_STATIC || chosen->needs_ranges) &&
                                chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT8));
}

static bool rounds_weights_alone(const ptq_plan *plan, const ptq_layer *layer)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);

    return chosen->mode == PTQ_WEIGHT_ONLY && !chosen->tied && !plan->target->choose_modes &&
           layer->weights->constant->type == PTQ_F32;
}

static bool arrives_as_floats(const ptq_plan *plan, const ptq_value *value)
{
    if (!value->producer)
        return !value->constant && plan->options->interface == PTQ_INTERFACE_FLOAT;
    const ptq_node_plan *source = ptq_plan_of(plan, value->producer);
    return source->mode != PTQ_ABSORBED && (source->mode != PTQ_STATIC || source->float_output);
}

/* A runtime that stays on integers between its layers has a place for the factors only where an
 * obstacle keeps the nodes before a layer in float. */
static bool may_smooth_input(const ptq_plan *plan, const ptq_node *layer)
{
    const ptq_value *input = layer->inputs.items[0];

    return arrives_as_floats(plan, input) &&
           (!plan->target->prefers_integers ||
            (plan->obstacles[input->id] && ptq_plan_avoids_obstacles(plan)));
}

static bool has_place_for_factors(const ptq_plan *plan)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        if (ptq_layer_use(node) && may_smooth_input(plan, node))
            return true;
    return false;
}

static ptq_status list_smoothable(const ptq_plan *plan, ptq_graph *graph, bool takes_blocks,
                                  ptq_smoothing *smoothing, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        ptq_smooth_layer entry = {.symmetric = chosen->scheme.activations.symmetric};

        if (!ptq_layer_find(node, &entry.layer) ||
            !(rounds_input_to_8_bits(chosen) || rounds_weights_alone(plan, &entry.layer)) ||
            entry.layer.convolves || !ptq_sole_consumer(entry.layer.weights) ||
            (chosen->scheme.weights.granularity != PTQ_BY_CHANNEL &&
             !(takes_blocks && chosen->scheme.weights.granularity == PTQ_BY_BLOCK)))
            continue;
        entry.exact_input = chosen->mode == PTQ_WEIGHT_ONLY;
        entry.bias = ptq_layer_bias_place(plan, &entry.layer);
        entry.weight_steps = ptq_weight_steps(plan, chosen);
        entry.smooths_input = may_smooth_input(plan, node);
        if (smoothing->keeps_results && entry.bias.node != node)
            entry.bias = (ptq_use){0};
        PTQ_PUSH(smoothing->layers, graph->arena, err, entry);
    }
    return PTQ_OK;
}

static ptq_status add_gains(const ptq_transform_call *call, const ptq_smoothing *smoothing,
                            ptq_error *err)
{
    ptq_gains gains;

    PTQ_TRY(ptq_gains_measure(call->plan, call->probed, call->engine, call->arena, &gains, err));
    for (size_t i = 0; i < smoothing->layers.count; i++) {
        ptq_smooth_layer *entry = &smoothing->layers.items[i];
        const ptq_layer_gains *own = &gains.layers[entry->layer.node->outputs.items[0]->id];

        entry->gains = own->outputs ? own : NULL;
    }
    return PTQ_OK;
}

/* Dynamic ranges clip nothing, and need none. */
static ptq_status add_headroom(const ptq_plan *plan, const ptq_smoothing *smoothing,
                               ptq_statistics *statistics, ptq_error *err)
{
    for (size_t i = 0; i < smoothing->layers.count; i++) {
        const ptq_node *node = smoothing->layers.items[i].layer.node;

        if (ptq_plan_of(plan, node)->mode == PTQ_STATIC)
            PTQ_TRY(ptq_statistics_add_headroom(statistics, node->inputs.items[0], err));
    }
    return PTQ_OK;
}

/* Smoothing carries each channel's extremes over, but not the histograms. */
static ptq_status calibrate_again(const ptq_transform_call *call, const ptq_graph *graph,
                                  ptq_statistics *statistics, ptq_error *err)
{
    ptq_program *program = NULL;
    ptq_graph *fused;
    bool *wanted;

    PTQ_NEW(wanted, graph->arena, graph->values.count, err);
    for (size_t id = 0; id < graph->values.count; id++)
        wanted[id] = ptq_statistics_of(statistics, graph->values.items[id]) != NULL;
    PTQ_TRY(ptq_statistics_create(statistics, graph, wanted, err));

    ptq_status status = ptq_make_runnable(graph, call->plan->target, call->engine, graph->arena,
                                          &fused, &program, err);
    if (status == PTQ_OK)
        status = ptq_collect(statistics,
                             &(ptq_collection){graph, program, call->samples, call->skipped, NULL},
                             call->engine, err);
    ptq_program_free(program);
    return status;
}

ptq_status ptq_smoothquant(ptq_transform_call *call, ptq_error *err)
{
    const ptq_plan *plan = call->plan;
    const ptq_range_method method = plan->options->calibration.method;
    const bool fast = plan->options->effort == PTQ_EFFORT_FAST;
    const bool best = plan->options->effort == PTQ_EFFORT_BEST;
    ptq_smoothing smoothing = {.search = !fast,
                               .keeps_results = plan->target->prefers_integers,
                               .only_folds = plan->target->choose_modes,
                               .weight_share = fast ? 1 : ptq_solved_weight_share,
                               .scaler = {call->engine->pool, call->cache}};
    ptq_statistics *derived;
    ptq_graph *copy;
    bool changed = false;

    if (!plan->statistics || (plan->target->prefers_integers && !has_place_for_factors(plan)))
        return PTQ_OK;
    PTQ_TRY(ptq_graph_copy(plan->graph, call->arena, &copy, err));
    PTQ_TRY(list_smoothable(plan, copy, call->probed && best, &smoothing, err));
    if (call->probed && smoothing.layers.count)
        PTQ_TRY(add_gains(call, &smoothing, err));
    PTQ_NEW(derived, call->arena, 1, err);

    ptq_status status = ptq_statistics_borrow(derived, plan->statistics, err);
    if (status == PTQ_OK && call->probed)
        status = add_headroom(plan, &smoothing, derived, err);
    if (status == PTQ_OK)
        status = ptq_smooth(copy, &smoothing, derived, &changed, err);
    if (status == PTQ_OK && changed && method != PTQ_RANGE_AUTO && method != PTQ_RANGE_MINMAX) {
        if (fast) /* one pass is all that it gets, and that may have been another machine's */
            ptq_statistics_estimate_histograms(derived);
        else
            status = calibrate_again(call, copy, derived, err);
    }
    ptq_arena_adopt(call->arena, &derived->arena);
    if (status == PTQ_OK && changed) {
        call->graph = copy;
        call->statistics = derived;
    }
    return status;
}
