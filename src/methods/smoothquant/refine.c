/* Moves one tensor's factors to the least noise at the model's outputs. */
#include "config/tuning.h"
#include "methods/smoothquant/smooth.h"

#include <math.h>

static ptq_status add_tensor(const ptq_smooth_problem *problem, const float *shifts,
                             ptq_noise_model *model, ptq_error *err)
{
    const double margin = ptq_tensor_margin(problem->stats);
    ptq_noisy_tensor tensor = {255, .symmetric = problem->layers->symmetric};
    bool is_rounded = false;

    for (size_t c = 0; c < model->tie_count; c++) {
        ptq_noisy_channel channel = {.tie = c};

        ptq_channel_bounds(problem->stats, c, margin, &channel.low, &channel.high);
        channel.low -= shifts ? shifts[c] : 0;
        channel.high -= shifts ? shifts[c] : 0;
        for (size_t i = 0; i < problem->layer_count; i++) {
            channel.gain +=
                problem->layers[i].exact_input ? 0 : problem->layers[i].gains->inputs[c];
            is_rounded |= !problem->layers[i].exact_input;
        }
        PTQ_PUSH(tensor.channels, model->arena, err, channel);
    }
    model->tensors.count = 0;
    if (is_rounded)
        PTQ_PUSH(model->tensors, model->arena, err, tensor);
    return PTQ_OK;
}

/* Most values of such a tensor, as after a GELU, lie at 0, where they are exact until shifted. */
static bool is_rectified(const ptq_tensor_stats *stats)
{
    double lows = 0, highs = 0;

    for (size_t c = 0; c < stats->channel_count; c++) {
        lows += stats->channels[c].min;
        highs += stats->channels[c].max;
    }
    return -3 * lows < highs;
}

/* With these, every channel can fill the range, however lopsided it is. */
static ptq_status align_channels(const ptq_smooth_problem *problem, ptq_arena *arena,
                                 float **shifts, ptq_error *err)
{
    const double margin = ptq_tensor_margin(problem->stats);

    PTQ_NEW(*shifts, arena, problem->stats->channel_count, err);
    for (size_t c = 0; c < problem->stats->channel_count; c++) {
        float low, high;

        ptq_channel_bounds(problem->stats, c, margin, &low, &high);
        (*shifts)[c] = problem->layers->symmetric ? (low + high) / 2 : low;
    }
    return PTQ_OK;
}

static ptq_status try_shifts(const ptq_smooth_problem *problem, ptq_noise_model *model,
                             ptq_least_noise *least, ptq_channel_map *map, ptq_error *err)
{
    const bool adds_node = !map->shifts && !problem->folds;
    ptq_least_noise aligned;
    float *shifts;

    PTQ_TRY(align_channels(problem, model->arena, &shifts, err));
    PTQ_TRY(add_tensor(problem, shifts, model, err));
    PTQ_TRY(ptq_noise_model_minimize(model, &aligned, err));
    if (aligned.noise < (adds_node ? ptq_guided_shift_share : 1) * least->noise) {
        least->noise = aligned.noise;
        least->factors = aligned.factors;
        map->shifts = shifts;
    }
    return PTQ_OK;
}

ptq_status ptq_smooth_refine(const ptq_smooth_problem *problem, ptq_arena *arena,
                             ptq_channel_map *map, ptq_error *err)
{
    ptq_noise_model model = {arena, .tie_count = problem->stats->channel_count};
    size_t *ties;
    ptq_least_noise least;

    for (size_t i = 0; i < problem->layer_count; i++)
        if (!problem->layers[i].gains)
            return PTQ_OK;
    PTQ_NEW(model.ties, arena, model.tie_count, err);
    PTQ_NEW(ties, arena, model.tie_count, err);
    for (size_t c = 0; c < model.tie_count; c++) {
        const ptq_tie start = {map->factors ? map->factors[c] : 1, 0, INFINITY};

        model.ties[c] = ptq_tie_for_channel(start, problem->stats, c);
        ties[c] = c;
    }
    PTQ_TRY(add_tensor(problem, map->shifts, &model, err));
    for (const ptq_smooth_layer *reader = problem->layers;
         reader < problem->layers + problem->layer_count; reader++)
        PTQ_TRY(ptq_noise_model_add(&model,
                                    &(ptq_noisy_layer){&reader->layer, ties, problem->stats,
                                                       reader->gains, reader->weight_steps,
                                                       problem->settings->weight_share},
                                    err));
    PTQ_TRY(ptq_noise_model_minimize(&model, &least, err));
    if (problem->may_shift && model.tensors.count && !is_rectified(problem->stats) &&
        ptq_tensor_margin(problem->stats) < ptq_most_margin_to_align)
        PTQ_TRY(try_shifts(problem, &model, &least, map, err));
    if (map->factors ||
        least.noise < (model.tensors.count ? ptq_smoothing_error_share : ptq_guided_weight_share) *
                          least.start_noise)
        map->factors = least.factors;
    return PTQ_OK;
}
