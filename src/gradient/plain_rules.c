/* The gradients of layers, norms, activations and moves. */
#include "gradient/rule.h"

#include "ops/basis_change.h"
#include "ops/dense/strided_product.h"
#include "ops/layer.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

static const float *values_of(const ptq_tensor *tensor)
{
    return tensor->data;
}

static ptq_status pass_band(const ptq_gradient_call *c, const ptq_layer *layer, ptq_band band,
                            ptq_arena *arena, ptq_error *err)
{
    ptq_tensor rows;

    PTQ_TRY(ptq_read_changed_rows(c->node, layer->weights->constant, band, arena, &rows, err));
    return ptq_multiply_strided(
        c->kernels,
        (ptq_strided_product){ptq_tensor_count(c->result) / layer->rows, layer->columns, band.rows,
                              ptq_rows_at(values_of(c->result) + band.first, layer->rows),
                              ptq_rows_at(rows.data, layer->columns), c->to[0],
                              .accumulation = PTQ_ADD_TO},
        err);
}

/* A band of the weights at a time, so that they stay in their file. */
static ptq_status of_layer(const ptq_gradient_call *c, ptq_error *err)
{
    enum { BAND_ROWS = 256 };
    ptq_layer layer;

    if (!c->to[0] || !ptq_layer_find(c->node, &layer) || layer.axis || !ptq_layer_is_plain(&layer))
        return PTQ_OK;
    for (size_t first = 0; first < layer.rows; first += BAND_ROWS) {
        const ptq_band band = {first, PTQ_MIN((size_t)BAND_ROWS, layer.rows - first)};
        ptq_arena arena = {0};
        const ptq_status status = pass_band(c, &layer, band, &arena, err);

        ptq_arena_free(&arena);
        ptq_tensor_release(layer.weights->constant);
        PTQ_TRY(status);
    }
    return PTQ_OK;
}

static bool is_whole(const ptq_gradient_call *c, size_t slot)
{
    return c->to[slot] && ptq_tensor_count(&c->in[slot]) == ptq_tensor_count(c->result);
}

/* Also of a node that only relabels its input. */
static ptq_status of_sum(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t count = ptq_tensor_count(c->result);

    (void)err;
    for (size_t slot = 0; slot < 2; slot++)
        if (is_whole(c, slot))
            c->kernels->vector.binary(c->to[slot], c->to[slot], c->result->data, count,
                                      PTQ_BINARY_ADD, (ptq_bounds){-INFINITY, INFINITY});
    return PTQ_OK;
}

/* How far an operand moves on for each row of the result, and for each element of a row. */
typedef struct steps {
    size_t row, element;
} steps;

/* False unless it has all the result's rows or one for all. */
static bool find_steps(const ptq_gradient_call *c, size_t slot, steps *found)
{
    const size_t width = ptq_last_size(&c->in[slot]), rows = ptq_tensor_count(&c->in[slot]) / width;

    *found = (steps){rows > 1 ? width : 0, width > 1};
    return rows == 1 || rows == ptq_tensor_count(c->result) / ptq_last_size(c->result);
}

static ptq_status of_product(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t width = ptq_last_size(c->result), rows = ptq_tensor_count(c->result) / width;
    steps by[2];

    (void)err;
    if (!find_steps(c, 0, &by[0]) || !find_steps(c, 1, &by[1]))
        return PTQ_OK;
    for (size_t slot = 0; slot < 2; slot++)
        for (size_t row = 0; c->to[slot] && row < rows; row++) {
            const float *gradient = values_of(c->result) + row * width;
            const float *other = values_of(&c->in[!slot]) + row * by[!slot].row;
            float *to = c->to[slot] + row * by[slot].row;

            for (size_t i = 0; i < width; i++)
                to[i * by[slot].element] += gradient[i] * other[i * by[!slot].element];
        }
    return PTQ_OK;
}

