#include "rewrite/fold.h"

#include "calibration/observe.h"
#include "graph/edit.h"
#include "rewrite/layer_edit.h"

#include <math.h>
#include <string.h>

/* The layer's output becomes factor * (weights · input) + bias, row by row. */
typedef struct affine {
    size_t rows;
    float *factors, *bias;
} affine;

static void compose(const affine *map, size_t row, double factor, double shift)
{
    map->factors[row] = (float)(map->factors[row] * factor);
    map->bias[row] = (float)(map->bias[row] * factor + shift);
}

static bool absorb_batch_norm(const ptq_layer *layer, const ptq_node *norm, const affine *map)
{
    const ptq_tensor *scale = ptq_node_constant(norm, 1), *shift = ptq_node_constant(norm, 2);
    const ptq_tensor *mean = ptq_node_constant(norm, 3), *variance = ptq_node_constant(norm, 4);
    const double epsilon = ptq_attr_float(norm, "epsilon", 1e-5F);

    if (norm->outputs.count != 1 || ptq_attr_int(norm, "training_mode", 0) ||
        (ptq_layer_channel_axis(layer) != 1 &&
         ptq_layer_use(layer->node) != PTQ_AS_FULLY_CONNECTED))
        return false;
    for (size_t slot = 1; slot <= 4; slot++)
        if (!ptq_node_constant(norm, slot) ||
            ptq_tensor_count(ptq_node_constant(norm, slot)) != map->rows)
            return false;
    for (size_t row = 0; row < map->rows; row++) {
        const double factor =
            ptq_tensor_real(scale, row) / sqrt(ptq_tensor_real(variance, row) + epsilon);

        compose(map, row, factor,
                ptq_tensor_real(shift, row) - factor * ptq_tensor_real(mean, row));
    }
    return true;
}

/* `slot` is where the layer's output enters `node`. */
static bool absorb_arithmetic(const ptq_layer *layer, const ptq_node *node, size_t slot,
                              const affine *map)
{
    const ptq_tensor *operand = ptq_node_constant(node, !slot);
    const ptq_operation operation = ptq_node_operation(node);
    const bool shifts = operation == PTQ_ADDITION || operation == PTQ_SUBTRACTION;

    if (!operation || (shifts && !ptq_layer_takes_bias(layer)) ||
        !ptq_layer_matches_channels(layer, operand))
        return false;
    const size_t count = ptq_tensor_count(operand);
    /* In the layer's result, a mask's constant would keep the layer itself from integers. */
    for (size_t i = 0; i < count; i++)
        if (!(fabs(ptq_tensor_real(operand, i)) < (shifts ? PTQ_LARGEST_ACTIVATION : INFINITY)) ||
            !isfinite(ptq_node_affine(node, slot, ptq_tensor_real(operand, i)).factor))
            return false;
    for (size_t row = 0; row < map->rows; row++) {
        const ptq_scalar_map step =
            ptq_node_affine(node, slot, ptq_tensor_real(operand, count > 1 ? row : 0));

        compose(map, row, step.factor, step.shift);
    }
    return true;
}

/* The node that reads `result`, if that is affine in each channel. It is composed into the map. */
static ptq_node *compose_next(const ptq_layer *layer, const ptq_value *result, const affine *map)
{
    ptq_node *next = ptq_sole_consumer(result);

    if (!next || next->graph != layer->node->graph || !ptq_node_output(next, 0))
        return NULL;
    if (ptq_node_is(next, "BatchNormalization"))
        return absorb_batch_norm(layer, next, map) ? next : NULL;
    return absorb_arithmetic(layer, next, result->uses.items[0].slot, map) ? next : NULL;
}

/* Takes over the node that follows the layer. Without `may_scale`, only one that adds. */
static bool absorb_next(const ptq_layer *layer, bool may_scale, const affine *map)
{
    ptq_node *node = layer->node, *next = ptq_sole_consumer(node->outputs.items[0]);

    if (!next)
        return false;
    const bool adds = ptq_node_operation(next) == PTQ_ADDITION ||
                      (ptq_node_operation(next) == PTQ_SUBTRACTION && ptq_node_constant(next, 1));
    if (!(may_scale || adds) || !compose_next(layer, node->outputs.items[0], map))
        return false;
    node->name = ptq_node_label(node); /* rules go on matching a node without a name */
    node->outputs.items[0] = next->outputs.items[0];
    ptq_node_remove(next);
    return true;
}

/* Integer kernels have no alpha and beta. */
static bool absorb_gemm_factors(const ptq_layer *layer, const affine *map)
{
    ptq_node *node = layer->node;
    const float alpha = ptq_attr_float(node, "alpha", 1), beta = ptq_attr_float(node, "beta", 1);

    for (size_t row = 0; row < map->rows; row++) {
        map->factors[row] = alpha;
        map->bias[row] *= beta;
    }
    ptq_attr_remove(node, "alpha");
    ptq_attr_remove(node, "beta");
    return alpha != 1 || beta != 1;
}

static bool all_equal(const float *values, size_t count, float value)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != value)
            return false;
    return true;
}

static bool can_absorb(const ptq_layer *layer)
{
    const ptq_node *node = layer->node;

    if (ptq_layer_use(node) != PTQ_AS_FULLY_CONNECTED)
        return ptq_layer_is_plain(layer);
    return ptq_dtypes[layer->weights->constant->type].is_float &&
           (!ptq_node_input(node, 2) ||
            ptq_layer_matches_channels(layer, ptq_node_constant(node, 2)));
}

