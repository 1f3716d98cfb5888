#include "rewrite/equalize.h"

#include "graph/edit.h"
#include "rewrite/layer_edit.h"

#include <math.h>
#include <stdlib.h>
static float knob(const char *n, float d)
{
    const char *v = getenv(n);
    return v ? (float)atof(v) : d;
}

enum { EXPONENTS = 5 }; /* from 0 to the strongest */

typedef struct tie_facts {
    float share; /* of its tensor's range that the widest of its channels takes */
    size_t set;  /* another tie that shares a tensor with it, or itself at the head of the set */
    bool costs_a_node;
    double errors[EXPONENTS]; /* at the head: noise over signal */
} tie_facts;

static tie_facts *set_of(tie_facts *facts, size_t tie)
{
    while (facts[tie].set != tie)
        tie = facts[tie].set = facts[facts[tie].set].set;
    return &facts[tie];
}

static float reach(const ptq_tensor_stats *stats, size_t channel)
{
    return fmaxf(stats->channels[channel].max, -stats->channels[channel].min);
}

static void note_tensor(tie_facts *facts, const size_t *ties, const ptq_tensor_stats *stats)
{
    float widest = 1e-30F;
    tie_facts *head = NULL;

    for (size_t c = 0; c < stats->channel_count; c++)
        widest = fmaxf(widest, reach(stats, c));
    for (size_t c = 0; c < stats->channel_count; c++) {
        if (ties[c] == PTQ_PINNED)
            continue;
        facts[ties[c]].share = fmaxf(facts[ties[c]].share, reach(stats, c) / widest);
        head = head ? head : set_of(facts, ties[c]);
        set_of(facts, ties[c])->set = head->set;
    }
}

/* No factor lifts a channel over the widest, so no range grows and no Relu6 bites anew. A channel
 * that was nearly silent may not stay so on other samples, hence the bound. */
static float factor_for(const ptq_equalizing *spec, const tie_facts *facts, size_t tie,
                        size_t exponent)
{
    if (tie == PTQ_PINNED)
        return 1;
    return powf(fmaxf(facts[tie].share, 1.0F / knob("K_FLOOR", 32)),
                -spec->strongest * (float)exponent / (EXPONENTS - 1));
}

/* A layer's noise over its signal, with its input channels scaled by `factors`. */
static double predict_error(const ptq_layer *layer, const float *peaks, const float *squares,
                            const float *variances, const float *factors, double range,
                            ptq_layer_noise noise)
{
    const size_t width = layer->group_inputs;
    double signal = 1e-30, from_input = 0, from_weights = 0;

    for (size_t group = 0; group < layer->groups; group++) {
        const size_t first = group * width;
        double energy = 0;

        for (size_t c = first; c < first + width; c++) {
            signal += squares[c] * variances[c];
            from_input += squares[c] / (factors[c] * factors[c]);
            energy += variances[c] * factors[c] * factors[c] * (double)layer->taps;
        }
        for (size_t row = 0; row < layer->group_outputs; row++, peaks += width) {
            float peak = 0;

            for (size_t c = 0; c < width; c++)
                peak = PTQ_MAX(peak, peaks[c] / factors[first + c]);
            from_weights += energy * peak * peak;
        }
    }
    return (from_input * range * range * noise.input + from_weights * noise.weights) / 12 / signal;
}

static ptq_status weigh_layer(const ptq_equalizing *spec, tie_facts *facts, const ptq_layer *layer,
                              ptq_arena *scratch, ptq_error *err)
{
    const size_t id = layer->node->inputs.items[0]->id, *ties = spec->ties->of[id],
                 width = layer->group_inputs;
    const ptq_tensor_stats *stats = spec->statistics->of[id];
    float *rows, *peaks, *squares, *variances, *factors;
    size_t free_tie = PTQ_PINNED;

    for (size_t c = 0; c < stats->channel_count; c++)
        free_tie = PTQ_MAX(free_tie, ties[c]);
    if (free_tie == PTQ_PINNED || stats->channel_count != layer->groups * width)
        return PTQ_OK;
    PTQ_TRY(ptq_layer_read_rows(layer, scratch, &rows, err));
    PTQ_NEW(peaks, scratch, layer->rows * width, err);
    PTQ_NEW(squares, scratch, stats->channel_count, err);
    PTQ_NEW(variances, scratch, stats->channel_count, err);
    PTQ_NEW(factors, scratch, stats->channel_count, err);
    for (size_t row = 0; row < layer->rows; row++)
        for (size_t tap = 0; tap < layer->taps; tap++, rows += width)
            for (size_t c = 0, first = row / layer->group_outputs * width; c < width; c++) {
                peaks[row * width + c] = PTQ_MAX(peaks[row * width + c], fabsf(rows[c]));
                squares[first + c] += rows[c] * rows[c];
            }
    for (size_t c = 0; c < stats->channel_count; c++)
        variances[c] = (float)ptq_channel_variance(stats, c);

    for (size_t exponent = 0; exponent < EXPONENTS; exponent++) {
        for (size_t c = 0; c < stats->channel_count; c++)
            factors[c] = factor_for(spec, facts, ties[c], exponent);
        set_of(facts, free_tie)->errors[exponent] += predict_error(
            layer, peaks, squares, variances, factors, stats->histogram.max - stats->histogram.min,
            spec->noise[layer->weights->id]);
    }
    return PTQ_OK;
}

