/* Where float nodes alone read a layer's rounded result, each channel can be shifted and stretched
 * over the whole range, and put back afterwards by a Mul and an Add. */
#include "methods/cle/equalize.h"

#include "calibration/gate.h"
#include "calibration/rescale.h"
#include "config/tuning.h"
#include "graph/edit.h"
#include "rewrite/layer_edit.h"

#include <math.h>

/* A channel's new values are (old - low) * factor. */
typedef struct spreading {
    float *lows, *factors;
    float floor; /* nothing under it matters */
    bool shifts;
} spreading;

/* Fills in the lows and factors, and says whether they save 2 dB of a noise that counts. */
static bool choose(const spreading *s, const ptq_tensor_stats *stats)
{
    const double step = (stats->histogram.max - fmaxf(stats->histogram.min, s->floor)) / 255;
    const double before = step * step / 12 * (double)stats->channel_count;
    double signal = 0, after = 0;
    float widest = 1e-30F;

    for (size_t c = 0; c < stats->channel_count; c++) {
        const ptq_channel_stats *channel = &stats->channels[c];
        /* Other samples will go a little lower. */
        const float low = channel->min - 0.05F * (channel->max - channel->min);

        s->lows[c] = s->shifts ? fmaxf(low, s->floor) : 0;
        widest = fmaxf(widest, channel->max - s->lows[c]);
    }
    for (size_t c = 0; c < stats->channel_count; c++) {
        s->factors[c] = powf(fmaxf((stats->channels[c].max - s->lows[c]) / widest, 1.0F / 32),
                             -ptq_strongest_equalization);
        after += pow(widest / s->factors[c] / 255, 2) / 12;
        signal += ptq_channel_variance(stats, c);
    }
    return before > ptq_cle_node_gain * after && before > ptq_cle_least_noise * signal;
}

static ptq_status put_back(const ptq_equalized *copy, const ptq_layer *layer, const spreading *s,
                           ptq_value *result, ptq_error *err)
{
    ptq_node *producer = result->producer, *next = producer->next;
    ptq_graph *graph = producer->graph;
    ptq_value *spread, *unscaled = result;

    PTQ_TRY(ptq_value_derive(graph, result->name, "_e", &spread, err));
    ptq_value_take_producer(spread, result);
    if (isfinite(s->floor)) { /* it vanishes into the rounding, whose range then starts at 0 */
        ptq_value *unclamped = spread;

        PTQ_TRY(ptq_value_derive(graph, result->name, "_r", &spread, err));
        PTQ_TRY(ptq_node_insert_call(graph, next, "Relu", &unclamped, 1, spread, NULL, err));
    }
    PTQ_TRY(ptq_statistics_rescale(
        copy->statistics, spread, ptq_statistics_of(copy->statistics, result),
        (ptq_channel_map){s->factors, s->lows}, isfinite(s->floor) ? 0 : -INFINITY, err));
    for (size_t row = 0; row < layer->rows; row++)
        s->factors[row] = 1 / s->factors[row];
    if (s->shifts)
        PTQ_TRY(ptq_value_derive(graph, result->name, "_m", &unscaled, err));
    PTQ_TRY(
        ptq_insert_by_channel(layer, next, "Mul", spread, s->factors, layer->rows, unscaled, err));
    if (s->shifts)
        PTQ_TRY(
            ptq_insert_by_channel(layer, next, "Add", unscaled, s->lows, layer->rows, result, err));
    return PTQ_OK;
}

ptq_status ptq_spread_result(ptq_equalized *copy, ptq_layer *layer, ptq_value *result,
                             ptq_error *err)
{
    const bool clamped = result->producer != layer->node;
    spreading s = {.floor = clamped ? -INFINITY : ptq_gate_floor(result), .shifts = !clamped};

    if (!ptq_layer_takes_bias(layer) ||
        (clamped && !ptq_node_has(result->producer, PTQ_OP_COMMUTES_WITH_SCALE)))
        return PTQ_OK;
    PTQ_NEW(s.lows, layer->node->graph->arena, layer->rows, err);
    PTQ_NEW(s.factors, layer->node->graph->arena, layer->rows, err);
    if (!choose(&s, ptq_statistics_of(copy->statistics, result)))
        return PTQ_OK;
    copy->changed = true;
    PTQ_TRY(ptq_layer_scale_rows(layer, s.factors, err));
    PTQ_TRY(ptq_layer_map_bias(layer, s.factors, s.lows, err));
    return put_back(copy, layer, &s, result, err);
}
