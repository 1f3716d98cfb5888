#include "ops/layer.h"

static bool describe_convolution(ptq_layer *layer, const ptq_shape *shape, bool transposed)
{
    const int64_t groups = ptq_attr_int(layer->node, "group", 1);

    if (shape->rank < 3 || groups < 1 || shape->dims[0] % groups)
        return false;
    const int64_t major = shape->dims[0] / groups, minor = shape->dims[1];
    const int64_t taps = (int64_t)ptq_shape_span(shape, 2, shape->rank);

    layer->convolves = true;
    layer->axis = transposed;
    layer->groups = (size_t)groups;
    layer->taps = (size_t)taps;
    layer->group_outputs = (size_t)(transposed ? minor : major);
    layer->group_inputs = (size_t)(transposed ? major : minor);
    layer->strides = (ptq_strides){{major * minor * taps, transposed ? taps : minor * taps, 1,
                                    transposed ? minor * taps : taps}};
    return true;
}

static bool describe_matrix(ptq_layer *layer, const ptq_shape *shape, int axis)
{
    if (shape->rank != 2)
        return false;
    layer->axis = axis;
    layer->groups = layer->taps = 1;
    layer->group_outputs = (size_t)shape->dims[axis];
    layer->group_inputs = (size_t)shape->dims[!axis];
    layer->strides = (ptq_strides){{0, axis ? 1 : shape->dims[1], 0, axis ? shape->dims[1] : 1}};
    return true;
}

bool ptq_layer_describe(ptq_node *node, ptq_weight_use use, ptq_value *weights, ptq_layer *layer)
{
    if (!use || !weights || !weights->constant || !ptq_tensor_count(weights->constant) ||
        !ptq_node_input(node, 0) || !ptq_node_output(node, 0))
        return false;
    const ptq_shape *shape = &weights->constant->shape;

    *layer = (ptq_layer){.node = node, .weights = weights};
    const bool found =
        use == PTQ_AS_FILTER || use == PTQ_AS_TRANSPOSED_FILTER
            ? describe_convolution(layer, shape, use == PTQ_AS_TRANSPOSED_FILTER)
            : describe_matrix(layer, shape,
                              use == PTQ_AS_MATRIX ||
                                  (use != PTQ_AS_LOOKUP && !ptq_attr_int(node, "transB", 0)));
    layer->rows = layer->groups * layer->group_outputs;
    layer->columns = layer->taps * layer->group_inputs;
    return found;
}

bool ptq_layer_find_any(const ptq_node *node, ptq_layer *layer)
{
    return ptq_node_has(node, PTQ_OP_IS_LAYER | PTQ_OP_SUMS_CODES) &&
           ptq_layer_describe((ptq_node *)node, ptq_traits_of(node)->weights.use,
                              ptq_node_input(node, 1), layer);
}

bool ptq_layer_find(ptq_node *node, ptq_layer *layer)
{
    return ptq_layer_describe(node, ptq_layer_use(node), ptq_node_input(node, 1), layer);
}

bool ptq_node_multiplies(const ptq_node *node)
{
    return ptq_node_has(node, PTQ_OP_IS_LAYER);
}

ptq_node *ptq_last_layer(const ptq_graph *graph)
{
    for (ptq_node *node = graph->last; node; node = node->previous)
        if (ptq_node_multiplies(node))
            return node;
    return graph->last;
}

bool ptq_layer_is_depthwise(const ptq_layer *layer)
{
    return layer->groups > 1 && layer->group_inputs == 1 && layer->group_outputs == 1;
}

bool ptq_layer_takes_bias(const ptq_layer *layer)
{
    return ptq_traits_of(layer->node)->weights.bias;
}

int ptq_layer_channel_axis(const ptq_layer *layer)
{
    return layer->convolves && !layer->node->channels_last ? 1 : -1;
}

