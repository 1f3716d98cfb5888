/* A layer whose channels differ too much in range to share a scale is scaled so that they all have
 * the same, and a Mul in float restores them. */
#include "calibration/estimate.h"
#include "graph/edit.h"
#include "methods/transform.h"
#include "plan/output_parts.h"
#include "rewrite/layer_edit.h"

#include <math.h>

/* A channel that is next to nothing stays so, or its bias would outgrow the sums. */
static void choose_factors(const ptq_tensor_stats *stats, float *factors)
{
    const float widest = ptq_tensor_reach(stats);
    const double margin = ptq_tensor_margin(stats);

    for (size_t c = 0; c < stats->channel_count; c++) {
        float low, high;

        ptq_channel_bounds(stats, c, margin, &low, &high);
        factors[c] = widest / fmaxf(fmaxf(high, -low), widest * 0x1p-24F);
    }
}

static ptq_status scale_result(ptq_layer *layer, ptq_statistics *statistics, ptq_error *err)
{
    ptq_node *node = layer->node;
    ptq_arena *arena = node->graph->arena;
    ptq_value *result = node->outputs.items[0], *scaled;
    const ptq_tensor_stats *stats = ptq_statistics_of(statistics, result);
    float *factors, *inverses;

    PTQ_NEW(factors, arena, layer->rows, err);
    PTQ_NEW(inverses, arena, layer->rows, err);
    choose_factors(stats, factors);
    for (size_t row = 0; row < layer->rows; row++)
        inverses[row] = 1 / factors[row];
    PTQ_TRY(ptq_layer_scale_rows(layer, factors, err));
    PTQ_TRY(ptq_layer_map_bias(layer, factors, NULL, err));

    PTQ_TRY(ptq_value_derive(node->graph, result->name, "_e", &scaled, err));
    ptq_value_take_producer(scaled, result);
    PTQ_TRY(ptq_insert_by_channel(layer, node->next, "Mul", scaled, inverses, layer->rows, result,
                                  err));
    return ptq_statistics_derive(statistics, scaled, stats, (ptq_channel_map){factors, NULL}, err);
}

/* Its input has a range, and only the unlike channels of its result keep it from integers. */
static bool needs_scaling(const ptq_plan *plan, ptq_node *node, ptq_layer *layer)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, node);

    if (chosen->mode != PTQ_WEIGHT_ONLY || !chosen->rule || chosen->tied ||
        chosen->scheme.activations.type > PTQ_ACTIVATIONS_INT16 ||
        chosen->scheme.weights.granularity == PTQ_BY_TENSOR || !ptq_layer_find(node, layer) ||
        !ptq_layer_takes_bias(layer) || !ptq_sole_consumer(layer->weights))
        return false;
    const ptq_tensor_stats *input = ptq_statistics_of(plan->statistics, node->inputs.items[0]);
    const ptq_tensor_stats *result = ptq_statistics_of(plan->statistics, node->outputs.items[0]);

    return input && !input->unbounded && result && !result->unbounded &&
           result->channel_count == layer->rows &&
           ptq_has_unlike_parts(plan->statistics, node->outputs.items[0], 8);
}

static ptq_status scale_layers(const ptq_plan *plan, ptq_arena *arena, ptq_graph **copy,
                               ptq_statistics *derived, ptq_error *err)
{
    PTQ_EACH_NODE (node, plan->graph) {
        ptq_layer layer;

        if (!needs_scaling(plan, node, &layer))
            continue;
        if (!*copy) {
            PTQ_TRY(ptq_graph_copy(plan->graph, arena, copy, err));
            PTQ_TRY(ptq_statistics_borrow(derived, plan->statistics, err));
        }
        ptq_layer_find((*copy)->values.items[node->outputs.items[0]->id]->producer, &layer);
        PTQ_TRY(scale_result(&layer, derived, err));
    }
    return *copy ? ptq_graph_link(*copy, err) : PTQ_OK;
}

/* A last layer with unlike channels keeps float activations. This steps in where the model would
 * then have no quantized ones at all. */
ptq_status ptq_scale_outputs(ptq_transform_call *call, ptq_error *err)
{
    const ptq_plan *plan = call->plan;
    ptq_arena *arena = call->arena;
    const ptq_range_method method = plan->options->calibration.method;
    ptq_statistics *derived;
    ptq_graph *copy = NULL;

    if (!plan->statistics || ptq_plan_has_static_node(plan))
        return PTQ_OK;
    PTQ_NEW(derived, arena, 1, err);

    const ptq_status status = scale_layers(plan, arena, &copy, derived, err);
    ptq_arena_adopt(arena, &derived->arena);
    if (status != PTQ_OK || !copy)
        return status;
    if (method != PTQ_RANGE_AUTO && method != PTQ_RANGE_MINMAX)
        ptq_statistics_estimate_histograms(derived);
    call->graph = copy;
    call->statistics = derived;
    return PTQ_OK;
}