static ptq_status of_bound(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t count =
        is_whole(c, 0) && ptq_tensor_count(&c->in[1]) == 1 ? ptq_tensor_count(c->result) : 0;
    const bool is_least = ptq_node_is(c->node, "Max");

    (void)err;
    for (size_t i = 0; i < count; i++)
        if ((values_of(&c->in[0])[i] > *values_of(&c->in[1])) == is_least)
            c->to[0][i] += values_of(c->result)[i];
    return PTQ_OK;
}

static float slope_of(ptq_function function, float x)
{
    if (function.kind == PTQ_UNARY_TANH)
        return 1 - tanhf(x) * tanhf(x);
    if (function.kind == PTQ_UNARY_SIGMOID)
        return 1 / (2 + expf(x) + expf(-x));
    if (function.kind == PTQ_UNARY_GELU)
        return erfcf(-x * (float)M_SQRT1_2) / 2 + x * expf(-x * x / 2) / sqrtf(2 * (float)M_PI);

    /* Of x * sigmoid(linear * x + cubic * x^3). */
    const float linear = function.alpha, cubic = function.beta * x * x;
    const float sigmoid = 1 / (1 + expf(-(linear + cubic) * x));
    return sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic);
}

static ptq_status of_activation(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t count = c->to[0] ? ptq_tensor_count(c->result) : 0;
    ptq_function function = {PTQ_UNARY_SWISH, .alpha = ptq_attr_float(c->node, "alpha", 1)};

    (void)err;
    if (strcmp(ptq_attr_text(c->node, "approximate", ""), "tanh") == 0)
        function = (ptq_function){PTQ_UNARY_GELU_TANH, PTQ_GELU_LINEAR, PTQ_GELU_CUBIC};
    else if (ptq_node_is(c->node, "Sigmoid"))
        function.kind = PTQ_UNARY_SIGMOID;
    else if (!ptq_node_is(c->node, "Swish"))
        function.kind = ptq_node_is(c->node, "Tanh") ? PTQ_UNARY_TANH : PTQ_UNARY_GELU;
    for (size_t i = 0; i < count; i++)
        c->to[0][i] += values_of(c->result)[i] * slope_of(function, values_of(&c->in[0])[i]);
    return PTQ_OK;
}

static void through_norm(const ptq_gradient_call *c, size_t first, size_t width, bool centres)
{
    const float *x = values_of(&c->in[0]) + first, *gain = c->in[1].data;
    const float *gradient = values_of(c->result) + first;
    double mean = 0, variance = ptq_attr_float(c->node, "epsilon", 1e-5F), shift = 0, along = 0;

    for (size_t i = 0; centres && i < width; i++) {
        mean += x[i] / (double)width;
        shift += gradient[i] * gain[i] / (double)width;
    }
    for (size_t i = 0; i < width; i++) {
        variance += (x[i] - mean) * (x[i] - mean) / (double)width;
        along += gradient[i] * gain[i] * (x[i] - mean) / (double)width;
    }
    for (size_t i = 0; i < width; i++)
        c->to[0][first + i] +=
            (float)((gradient[i] * gain[i] - shift - (x[i] - mean) * along / variance) /
                    sqrt(variance));
}

static ptq_status of_norm(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t width = ptq_last_size(c->result), count = ptq_tensor_count(c->result);

    (void)err;
    if (!c->to[0] || ptq_attr_int(c->node, "axis", -1) != -1 ||
        ptq_tensor_count(&c->in[1]) != width)
        return PTQ_OK;
    for (size_t first = 0; first < count; first += width)
        through_norm(c, first, width, ptq_node_is(c->node, "LayerNormalization"));
    return PTQ_OK;
}

/* Each of the result's last axis came from `start` on, or from the listed `places`. */
static void scatter(const ptq_gradient_call *c, const ptq_tensor *places, size_t start)
{
    const size_t from = ptq_last_size(c->result), to = ptq_last_size(&c->in[0]);

    for (size_t i = 0; c->to[0] && i < from; i++) {
        const size_t place = places ? (size_t)ptq_tensor_int(places, i) : start + i;

        for (size_t row = 0; place < to && row < ptq_tensor_count(c->result) / from; row++)
            c->to[0][row * to + place] += values_of(c->result)[row * from + i];
    }
}