ptq_status ptq_layer_window(const ptq_layer *layer, const ptq_shape *input, ptq_window *window,
                            ptq_error *err)
{
    const ptq_shape *filter = &layer->weights->constant->shape;
    const ptq_ints kernel = {filter->dims + 2, (size_t)filter->rank - 2};
    ptq_shape image = *input;

    for (int axis = 2; layer->node->channels_last && axis < input->rank; axis++)
        image.dims[axis] = input->dims[axis - 1];
    if (ptq_layer_use(layer->node) == PTQ_AS_FILTER)
        return ptq_window_read(layer->node, &image, kernel, window, err);
    return ptq_window_read_transposed(layer->node, &image, kernel, window, err);
}

static ptq_tensor rows_view(const ptq_layer *layer)
{
    return (ptq_tensor){.shape = ptq_layer_parts(layer)};
}

void ptq_layer_copy_rows(const ptq_layer *layer, const ptq_tensor *weights, void *rows)
{
    const ptq_tensor view = rows_view(layer);
    const ptq_strides strides = ptq_tensor_strides(&view);

    ptq_copy_strided(rows, &strides, weights->data, &layer->strides, &view.shape,
                     ptq_dtype_size(weights->type));
    ptq_tensor_release(weights);
}

ptq_status ptq_layer_read_rows(const ptq_layer *layer, ptq_arena *arena, float **rows,
                               ptq_error *err)
{
    ptq_tensor weights = *layer->weights->constant;

    /* A strided copy takes unaligned memory, so float32 needs no loading. */
    if (weights.type != PTQ_F32)
        PTQ_TRY(ptq_tensor_load(&weights, PTQ_F32, arena, &weights, err));
    PTQ_NEW(*rows, arena, layer->rows * layer->columns, err);
    ptq_layer_copy_rows(layer, &weights, *rows);
    return PTQ_OK;
}

/* Whether `constant` is one float, or one for each row along the axis `from_end` from its end. */
static bool lies_along(const ptq_layer *layer, const ptq_tensor *constant, int from_end)
{
    if (!constant || !ptq_dtypes[constant->type].is_float)
        return false;
    const ptq_shape *shape = &constant->shape;
    const size_t count = ptq_shape_count(shape);

    return count == 1 || (count == layer->rows && shape->rank >= from_end &&
                          shape->dims[shape->rank - from_end] == (int64_t)count);
}

bool ptq_layer_matches_channels(const ptq_layer *layer, const ptq_tensor *constant)
{
    /* A MatMul's output may be a vector, for all that we know here. */
    const int rank =
        ptq_layer_use(layer->node) == PTQ_AS_MATRIX ? 1 : layer->weights->constant->shape.rank;

    return lies_along(layer, constant, ptq_layer_channel_axis(layer) == 1 ? rank - 1 : 1) &&
           constant->shape.rank <= rank;
}

bool ptq_layer_matches_columns(const ptq_layer *layer, const ptq_tensor *constant)
{
    return lies_along(layer, constant, 1);
}

bool ptq_layer_is_plain(const ptq_layer *layer)
{
    const ptq_node *node = layer->node;
    const ptq_tensor *bias = ptq_node_constant(node, 2);

    if (!ptq_dtypes[layer->weights->constant->type].is_float || ptq_attr_int(node, "transA", 0) ||
        ptq_attr_float(node, "alpha", 1) != 1)
        return false;
    if (!bias)
        return !ptq_node_input(node, 2);
    if (layer->convolves)
        return ptq_tensor_count(bias) == layer->rows;
    return ptq_attr_float(node, "beta", 1) == 1 && ptq_layer_matches_channels(layer, bias);
}

ptq_status ptq_layer_spread_bias(const ptq_layer *layer, const ptq_tensor *given, ptq_arena *arena,
                                 float **bias, ptq_error *err)
{
    PTQ_NEW(*bias, arena, layer->rows, err);
    for (size_t row = 0; given && row < layer->rows; row++)
        (*bias)[row] = (float)ptq_tensor_real(given, row % ptq_tensor_count(given));
    return PTQ_OK;
}

ptq_status ptq_layer_read_bias(const ptq_layer *layer, ptq_arena *arena, float **bias,
                               ptq_error *err)
{
    return ptq_layer_spread_bias(layer, ptq_node_constant(layer->node, 2), arena, bias, err);
}
