#include "methods/curvature/gains.h"

#include "config/tuning.h"
#include "methods/curvature/probing.h"
#include "plan/layer_problem.h"

#include <string.h>

/* A layer's sums have these runs, the first three for each input. A probe keeps them under the
 * layer's weights, since its output may have sums of its own. */
enum { PASSED, MEANS, SQUARES, OUTPUTS };

typedef struct measuring {
    const ptq_plan *plan;
    ptq_arena *arena;
    float **sums; /* of all the probes */
    size_t *lengths;
} measuring;

static size_t inputs_of(const ptq_layer *layer)
{
    return layer->groups * layer->group_inputs;
}

static bool find_layer(ptq_node *node, ptq_layer *layer)
{
    return ptq_layer_find(node, layer) && layer->weights->uses.count == 1;
}

static void add_squares(float *restrict sums, const float *restrict gradient,
                        const float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float square = gradient[i] * gradient[i];
        uint32_t bits;

        /* A branch would be mispredicted after a Relu, and keep the loop from being vectorized. */
        memcpy(&bits, &square, sizeof bits);
        bits &= -(uint32_t)(values[i] != 0);
        memcpy(&square, &bits, sizeof bits);
        sums[i] += square;
    }
}

static ptq_status visit_layer(void *user, const ptq_layer_gradient *seen, ptq_error *err)
{
    ptq_probe *probe = user;
    ptq_layer layer;
    float *sums;

    if (!seen->passed || !find_layer(seen->node, &layer))
        return PTQ_OK;

    const size_t width = inputs_of(&layer), count = ptq_tensor_count(seen->input);
    const float *x = seen->input->data, *passed = seen->passed->data, *g = seen->result->data;
    PTQ_TRY(ptq_probe_sums(probe, layer.weights, OUTPUTS * width + layer.rows, &sums, err));
    for (size_t at = 0; at < count; at += width)
        add_squares(sums + PASSED * width, passed + at, x + at, width);
    for (size_t row = 0; row < ptq_tensor_count(seen->result) / layer.rows;
         row++, g += layer.rows) {
        add_squares(sums + OUTPUTS * width, g, g, layer.rows);
        if (layer.convolves)
            continue;

        const float gain = ptq_row_dot(g, g, layer.rows), *token = x + row * width;
        for (size_t i = 0; gain > 0 && i < width; i++) {
            sums[MEANS * width + i] += gain * token[i];
            sums[SQUARES * width + i] += gain * token[i] * token[i];
        }
    }
    if (count)
        probe->total +=
            (double)ptq_row_dot(passed, passed, count) * ptq_row_dot(x, x, count) / (double)count;
    return PTQ_OK;
}

static ptq_status visit_value(void *user, const ptq_value *value, const ptq_tensor *values,
                              const ptq_tensor *gradient, ptq_error *err)
{
    ptq_probe *probe = user;
    const ptq_tensor_stats *stats = ptq_statistics_of(probe->probing->plan->statistics, value);
    const size_t channels = stats->channel_count, count = ptq_tensor_count(values);
    const int axis = stats->channel_axis < 0 ? values->shape.rank - 1 : stats->channel_axis;
    const size_t run = channels > 1 ? (size_t)ptq_tensor_strides(values).of[axis] : count;
    const float *x = values->data, *g = gradient->data;
    float *sums;

    PTQ_TRY(ptq_probe_sums(probe, value, channels, &sums, err));
    for (size_t at = 0; run == 1 && at < count; at += channels)
        add_squares(sums, g + at, x + at, channels);
    for (size_t at = 0; run > 1 && at < count; at += run) {
        float sum = 0;

        for (size_t i = at; i < at + run; i++)
            add_squares(&sum, g + i, x + i, 1);
        sums[at / run % channels] += sum;
    }
    return PTQ_OK;
}

static ptq_status merge(void *context, const ptq_probe *probes, size_t count, ptq_error *err)
{
    const measuring *m = context;

    for (const ptq_probe *probe = probes; probe < probes + count; probe++)
        for (size_t id = 0; id < m->plan->graph->values.count; id++) {
            const float *sums = probe->sums[id], weight = ptq_probe_weight(probe);

            if (!sums || weight == 0)
                continue;
            if (!m->sums[id])
                PTQ_NEW(m->sums[id], m->arena, m->lengths[id], err);
            for (size_t i = 0; i < m->lengths[id]; i++)
                m->sums[id][i] += weight * sums[i];
        }
    return PTQ_OK;
}

static ptq_layer_gains conclude_layer(const ptq_plan *plan, const ptq_layer *layer, float *sums)
{
    const size_t width = inputs_of(layer);
    const bool has_bias = ptq_layer_bias_place(plan, layer).node;
    float *outputs = sums + OUTPUTS * width, *variances = sums + SQUARES * width;
    double total = 1e-30;

    for (size_t row = 0; row < layer->rows; row++)
        total += outputs[row];
    for (size_t i = 0; i < width; i++) {
        const double mean = has_bias ? sums[MEANS * width + i] / total : 0;

        variances[i] = (float)PTQ_MAX(variances[i] / total - mean * mean, 0);
    }
    return (ptq_layer_gains){sums + PASSED * width, outputs, layer->convolves ? NULL : variances};
}

static size_t count_samples(const ptq_plan *plan)
{
    if (plan->options->effort == PTQ_EFFORT_BEST)
        return PTQ_BEST_GAIN_SAMPLES;

    const double products = ptq_pass_products(plan->graph, plan->statistics); /* 0 if unknown */
    return products > 0 && products < ptq_quick_pass_products ? PTQ_QUICK_GAIN_SAMPLES
                                                              : PTQ_GAIN_SAMPLES;
}

ptq_status ptq_gains_measure(const ptq_plan *plan, const ptq_split *split, const ptq_engine *engine,
                             ptq_arena *arena, ptq_gains *gains, ptq_error *err)
{
    const ptq_values *values = &plan->graph->values;
    measuring m = {plan, .arena = arena};
    ptq_layer layer;
    bool *watched;

    PTQ_NEW(gains->layers, arena, values->count, err);
    PTQ_NEW(m.sums, arena, values->count, err);
    PTQ_NEW(m.lengths, arena, values->count, err);
    PTQ_NEW(watched, arena, values->count, err);
    gains->values = m.sums;
    for (size_t id = 0; id < values->count; id++) {
        const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, values->items[id]);

        watched[id] = stats && plan->stored[id];
        m.lengths[id] = watched[id] ? stats->channel_count : 0;
    }
    PTQ_EACH_NODE (node, plan->graph)
        if (find_layer(node, &layer))
            m.lengths[layer.weights->id] = OUTPUTS * inputs_of(&layer) + layer.rows;

    const ptq_probing probing = {plan,
                                 split,
                                 engine,
                                 count_samples(plan),
                                 .backward = {.passes_inputs = true,
                                              .watched = watched,
                                              .visit_layer = visit_layer,
                                              .visit_value = visit_value},
                                 .merge = merge,
                                 .context = &m};
    PTQ_TRY(ptq_probing_run(&probing, err));
    PTQ_EACH_NODE (node, plan->graph)
        if (find_layer(node, &layer) && m.sums[layer.weights->id])
            gains->layers[node->outputs.items[0]->id] =
                conclude_layer(plan, &layer, m.sums[layer.weights->id]);
    return PTQ_OK;
}
