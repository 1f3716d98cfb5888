/* Moves equalization's factors to the least noise at the model's outputs. */
#include "base/pointer_map.h"
#include "config/tuning.h"
#include "methods/cle/equalize.h"
#include "methods/curvature/noise_model.h"

#include <math.h>

static const float largest_factor = 64;

typedef struct refining {
    const ptq_equalizing *spec;
    const ptq_plan *plan;
    ptq_gains gains;
    ptq_noise_model model;
    bool *flipped;          /* for each tie: its factor is to be negative */
    ptq_pointer_map places; /* of the model's tensors, by their type or their one value */
} refining;

static size_t tie_of(const refining *r, const ptq_value *value, size_t channel)
{
    const size_t *ties = r->spec->ties->of[value->id];

    return ties ? ties[channel] : PTQ_PINNED;
}

static void keep_factors(const refining *r, const ptq_value *value)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(r->plan->statistics, value);

    for (size_t c = 0; stats && c < stats->channel_count; c++) {
        ptq_tie *tie = &r->model.ties[tie_of(r, value, c)];

        tie->least = tie->most = tie->factor;
    }
}

/* With room for new samples, and more where the halves of these disagree. */
static ptq_noisy_channel reach_of(const ptq_tensor_stats *stats, size_t channel, double margin)
{
    const double doubt = ptq_channel_doubt(&stats->channels[channel]) / ptq_most_stretch;
    ptq_noisy_channel reach = {0};

    ptq_channel_bounds(stats, channel, (1 + margin) * fmax(doubt, 1) - 1, &reach.low, &reach.high);
    return reach;
}

/* No Relu6 may bite anew. Channels that fire for few inputs go far beyond any margin on new ones,
 * so their factors do not rise. Nor does a tensor get a Mul that it was not found to be worth. */
static void limit_factors(const refining *r, const ptq_value *value)
{
    const ptq_node *fused = value->producer;
    const size_t *ties = r->spec->ties->of[value->id];

    if (!ties)
        return;

    const ptq_tensor_stats *stats = r->spec->statistics->of[value->id];
    const double margin = ptq_tensor_margin(stats) + ptq_least_margin;
    const bool is_loose = r->spec->loose[value->id];
    const bool is_unsure = ptq_tensor_doubt(stats) > ptq_most_sure_doubt &&
                           ptq_tensor_margin(stats) > ptq_most_sure_margin;
    bool is_scaled = false;

    for (size_t c = 0; c < stats->channel_count; c++) {
        ptq_tie *tie = &r->model.ties[ties[c]];
        const float high = fmaxf(reach_of(stats, c, margin).high, 1e-30F);

        *tie = ptq_tie_for_channel(*tie, stats, c);
        if (is_unsure)
            tie->most = tie->factor;
        else if (!is_loose && fused->fusion.clamps)
            tie->most = fminf(tie->most, fmaxf(fused->fusion.max / high, tie->factor));
        is_scaled |= tie->factor != 1;
    }
    if (is_loose && !is_scaled)
        keep_factors(r, value);
}

/* Between two layers with no activation, a channel may change its sign. With the longer tails all
 * on one side, the range is shorter. */
static void flip_channels(const refining *r, const ptq_value *value)
{
    const size_t *ties = r->spec->ties->of[value->id];

    if (!ties || r->spec->loose[value->id] || !ptq_layer_use(value->producer) ||
        value->producer->fusion.clamps || !r->gains.values[value->id])
        return;
    for (size_t i = 0; i < value->uses.count; i++)
        if (!ptq_layer_use(value->uses.items[i].node))
            return;

    const ptq_tensor_stats *stats = r->spec->statistics->of[value->id];
    for (size_t c = 0; c < stats->channel_count; c++)
        r->flipped[ties[c]] =
            ties[c] != PTQ_PINNED && -stats->channels[c].min > stats->channels[c].max;
}

static ptq_status find_tensor(refining *r, const void *key, const ptq_scheme *scheme,
                              ptq_noisy_tensor **tensor, ptq_error *err)
{
    const bool is_wide = scheme->activations.type == PTQ_ACTIVATIONS_INT16;
    size_t *place = ptq_pointer_map_get(&r->places, key);

    if (!place) {
        PTQ_NEW(place, r->model.arena, 1, err);
        *place = r->model.tensors.count;
        PTQ_TRY(ptq_pointer_map_set(&r->places, r->model.arena, key, place, err));
        PTQ_PUSH(r->model.tensors, r->model.arena, err,
                 (ptq_noisy_tensor){is_wide ? 65535 : 255,
                                    .symmetric = is_wide || scheme->activations.symmetric});
    }
    *tensor = &r->model.tensors.items[*place];
    return PTQ_OK;
}

