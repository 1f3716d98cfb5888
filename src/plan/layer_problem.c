#include "plan/layer_problem.h"

#include "config/tuning.h"
#include "ops/basis_change.h"
#include "ops/transformer/experts.h"

#include <math.h>
#include <string.h>

/* The weights' axis with one entry for each row, or -1: a grouped ConvTranspose has none. */
static int row_axis(const ptq_layer *layer)
{
    if (ptq_layer_is_depthwise(layer))
        return 0;
    return layer->weights->constant->shape.dims[layer->axis] == (int64_t)layer->rows ? layer->axis
                                                                                     : -1;
}

ptq_qmatrix ptq_layer_storage(const ptq_plan *plan, const ptq_layer *layer)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    const ptq_scheme *scheme = &chosen->scheme;
    const ptq_tensor *weights = layer->weights->constant;
    const ptq_shape parts = ptq_layer_parts(layer);
    ptq_qmatrix matrix = {
        ptq_storage_named(ptq_weight_type_name(scheme->weights.type)),
        layer->rows,
        layer->columns,
        .grid = {.block = layer->columns,
                 .asymmetric = scheme->weights.symmetric == PTQ_ASYMMETRIC,
                 .scale_type = weights->type == PTQ_F16 ? PTQ_F16 : PTQ_F32},
        .one_scale =
            scheme->weights.granularity == PTQ_BY_TENSOR ||
            (chosen->mode != PTQ_WEIGHT_ONLY && chosen->rule && chosen->rule->per_tensor_weights),
        .order = {weights->type, weights->shape, row_axis(layer), parts, layer->strides},
    };

    if (scheme->weights.granularity == PTQ_BY_BLOCK && !matrix.one_scale)
        matrix.grid.block = PTQ_MIN((size_t)scheme->weights.block_size, layer->columns);
    if (plan->target->choose_storage)
        plan->target->choose_storage(plan, layer, &matrix);
    ptq_qmatrix_lay_out(&matrix);
    return matrix;
}

const ptq_tensor_stats *ptq_layer_input_stats(const ptq_plan *plan, const ptq_layer *layer)
{
    const ptq_tensor_stats *stats =
        plan->statistics ? ptq_statistics_of(plan->statistics, layer->node->inputs.items[0]) : NULL;

    return stats && stats->channel_count == layer->groups * layer->group_inputs &&
                   stats->channel_axis == ptq_layer_channel_axis(layer)
               ? stats
               : NULL;
}

ptq_status ptq_layer_by_column(const ptq_layer *layer, const ptq_tensor_stats *stats,
                               double (*statistic)(const ptq_tensor_stats *stats, size_t channel),
                               ptq_arena *arena, float **columns, ptq_error *err)
{
    PTQ_NEW(*columns, arena, layer->groups * layer->columns, err);
    for (size_t channel = 0; channel < stats->channel_count; channel++) {
        const float value = (float)statistic(stats, channel);
        float *first = *columns + channel / layer->group_inputs * layer->columns +
                       channel % layer->group_inputs;

        for (size_t tap = 0; tap < layer->taps; tap++)
            first[tap * layer->group_inputs] = value;
    }
    return PTQ_OK;
}

/* Bias correction takes care of the mean. A share of it still counts, so that a channel that never
 * varied has some importance. */
static double importance_of(const ptq_tensor_stats *stats, size_t channel)
{
    const double mean = ptq_channel_mean(stats, channel);

    return ptq_channel_variance(stats, channel) + 0.01 * mean * mean + 1e-20;
}

/* An expert may have seen only a few tokens, which say little of the inputs that matter. */
static void temper_importance(float *importance, size_t count, double tokens)
{
    double mean = 0;

    for (size_t i = 0; i < count; i++)
        mean += importance[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        importance[i] += (float)(mean * ptq_expert_prior_tokens / tokens);
}

ptq_status ptq_layer_importance(const ptq_plan *plan, const ptq_layer *layer, ptq_arena *arena,
                                ptq_importance *importance, ptq_error *err)
{
    const ptq_tensor_stats *stats = ptq_layer_input_stats(plan, layer);

    *importance = (ptq_importance){.groups = layer->groups};
    if (stats)
        PTQ_TRY(ptq_layer_by_column(layer, stats, importance_of, arena, &importance->values, err));
    if (stats && ptq_dispatch_before(layer->node))
        temper_importance(importance->values, layer->columns, (double)stats->positions);
    if (plan->statistics && plan->statistics->importance)
        *importance = plan->statistics->importance[layer->node->outputs.items[0]->id];
    if (!importance->values || !layer->node->basis)
        return PTQ_OK;

    const float *observed = importance->values; /* before the change */
    importance->groups = 1;
    PTQ_NEW(importance->values, arena, layer->columns, err);
    ptq_change_input_energies(layer->node->basis->columns, layer->columns, observed,
                              importance->values);
    return PTQ_OK;
}

static bool all_finite(const float *values, size_t count)
{
    int finite = 1;

    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) < INFINITY;
    return finite;
}

/* Increases each row's least scale until the layer's bias fits in 32 bits. */
static ptq_status make_room_for_bias(const ptq_plan *plan, const ptq_layer *layer, ptq_arena *arena,
                                     float *least_scales, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    float *bias;

    if (chosen->mode != PTQ_STATIC || chosen->packed)
        return PTQ_OK;
    PTQ_TRY(ptq_layer_planned_bias(plan, layer, arena, &bias, err));
    /* A quarter of the accumulator; the rest is for the products. */
    const float largest = chosen->inputs[0]->scales[0] * 0x1p29F;
    for (size_t row = 0; row < layer->rows; row++)
        least_scales[row] = fmaxf(least_scales[row], fabsf(bias[row]) / largest);
    return PTQ_OK;
}

