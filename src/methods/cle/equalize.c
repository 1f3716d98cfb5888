#include "methods/cle/equalize.h"

#include "calibration/rescale.h"
#include "graph/edit.h"
#include "graph/subgraphs.h"
#include "rewrite/layer_edit.h"

#include <math.h>

static ptq_status rescale_layer(ptq_layer *layer, const float *input, const float *output,
                                ptq_weight_scaler scaler, ptq_arena *scratch, ptq_error *err)
{
    const size_t channels = input ? layer->groups * layer->group_inputs : 0;
    float *inverses;

    PTQ_NEW(inverses, scratch, channels, err);
    for (size_t c = 0; c < channels; c++)
        inverses[c] = 1 / input[c];
    PTQ_TRY(ptq_scale_weights(scaler, layer, input ? inverses : NULL, output, err));
    if (!output || !ptq_node_input(layer->node, 2))
        return PTQ_OK;
    return ptq_layer_map_bias(layer, output, NULL, err);
}

/* `scaled` holds the scaled input once a layer that shares it has made that. */
static ptq_status scale_before(const ptq_layer *layer, float *factors, ptq_statistics *statistics,
                               ptq_value **scaled, ptq_error *err)
{
    ptq_value *input = layer->node->inputs.items[0];

    if (!*scaled) {
        PTQ_TRY(ptq_value_derive(layer->node->graph, input->name, "_e", scaled, err));
        PTQ_TRY(ptq_insert_by_channel(layer, layer->node, "Mul", input, factors,
                                      layer->groups * layer->group_inputs, *scaled, err));
        PTQ_TRY(ptq_statistics_rescale(statistics, *scaled, ptq_statistics_of(statistics, input),
                                       (ptq_channel_map){factors, NULL}, -INFINITY, err));
    }
    return ptq_node_set_input(layer->node, 0, *scaled, err);
}

/* By value id, the factors of each tensor that changes. */
static ptq_status factors_by_value(const ptq_equalizing *spec, const float *factors,
                                   ptq_arena *arena, float ***by_value, ptq_error *err)
{
    PTQ_NEW(*by_value, arena, spec->fused->values.count, err);
    for (size_t id = 0; id < spec->fused->values.count; id++) {
        const size_t *ties = spec->ties->of[id],
                     count = ties ? spec->statistics->of[id]->channel_count : 0;
        float *own;

        PTQ_NEW(own, arena, count, err);
        for (size_t c = 0; c < count; c++) {
            own[c] = factors[ties[c]];
            if (own[c] != 1)
                (*by_value)[id] = own;
        }
    }
    return PTQ_OK;
}

/* A tensor between layers whose channels were not told apart keeps nothing. */
static ptq_status rescale_statistics(const ptq_equalizing *spec, float *const *by_value,
                                     ptq_statistics *statistics, ptq_arena *scratch, ptq_error *err)
{
    bool *changes;

    PTQ_NEW(changes, scratch, spec->fused->values.count, err);
    PTQ_EACH_NODE_DEEP (node, spec->fused) {
        bool passes_on = false;

        for (size_t slot = 0; slot < node->inputs.count; slot++)
            passes_on |= node->inputs.items[slot] && changes[node->inputs.items[slot]->id];
        passes_on &= !ptq_layer_use(node) && !ptq_node_reads_shape(node);
        for (size_t slot = 0; slot < node->outputs.count; slot++) {
            const ptq_value *value = node->outputs.items[slot];

            if (!value || spec->loose[value->id])
                continue;
            changes[value->id] =
                spec->ties->of[value->id] ? by_value[value->id] != NULL : passes_on;
            if (by_value[value->id])
                PTQ_TRY(ptq_statistics_rescale(statistics, value, statistics->of[value->id],
                                               (ptq_channel_map){by_value[value->id], NULL},
                                               -INFINITY, err));
            else if (changes[value->id] && value->id < statistics->value_count)
                statistics->of[value->id] = NULL;
        }
    }
    return PTQ_OK;
}

ptq_status ptq_equalize_apply(const ptq_equalizing *spec, const float *factors, ptq_equalized *copy,
                              ptq_arena *scratch, ptq_error *err)
{
    ptq_value *const *values = copy->graph->values.items, **scaled_inputs;
    float **by_value;

    PTQ_TRY(factors_by_value(spec, factors, scratch, &by_value, err));
    PTQ_TRY(rescale_statistics(spec, by_value, copy->statistics, scratch, err));
    PTQ_NEW(scaled_inputs, scratch, spec->fused->values.count, err);
    PTQ_EACH_NODE (node, spec->fused) {
        ptq_layer layer;

        if (!ptq_layer_find(node, &layer))
            continue;
        const size_t in = node->inputs.items[0]->id, out = node->outputs.items[0]->id;
        float *input = by_value[in];
        const float *output = spec->loose[out] ? NULL : by_value[out];
        /* Only a layer with weights of its own has free channels, so they lead to its copy. */
        if ((!input && !output) ||
            !ptq_layer_find(values[layer.weights->id]->uses.items[0].node, &layer))
            continue;
        PTQ_TRY(rescale_layer(&layer, input, output, copy->scaler, scratch, err));
        if (input && spec->loose[in])
            PTQ_TRY(scale_before(&layer, input, copy->statistics, &scaled_inputs[in], err));
    }
    return ptq_graph_link(copy->graph, err);
}
