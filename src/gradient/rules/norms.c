/* The gradients of normalizations at their data. */
#include "gradient/tensors.h"
#include "storage/rounding.h"

static float epsilon_of(const ptq_gradient_call *c)
{
    return ptq_attr_float(c->node, "epsilon", 1e-5F);
}

static void scale_result(const ptq_gradient_call *c, const ptq_tensor *factors)
{
    ptq_map_spans(c->kernels, c->result, (const ptq_tensor *[]){c->result, factors, NULL},
                  ptq_span_product);
}

/* Turns the gradient at each standardized row into that at the row of `x`. */
static ptq_status through_rows(const ptq_gradient_call *c, const ptq_tensor *gradient,
                               const ptq_tensor *x, size_t length, bool centres, ptq_error *err)
{
    const ptq_row_norm norm = {length, centres, .epsilon = epsilon_of(c)};
    const ptq_vector_kernels *kernels = &c->kernels->vector;
    const size_t count = ptq_tensor_count(x);
    float *unit;

    PTQ_NEW(unit, c->scratch, length, err);
    for (size_t first = 0; first < count; first += length) {
        float *g = (float *)gradient->data + first;
        const float inverse =
            (float)ptq_normalize_row(kernels, &norm, unit, (const float *)x->data + first)
                .inverse_deviation;
        const float shift = centres ? (float)(kernels->moments(g, length).sum / (double)length) : 0;
        const float along = ptq_row_dot(g, unit, length) / (float)length;

        for (size_t i = 0; i < length; i++)
            g[i] = (g[i] - shift - unit[i] * along) * inverse;
    }
    return PTQ_OK;
}

static ptq_status of_row_norm(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_shape *shape = &c->result->shape;
    int axis;

    PTQ_TRY(ptq_resolve_axis(ptq_attr_int(c->node, "axis", -1), shape->rank, &axis, err));
    scale_result(c, &c->in[1]);
    c->to[0] = c->result->data;
    return through_rows(c, c->result, c->in, ptq_shape_span(shape, axis, shape->rank),
                        ptq_node_is(c->node, "LayerNormalization"), err);
}

/* Multiplies by each channel's gain, over its deviation where `variances` is not NULL. */
static ptq_status scale_channels(const ptq_gradient_call *c, const float *variances, ptq_error *err)
{
    ptq_tensor factors = {PTQ_F32, .shape = c->result->shape};

    for (int axis = 0; axis < factors.shape.rank; axis++)
        factors.shape.dims[axis] = axis == 1 ? factors.shape.dims[axis] : 1;
    PTQ_TRY(ptq_tensor_alloc(&factors, c->scratch, err));

    /* Before opset 21, GroupNormalization had a gain for each group. */
    const size_t channels = ptq_tensor_count(&factors),
                 sharing = channels / ptq_tensor_count(&c->in[1]);
    const float epsilon = epsilon_of(c), *gains = c->in[1].data;
    for (size_t i = 0; i < channels; i++)
        ((float *)factors.data)[i] =
            gains[i / sharing] / (variances ? sqrtf(variances[i] + epsilon) : 1);
    scale_result(c, &factors);
    return PTQ_OK;
}

static ptq_status of_batch_norm(const ptq_gradient_call *c, ptq_error *err)
{
    enum { VARIANCES = 4 };

    c->to[0] = c->result->data;
    return scale_channels(c, c->in[VARIANCES].data, err);
}

/* In the plain layout, each group is one row. */
static ptq_status of_group_norm(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_shape *shape = &c->result->shape;
    const size_t groups = (size_t)ptq_attr_int(c->node, "num_groups", shape->dims[1]);
    const ptq_tensor to = ptq_gradient_at(c, 0);
    ptq_tensor gradient = *c->result, x = c->in[0];

    PTQ_TRY(scale_channels(c, NULL, err));
    PTQ_TRY(ptq_change_layout(&gradient, PTQ_PLAIN, c->scratch, err));
    PTQ_TRY(ptq_change_layout(&x, PTQ_PLAIN, c->scratch, err));
    PTQ_TRY(
        through_rows(c, &gradient, &x, ptq_shape_span(shape, 1, shape->rank) / groups, true, err));
    ptq_tensor_copy(&to, &gradient);
    return PTQ_OK;
}

static ptq_status of_unit_length(const ptq_gradient_call *c, ptq_error *err)
{
    const bool euclidean = ptq_attr_int(c->node, "p", 2) == 2;
    const float *x = c->in[0].data;
    float *g = c->to[0] = c->result->data;
    int axis;

    PTQ_TRY(ptq_resolve_axis(ptq_attr_int(c->node, "axis", -1), c->result->shape.rank, &axis, err));

    const ptq_axis_view v = ptq_view_along(c->result, axis);
    for (size_t line = 0; line < v.outer * v.inner; line++) {
        const size_t first = ptq_line_start(v, line), end = first + v.extent * v.inner;
        double total = 0, along = 0;

        for (size_t at = first; at < end; at += v.inner) {
            total += euclidean ? x[at] * x[at] : fabsf(x[at]);
            along += g[at] * x[at];
        }

        const float inverse = total > 0 ? (float)(1 / (euclidean ? sqrt(total) : total)) : 0;
        const float share = total > 0 ? (float)(along / total) : 0;
        for (size_t at = first; at < end; at += v.inner)
            g[at] = (g[at] - share * (euclidean ? x[at] : (float)((x[at] > 0) - (x[at] < 0)))) *
                    inverse;
    }
    return PTQ_OK;
}

#define READS_ALL .reads_own = PTQ_INPUT(0), .reads_others = true, .overwrites = true

const ptq_gradient_rule ptq_norm_gradients[] = {
    {"LayerNormalization", of_row_norm, READS_ALL},
    {"RMSNormalization", of_row_norm, READS_ALL},
    {"SimplifiedLayerNormalization", of_row_norm, READS_ALL},
    {"BatchNormalization", of_batch_norm, .reads_others = true, .overwrites = true},
    {"InstanceNormalization", of_group_norm, READS_ALL},
    {"GroupNormalization", of_group_norm, READS_ALL},
    {"LpNormalization", of_unit_length, READS_ALL},
    {0},
};