/* Each stronger exponent has to earn its place: the prediction knows nothing of clipping. */
static size_t best_exponent(const tie_facts *set)
{
    size_t best = 0;

    for (size_t exponent = 1; exponent < EXPONENTS; exponent++)
        if (set->errors[exponent] < knob("K_EARN", 0.85F) * set->errors[best])
            best = exponent;
    /* A node more has to save 2 dB, where the noise is within 45 dB of the signal. */
    if (set->costs_a_node && (set->errors[best] > 0.63 * set->errors[0] || set->errors[0] < 3e-5))
        return 0;
    return best;
}

ptq_status ptq_equalize_choose(const ptq_equalizing *spec, ptq_arena *arena, float **factors,
                               ptq_error *err)
{
    const ptq_channel_ties *ties = spec->ties;
    tie_facts *facts;
    bool any = false;

    PTQ_NEW(facts, arena, ties->count, err);
    PTQ_NEW(*factors, arena, ties->count, err);
    for (size_t tie = 0; tie < ties->count; tie++)
        facts[tie].set = tie;
    for (size_t id = 0; id < spec->fused->values.count; id++) {
        if (ties->of[id])
            note_tensor(facts, ties->of[id], spec->statistics->of[id]);
        if (ties->of[id] && spec->loose[id])
            set_of(facts, ties->of[id][0])->costs_a_node = true;
    }

    PTQ_EACH_NODE (node, spec->fused) {
        ptq_arena scratch = {0};
        ptq_layer layer;

        if (!ptq_layer_find(node, &layer) || !ties->of[node->inputs.items[0]->id])
            continue;
        const ptq_status status = weigh_layer(spec, facts, &layer, &scratch, err);
        ptq_arena_free(&scratch);
        PTQ_TRY(status);
    }
    for (size_t tie = 0; tie < ties->count; tie++) {
        (*factors)[tie] = factor_for(spec, facts, tie, best_exponent(set_of(facts, tie)));
        any |= (*factors)[tie] != 1;
    }
    *factors = any ? *factors : NULL;
    return PTQ_OK;
}

static ptq_status rescale_layer(ptq_layer *layer, const float *input, const float *output,
                                ptq_arena *scratch, ptq_error *err)
{
    const size_t channels = input ? layer->groups * layer->group_inputs : 0;
    float *inverses, *bias;

    PTQ_NEW(inverses, scratch, channels, err);
    for (size_t c = 0; c < channels; c++)
        inverses[c] = 1 / input[c];
    PTQ_TRY(ptq_layer_scale(layer, input ? inverses : NULL, output, err));
    if (!output || !ptq_node_input(layer->node, 2))
        return PTQ_OK;
    PTQ_TRY(ptq_layer_read_bias(layer, scratch, &bias, err));
    for (size_t row = 0; row < layer->rows; row++)
        bias[row] *= output[row];
    return ptq_layer_set_bias(layer, bias, err);
}

/* `scaled` holds the scaled input once a layer that shares it has made that. */
static ptq_status scale_before(const ptq_layer *layer, const float *factors, ptq_value **scaled,
                               ptq_error *err)
{
    ptq_value *input = layer->node->inputs.items[0];

    if (!*scaled) {
        PTQ_TRY(ptq_value_derive(layer->node->graph, input->name, "_e", scaled, err));
        PTQ_TRY(ptq_insert_by_channel(layer, layer->node, "Mul", input, factors,
                                      layer->groups * layer->group_inputs, *scaled, err));
    }
    return ptq_node_set_input(layer->node, 0, *scaled, err);
}

/* By value id, the factors of each tensor that changes. */
static ptq_status factors_by_value(const ptq_equalizing *spec, const float *factors,
                                   ptq_arena *arena, const float ***by_value, ptq_error *err)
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

ptq_status ptq_equalize_apply(const ptq_equalizing *spec, const float *factors, ptq_graph *graph,
                              ptq_arena *scratch, ptq_error *err)
{
    ptq_value *const *values = graph->values.items, **scaled_inputs;
    const float **by_value;

    PTQ_TRY(factors_by_value(spec, factors, scratch, &by_value, err));
    PTQ_NEW(scaled_inputs, scratch, spec->fused->values.count, err);
    PTQ_EACH_NODE (node, spec->fused) {
        ptq_layer layer;

        if (!ptq_layer_find(node, &layer))
            continue;
        const size_t in = node->inputs.items[0]->id, out = node->outputs.items[0]->id;
        const float *input = by_value[in];
        const float *output = spec->loose[out] ? NULL : by_value[out];
        /* Only a layer with weights of its own has free channels, so they lead to its copy. */
        if ((!input && !output) ||
            !ptq_layer_find(values[layer.weights->id]->uses.items[0].node, &layer))
            continue;
        PTQ_TRY(rescale_layer(&layer, input, output, scratch, err));
        if (input && spec->loose[in])
            PTQ_TRY(scale_before(&layer, input, &scaled_inputs[in], err));
    }
    return ptq_graph_link(graph, err);
}