/* Each text's row of the result is the mean of so many of its tokens, from `first` on. */
static void spread_over_tokens(const ptq_gradient_call *c, size_t first, size_t count)
{
    const size_t tokens = (size_t)c->in[0].shape.dims[1], width = ptq_last_size(c->result);

    for (size_t i = 0; i < ptq_tensor_count(c->result); i++)
        for (size_t token = first; token < first + count; token++)
            c->to[0][(i / width * tokens + token) * width + i % width] +=
                values_of(c->result)[i] / (float)count;
}

/* Whether it turns [batch, token, width] into [batch, width], by one constant number. */
static bool pools(const ptq_gradient_call *c)
{
    return c->to[0] && c->in[0].shape.rank == 3 && c->result->shape.rank == 2 && c->in[1].data &&
           ptq_tensor_count(&c->in[1]) == 1;
}

static ptq_status of_mean(const ptq_gradient_call *c, ptq_error *err)
{
    (void)err;
    if (pools(c) && ptq_tensor_int(&c->in[1], 0) == 1)
        spread_over_tokens(c, 0, (size_t)c->in[0].shape.dims[1]);
    return PTQ_OK;
}

static ptq_status of_unit_length(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t width = ptq_last_size(c->result), count = ptq_tensor_count(c->result);

    (void)err;
    if (!c->to[0] || ptq_attr_int(c->node, "axis", -1) != -1 || ptq_attr_int(c->node, "p", 2) != 2)
        return PTQ_OK;
    for (size_t first = 0; first < count; first += width) {
        const float *x = values_of(&c->in[0]) + first, *gradient = values_of(c->result) + first;
        const float energy = ptq_row_dot(x, x, width), along = ptq_row_dot(x, gradient, width);

        for (size_t i = 0; energy > 0 && i < width; i++)
            c->to[0][first + i] += (gradient[i] - x[i] * along / energy) / sqrtf(energy);
    }
    return PTQ_OK;
}

static ptq_status of_gather(const ptq_gradient_call *c, ptq_error *err)
{
    (void)err;
    if (ptq_attr_int(c->node, "axis", 0) == -1 && c->in[1].shape.rank == 1 && c->in[1].data)
        scatter(c, &c->in[1], 0);
    if (ptq_attr_int(c->node, "axis", 0) == 1 && pools(c)) {
        const int64_t token = ptq_tensor_int(&c->in[1], 0);

        spread_over_tokens(c, (size_t)(token < 0 ? token + c->in[0].shape.dims[1] : token), 1);
    }
    return PTQ_OK;
}

static ptq_status of_slice(const ptq_gradient_call *c, ptq_error *err)
{
    enum { STARTS = 1, AXES = 3, STEPS };

    (void)err;
    if (c->in[STARTS].data && c->in[AXES].data && ptq_tensor_count(&c->in[AXES]) == 1 &&
        ptq_tensor_int(&c->in[AXES], 0) == -1 && !c->in[STEPS].type)
        scatter(c, NULL, (size_t)ptq_tensor_int(&c->in[STARTS], 0));
    return PTQ_OK;
}

const ptq_gradient_rule ptq_plain_gradients[] = {
    {"Gemm", false, of_layer},
    {"Add", false, of_sum},
    {"Cast", false, of_sum},
    {"Reshape", false, of_sum},
    {"Mul", true, of_product},
    {"Max", true, of_bound},
    {"Min", true, of_bound},
    {"Gelu", true, of_activation},
    {"Sigmoid", true, of_activation},
    {"Swish", true, of_activation},
    {"Tanh", true, of_activation},
    {"LayerNormalization", true, of_norm},
    {"RMSNormalization", true, of_norm},
    {"LpNormalization", true, of_unit_length},
    {"ReduceMean", false, of_mean},
    {"Gather", false, of_gather},
    {"Slice", false, of_slice},
    {0},
};