ptq_status ptq_layer_problem(const ptq_plan *plan, const ptq_layer *layers, size_t count,
                             ptq_arena *arena, ptq_problem *problem, ptq_error *err)
{
    const ptq_qmatrix matrix = ptq_layer_storage(plan, layers);
    const ptq_shape *shape = &layers->weights->constant->shape;
    /* Neighbouring taps of a ConvTranspose feed different outputs, so they cannot trade errors. */
    const bool slides = ptq_layer_use(layers->node) == PTQ_AS_FILTER;
    ptq_importance importance;
    float *least_scales;

    PTQ_TRY(ptq_layer_importance(plan, layers, arena, &importance, err));
    PTQ_NEW(least_scales, arena, layers->rows, err);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(make_room_for_bias(plan, &layers[i], arena, least_scales, err));
    *problem = (ptq_problem){
        .grid = matrix.grid,
        .rows = layers->rows,
        .columns = layers->columns,
        .group_rows = importance.values ? layers->rows / importance.groups : layers->group_outputs,
        .one_scale = matrix.one_scale || matrix.tile_rows,
        .tile_rows = matrix.tile_rows,
        .taps = slides ? layers->taps : 1,
        .kernel_width = slides ? (size_t)shape->dims[shape->rank - 1] : 1,
        .importance = importance.values,
        .least_scales = least_scales,
    };
    problem->grid.searches_finely = importance.values && plan->statistics->importance;
    return PTQ_OK;
}

/* A band need not start where a group does, so each of its rows becomes a group. */
static ptq_status regroup_band(ptq_band band, ptq_arena *arena, ptq_problem *problem,
                               ptq_error *err)
{
    const size_t columns = problem->columns;
    float *importance;

    PTQ_NEW(importance, arena, band.rows * columns, err);
    for (size_t row = 0; row < band.rows; row++)
        memcpy(importance + row * columns,
               problem->importance + (band.first + row) / problem->group_rows * columns,
               columns * sizeof *importance);
    problem->importance = importance;
    problem->group_rows = 1;
    return PTQ_OK;
}

static ptq_status read_stored_rows(const ptq_layer *layer, ptq_band band, ptq_arena *arena,
                                   ptq_tensor *weights, ptq_error *err)
{
    ptq_tensor stored = *layer->weights->constant;
    ptq_tensor rows = ptq_matrix_tensor(stored.type, band.rows, layer->columns);
    ptq_layer part = *layer;

    if (band.rows < layer->rows) {
        part.rows = part.group_outputs = band.rows;
        stored.data = (char *)stored.data +
                      band.first * (size_t)layer->strides.of[1] * ptq_dtype_size(stored.type);
        stored.shape = rows.shape;
        /* The bands of a transposed matrix share their pages, which therefore stay for now. */
        stored.mapped &= layer->axis == 0;
    }
    PTQ_TRY(ptq_tensor_alloc(&rows, arena, err));
    ptq_layer_copy_rows(&part, &stored, rows.data);
    return ptq_tensor_load(&rows, PTQ_F32, arena, weights, err);
}

ptq_status ptq_layer_read_band(const ptq_layer *layer, ptq_band band, ptq_arena *arena,
                               ptq_problem *problem, ptq_error *err)
{
    ptq_tensor weights;

    if (band.rows < layer->rows) {
        if (problem->importance && problem->group_rows < layer->rows)
            PTQ_TRY(regroup_band(band, arena, problem, err));
        else
            problem->group_rows = band.rows;
        problem->rows = band.rows;
        problem->least_scales += band.first;
    }
    PTQ_TRY(layer->node->basis ? ptq_read_changed_rows(layer->node, layer->weights->constant, band,
                                                       arena, &weights, err)
                               : read_stored_rows(layer, band, arena, &weights, err));
    if (!all_finite(weights.data, ptq_tensor_count(&weights)))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "weights '%s' hold NaN or infinity; export the model anew",
                        layer->weights->name);
    problem->weights = weights.data;
    return PTQ_OK;
}

ptq_use ptq_layer_bias_place(const ptq_plan *plan, const ptq_layer *layer)
{
    const ptq_value *output = layer->node->outputs.items[0];
    ptq_node *add = ptq_sole_consumer(output);

    if (plan->target->fixed_biases || ptq_plan_of(plan, layer->node)->mode == PTQ_TABLE)
        return (ptq_use){0};
    if (ptq_layer_use(layer->node) != PTQ_AS_MATRIX)
        return (ptq_use){layer->node, 2};
    if (ptq_node_operation(add) != PTQ_ADDITION || ptq_plan_of(plan, add)->mode != PTQ_LEFT_FLOAT)
        return (ptq_use){0};
    const size_t slot = !output->uses.items[0].slot;
    return ptq_layer_matches_columns(layer, ptq_node_constant(add, slot)) ? (ptq_use){add, slot}
                                                                          : (ptq_use){0};
}

ptq_status ptq_layer_planned_bias(const ptq_plan *plan, const ptq_layer *layer, ptq_arena *arena,
                                  float **bias, ptq_error *err)
{
    const ptq_use place = ptq_layer_bias_place(plan, layer);
    const ptq_tensor *given = place.node ? ptq_node_constant(place.node, place.slot) : NULL;

    return ptq_layer_spread_bias(layer, given, arena, bias, err);
}
