#include "rewrite/fold.h"

#include "graph/edit.h"
#include "rewrite/layer_edit.h"

#include <math.h>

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
        (ptq_layer_channel_axis(layer) != 1 && !ptq_node_is(layer->node, "Gemm")))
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
    const bool has_bias = !ptq_node_is(layer->node, "MatMul");
    const bool multiplies = ptq_node_is(node, "Mul"), adds = ptq_node_is(node, "Add") && has_bias;
    const bool divides = ptq_node_is(node, "Div") && slot == 0;
    const bool subtracts = ptq_node_is(node, "Sub") && has_bias;

    if (!(multiplies || adds || divides || subtracts) ||
        !ptq_layer_matches_channels(layer, operand))
        return false;
    for (size_t i = 0; i < ptq_tensor_count(operand); i++)
        if (!isfinite(ptq_tensor_real(operand, i)) || (divides && ptq_tensor_real(operand, i) == 0))
            return false;
    for (size_t row = 0; row < map->rows; row++) {
        const double value = ptq_tensor_real(operand, row % ptq_tensor_count(operand));

        if (multiplies || divides)
            compose(map, row, multiplies ? value : 1 / value, 0);
        else if (adds)
            compose(map, row, 1, value);
        else
            compose(map, row, slot ? -1 : 1, slot ? value : -value);
    }
    return true;
}

/* Takes over the node that follows the layer, if that is affine in each channel. */
static bool absorb_next(const ptq_layer *layer, const affine *map)
{
    ptq_node *node = layer->node, *next = ptq_sole_consumer(node->outputs.items[0]);

    if (!next || next->graph != node->graph || !ptq_node_output(next, 0))
        return false;
    const size_t slot = node->outputs.items[0]->uses.items[0].slot;
    if (ptq_node_is(next, "BatchNormalization") ? !absorb_batch_norm(layer, next, map)
                                                : !absorb_arithmetic(layer, next, slot, map))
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

    if (!ptq_node_is(node, "Gemm"))
        return ptq_layer_is_plain(layer);
    return ptq_dtypes[layer->weights->constant->type].is_float &&
           (!ptq_node_input(node, 2) ||
            ptq_layer_matches_channels(layer, ptq_node_constant(node, 2)));
}

/* Weights stay on the grid that they learned, if its steps grow with them. */
static ptq_status scale_rows(ptq_layer *layer, const float *factors, ptq_error *err)
{
    const ptq_qtype *learned = layer->weights->learned;
    ptq_arena *arena = layer->node->graph->arena;
    ptq_qtype *scaled;

    PTQ_TRY(ptq_layer_scale(layer, NULL, factors, err));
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

static ptq_status fold_layer(ptq_layer *layer, ptq_arena *scratch, ptq_error *err)
{
    affine map = {.rows = layer->rows};

    PTQ_NEW(map.factors, scratch, map.rows, err);
    PTQ_TRY(ptq_layer_read_bias(layer, scratch, &map.bias, err));

    bool changed = absorb_gemm_factors(layer, &map);
    while (absorb_next(layer, &map))
        changed = true;
    if (!all_equal(map.factors, map.rows, 1))
        PTQ_TRY(scale_rows(layer, map.factors, err));
    if (changed && (ptq_node_input(layer->node, 2) || !all_equal(map.bias, map.rows, 0)))
        PTQ_TRY(ptq_layer_set_bias(layer, map.bias, err));
    return PTQ_OK;
}

ptq_status ptq_fold_affine(ptq_graph *graph, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph) {
        ptq_arena scratch = {0};
        ptq_layer layer;

        if (!ptq_layer_find(node, &layer) || !can_absorb(&layer))
            continue;
        const ptq_status status = fold_layer(&layer, &scratch, err);
        ptq_arena_free(&scratch);
        PTQ_TRY(status);
    }
    return ptq_graph_prune(graph, err);
}