/* Without gains, the value only takes its place in the range. */
static ptq_status add_channels(refining *r, const void *key, const ptq_node *node,
                               const ptq_value *value, const float *gains, ptq_error *err)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(r->plan->statistics, value);
    const double margin = ptq_tensor_margin(stats) + ptq_least_margin;
    ptq_noisy_tensor *tensor;

    PTQ_TRY(find_tensor(r, key, &ptq_plan_of(r->plan, node)->scheme, &tensor, err));
    for (size_t c = 0; c < stats->channel_count; c++) {
        ptq_noisy_channel channel = reach_of(stats, c, margin);

        channel.tie = tie_of(r, value, c);
        channel.gain = gains ? gains[c] : 0;
        if (r->flipped[channel.tie])
            channel = (ptq_noisy_channel){channel.tie, -channel.high, -channel.low, channel.gain};
        PTQ_PUSH(tensor->channels, r->model.arena, err, channel);
    }
    return PTQ_OK;
}

/* Whether its result holds only codes that were rounded to the same type before. */
static bool keeps_codes(const ptq_plan *plan, const ptq_node *node, const ptq_qtype *type)
{
    if (!ptq_node_has(node, PTQ_OP_MOVES | PTQ_OP_JOINS | PTQ_OP_PADS | PTQ_OP_PICKS_EXTREME))
        return false;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (ptq_plan_is_activation(plan, node, slot) &&
            plan->stored[node->inputs.items[slot]->id] != type)
            return false;
    return true;
}

static ptq_status add_result(refining *r, const ptq_node *node, ptq_error *err)
{
    const ptq_value *result = ptq_plan_result(r->plan, node, 0);
    const ptq_qtype *type = r->plan->stored[result->id];
    const float *gains = r->gains.values[result->id];

    if (!type || !ptq_statistics_of(r->plan->statistics, result) ||
        keeps_codes(r->plan, node, type))
        return PTQ_OK;
    if (!gains)
        keep_factors(r, result);
    return add_channels(r, type, node, result, gains, err);
}

static ptq_status add_layer(refining *r, const ptq_layer *layer, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(r->plan, layer->node);
    const ptq_value *input = layer->node->inputs.items[0];
    const ptq_layer_gains *gains = &r->gains.layers[layer->node->outputs.items[0]->id];

    if (ptq_channels_are_pinned(r->spec->ties, r->spec->statistics, input))
        return PTQ_OK;
    if (!gains->outputs) {
        keep_factors(r, input);
        return PTQ_OK;
    }
    if (chosen->mode == PTQ_DYNAMIC || (chosen->mode == PTQ_STATIC && !r->plan->stored[input->id]))
        PTQ_TRY(add_channels(r, input, layer->node, input, gains->inputs, err));
    if (chosen->mode == PTQ_LEFT_FLOAT)
        return PTQ_OK;
    return ptq_noise_model_add(
        &r->model,
        &(ptq_noisy_layer){layer, r->spec->ties->of[input->id], r->spec->statistics->of[input->id],
                           gains, ptq_weight_steps(r->plan, chosen), ptq_solved_weight_share},
        err);
}

ptq_status ptq_equalize_refine(const ptq_equalizing *spec, const ptq_transform_call *call,
                               ptq_arena *arena, float *factors, ptq_error *err)
{
    refining r = {spec, call->plan,
                  .model = {arena, call->engine->pool, .tie_count = spec->ties->count}};
    ptq_layer layer;
    ptq_least_noise least;

    PTQ_TRY(ptq_gains_measure(r.plan, call->probed, call->engine, arena, &r.gains, err));
    PTQ_NEW(r.flipped, arena, r.model.tie_count, err);
    PTQ_NEW(r.model.ties, arena, r.model.tie_count, err);
    for (size_t tie = 0; tie < r.model.tie_count; tie++)
        r.model.ties[tie] = (ptq_tie){factors[tie], 1, tie == PTQ_PINNED ? 1 : largest_factor};
    for (size_t id = 0; id < spec->fused->values.count; id++) {
        limit_factors(&r, spec->fused->values.items[id]);
        flip_channels(&r, spec->fused->values.items[id]);
    }
    PTQ_EACH_NODE (node, r.plan->graph) {
        if (ptq_layer_find(node, &layer))
            PTQ_TRY(add_layer(&r, &layer, err));
        if (ptq_plan_of(r.plan, node)->mode == PTQ_STATIC)
            PTQ_TRY(add_result(&r, node, err));
    }
    PTQ_TRY(ptq_noise_model_minimize(&r.model, &least, err));
    for (size_t tie = 0; tie < r.model.tie_count; tie++)
        factors[tie] = r.flipped[tie] ? -least.factors[tie] : least.factors[tie];
    return PTQ_OK;
}