/* Weights stay on their QAT grid, if its steps grow with them. */
static ptq_status scale_rows(ptq_layer *layer, const float *factors, ptq_error *err)
{
    const ptq_qtype *learned = layer->weights->learned;
    ptq_arena *arena = layer->node->graph->arena;
    ptq_qtype *scaled;

    PTQ_TRY(ptq_layer_scale_rows(layer, factors, err));
    layer->weights->learned = learned;
    if (!learned || (learned->count != 1 && learned->count != layer->rows))
        return PTQ_OK;
    PTQ_NEW(scaled, arena, 1, err);
    PTQ_TRY(ptq_qtype_per_axis(scaled, learned->storage, layer->axis, layer->rows, arena, err));
    for (size_t row = 0; row < layer->rows; row++)
        scaled->scales[row] =
            learned->scales[row % learned->count] * (factors[row] != 0 ? fabsf(factors[row]) : 1);
    layer->weights->learned = scaled;
    return PTQ_OK;
}

/* The factors that folding would give the layer's rows. */
static ptq_status foresee(const ptq_layer *layer, ptq_arena *scratch, float **factors,
                          ptq_error *err)
{
    affine map = {.rows = layer->rows};

    PTQ_NEW(map.factors, scratch, map.rows, err);
    PTQ_NEW(map.bias, scratch, map.rows, err);
    for (size_t row = 0; row < map.rows; row++)
        map.factors[row] = ptq_attr_float(layer->node, "alpha", 1);
    for (const ptq_node *last = layer->node; last;)
        last = compose_next(layer, last->outputs.items[0], &map);
    *factors = map.factors;
    return PTQ_OK;
}

/* Whether all that read the layer's weights would scale them alike, as when a network runs twice.
 */
static ptq_status readers_agree(const ptq_layer *layer, ptq_arena *scratch, bool *agree,
                                ptq_error *err)
{
    float *ours, *theirs;

    *agree = false;
    PTQ_TRY(foresee(layer, scratch, &ours, err));
    for (size_t i = 0; i < layer->weights->uses.count; i++) {
        const ptq_use use = layer->weights->uses.items[i];
        ptq_layer other;

        if (use.slot != 1 || !use.node || use.node->graph != layer->node->graph ||
            !ptq_layer_find(use.node, &other) || !can_absorb(&other) || other.axis != layer->axis ||
            other.rows != layer->rows)
            return PTQ_OK;
        PTQ_TRY(foresee(&other, scratch, &theirs, err));
        if (memcmp(ours, theirs, layer->rows * sizeof *ours) != 0)
            return PTQ_OK;
    }
    *agree = true;
    return PTQ_OK;
}

/* `scaled` is NULL, or the weights with the layer's factors in them already. */
static ptq_status fold_layer(ptq_layer *layer, bool may_scale, ptq_value *scaled,
                             ptq_arena *scratch, ptq_error *err)
{
    affine map = {.rows = layer->rows};

    PTQ_NEW(map.factors, scratch, map.rows, err);
    PTQ_TRY(ptq_layer_read_bias(layer, scratch, &map.bias, err));

    bool changed = absorb_gemm_factors(layer, &map);
    while (absorb_next(layer, may_scale, &map))
        changed = true;
    if (scaled) {
        PTQ_PUSH(scaled->uses, layer->node->graph->arena, err, (ptq_use){layer->node, 1});
        PTQ_TRY(ptq_node_set_input(layer->node, 1, scaled, err));
    } else if (!all_equal(map.factors, map.rows, 1)) {
        PTQ_TRY(scale_rows(layer, map.factors, err));
    }
    if (changed && (ptq_node_input(layer->node, 2) || !all_equal(map.bias, map.rows, 0)))
        PTQ_TRY(ptq_layer_set_bias(layer, map.bias, err));
    return PTQ_OK;
}

/* Shared weights are scaled once for all their readers, or not at all. The exception is a trained
 * layer, which has no QAT range for its result before the batch norm. */
static ptq_status fold_readers(ptq_layer *layer, ptq_arena *scratch, ptq_error *err)
{
    const ptq_value *weights = layer->weights;
    const size_t count = weights->uses.count;
    bool agree;

    if (count <= 1)
        return fold_layer(layer, true, NULL, scratch, err);
    PTQ_TRY(readers_agree(layer, scratch, &agree, err));
    PTQ_TRY(fold_layer(layer, agree || weights->learned, NULL, scratch, err));
    for (size_t i = 0; agree && layer->weights != weights && i < count; i++) {
        ptq_node *reader = weights->uses.items[i].node;
        ptq_layer other;

        if (reader != layer->node && ptq_layer_find(reader, &other))
            PTQ_TRY(fold_layer(&other, true, layer->weights, scratch, err));
    }
    return PTQ_OK;
}

ptq_status ptq_fold_affine(ptq_graph *graph, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph) {
        ptq_arena scratch = {0};
        ptq_layer layer;

        if (!ptq_layer_find(node, &layer) || !can_absorb(&layer))
            continue;
        const ptq_status status = fold_readers(&layer, &scratch, err);
        ptq_arena_free(&scratch);
        PTQ_TRY(status);
    }
    return ptq_graph_prune(graph, err);
}
