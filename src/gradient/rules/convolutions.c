/* The gradients of Conv and ConvTranspose at their images, channels-last throughout. */
#include "gradient/operator.h"
#include "gradient/taps.h"
#include "gradient/tensors.h"
#include "ops/dense/strided_product.h"

#include <string.h>

typedef struct convolution {
    const ptq_gradient_call *call;
    ptq_tensor filter;
    ptq_window window;
    size_t groups, inputs, outputs, taps; /* the channels are each group's */
    size_t positions;                     /* of the result */
} convolution;

static ptq_status describe(const ptq_gradient_call *c, bool transposed, convolution *v,
                           ptq_error *err)
{
    const ptq_shape *shape = &c->in[1].shape;
    const size_t groups = (size_t)ptq_attr_int(c->node, "group", 1);

    *v = (convolution){c,
                       .groups = groups,
                       .inputs = (size_t)c->in[0].shape.dims[1] / groups,
                       .outputs = (size_t)c->result->shape.dims[1] / groups,
                       .taps = ptq_shape_span(shape, 2, shape->rank),
                       .positions = ptq_tensor_count(c->result) / (size_t)c->result->shape.dims[1]};
    PTQ_TRY(ptq_tensor_load(&c->in[1], PTQ_F32, c->scratch, &v->filter, err));
    return (transposed ? ptq_window_read_transposed : ptq_window_read)(
        c->node, &c->in[0].shape, (ptq_ints){shape->dims + 2, (size_t)shape->rank - 2}, &v->window,
        err);
}

static int64_t reach_of(const ptq_window_axis *axis)
{
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* Runs Conv on the result's gradient, with the window's strides, dilations and pads. Pixels beyond
 * the image are dropped. */
static ptq_status convolve(const convolution *v, const ptq_tensor *filter, const ptq_window *window,
                           ptq_error *err)
{
    const size_t rank = (size_t)window->rank;
    int64_t strides[PTQ_WINDOW_AXES], dilations[PTQ_WINDOW_AXES], pads[2 * PTQ_WINDOW_AXES];
    ptq_attribute attributes[] = {{"group", PTQ_ATTR_INT, .integer = (int64_t)v->groups},
                                  {"strides", PTQ_ATTR_INTS, rank, .integers = strides},
                                  {"dilations", PTQ_ATTR_INTS, rank, .integers = dilations},
                                  {"pads", PTQ_ATTR_INTS, 2 * rank, .integers = pads}};
    const ptq_node node = {.op = "Conv",
                           .attributes = {attributes, .count = PTQ_COUNT(attributes)}};
    const ptq_tensor in[] = {*v->call->result, *filter}, to = ptq_gradient_at(v->call, 0);
    ptq_call call;

    for (size_t i = 0; i < rank; i++) {
        const ptq_window_axis *axis = &window->axes[PTQ_WINDOW_AXES - rank + i];

        strides[i] = axis->stride;
        dilations[i] = axis->dilation;
        pads[i] = axis->before;
        pads[rank + i] = axis->after;
    }
    PTQ_TRY(ptq_operator_prepare(v->call, &node, in, PTQ_COUNT(in), &call, err));
    call.out->data = ptq_shape_equal(&call.out->shape, &to.shape) ? to.data : NULL;
    PTQ_TRY(ptq_operator_run(&call, err));

    const ptq_strides views[] = {ptq_tensor_strides(&to), ptq_tensor_strides(call.out)};
    if (call.out->data != to.data)
        ptq_copy_strided(to.data, &views[0], call.out->data, &views[1], &to.shape, sizeof(float));
    return PTQ_OK;
}

/* Without strides, the gradient is a convolution too, unless that would need negative pads. */
static bool mirror_window(const ptq_window *window, ptq_window *mirrored)
{
    bool exists = true;

    *mirrored = *window;
    for (ptq_window_axis *a = mirrored->axes; a < mirrored->axes + PTQ_WINDOW_AXES; a++) {
        a->before = reach_of(a) - 1 - a->before;
        a->after = reach_of(a) - 1 - a->after;
        exists &= a->stride == 1 && a->before >= 0 && a->after >= 0;
    }
    return exists;
}

/* Inputs and outputs change places in the filter, and its taps are reversed. */
static ptq_status convolve_mirrored(const convolution *v, const ptq_window *window, ptq_error *err)
{
    const int64_t inputs = (int64_t)v->inputs, outputs = (int64_t)v->outputs,
                  taps = (int64_t)v->taps;
    const ptq_shape shape = {4, {(int64_t)v->groups, inputs, outputs, taps}};
    const ptq_strides to = ptq_tensor_strides(&(ptq_tensor){.shape = shape});
    ptq_tensor filter = {PTQ_F32, .shape = v->filter.shape};

    filter.shape.dims[0] = shape.dims[0] * inputs;
    filter.shape.dims[1] = outputs;
    PTQ_TRY(ptq_tensor_alloc(&filter, v->call->scratch, err));
    ptq_copy_strided(filter.data, &to, (const float *)v->filter.data + taps - 1,
                     &(ptq_strides){{to.of[0], taps, inputs * taps, -1}}, &shape, sizeof(float));
    return convolve(v, &filter, window, err);
}

/* The gradients at the patches of `count` positions, each as [channel][tap]. */
static ptq_status find_patches(const convolution *v, size_t first, size_t count, float *patches,
                               ptq_error *err)
{
    const size_t width = v->inputs * v->taps, channels = v->groups * v->outputs;
    const float *gradient = (const float *)v->call->result->data + first * channels;

    for (size_t group = 0; group < v->groups; group++)
        PTQ_TRY(ptq_multiply_strided(
            v->call->kernels,
            (ptq_strided_product){
                count, width, v->outputs, ptq_rows_at(gradient + group * v->outputs, channels),
                ptq_rows_at((const float *)v->filter.data + group * v->outputs * width, width),
                patches + group * width, .out_stride = v->groups * width},
            err));
    return PTQ_OK;
}

static void add_patch(const convolution *v, const ptq_window_taps *under, const float *patch)
{
    const size_t channels = v->groups * v->inputs, taps = v->taps;

    for (const ptq_window_tap *tap = under->items; tap < under->items + under->count; tap++) {
        float *restrict to = v->call->to[0] + tap->pixel * channels;
        const float *from = patch + tap->number;

        for (size_t i = 0; i < channels; i++)
            to[i] += from[i * taps];
    }
}

static ptq_status spread_patches(const convolution *v, ptq_error *err)
{
    enum { BLOCK = 192 };
    const size_t size = v->groups * v->inputs * v->taps;
    ptq_window_taps under;
    float *patches;

    PTQ_TRY(ptq_window_taps_start(&v->window, v->call->scratch, &under, err));
    PTQ_NEW(patches, v->call->scratch, PTQ_MIN(v->positions, (size_t)BLOCK) * size, err);
    for (size_t first = 0; first < v->positions; first += BLOCK) {
        const size_t count = PTQ_MIN((size_t)BLOCK, v->positions - first);

        PTQ_TRY(find_patches(v, first, count, patches, err));
        for (size_t i = 0; i < count; i++) {
            ptq_window_taps_next(&under);
            add_patch(v, &under, patches + i * size);
        }
    }
    return PTQ_OK;
}

static ptq_status spread_depthwise(const convolution *v, ptq_error *err)
{
    const size_t channels = v->groups;
    ptq_window_taps under;
    float *weights; /* [tap][channel] */

    PTQ_TRY(ptq_window_taps_start(&v->window, v->call->scratch, &under, err));
    PTQ_NEW(weights, v->call->scratch, v->taps * channels, err);
    for (size_t channel = 0; channel < channels; channel++)
        for (size_t tap = 0; tap < v->taps; tap++)
            weights[tap * channels + channel] =
                ((const float *)v->filter.data)[channel * v->taps + tap];
    for (size_t position = 0; position < v->positions; position++) {
        const float *gradient = (const float *)v->call->result->data + position * channels;

        ptq_window_taps_next(&under);
        for (const ptq_window_tap *tap = under.items; tap < under.items + under.count; tap++) {
            float *restrict to = v->call->to[0] + tap->pixel * channels;
            const float *factors = weights + tap->number * channels;

            for (size_t i = 0; i < channels; i++)
                to[i] += gradient[i] * factors[i];
        }
    }
    return PTQ_OK;
}

static ptq_status of_convolution(const ptq_gradient_call *c, ptq_error *err)
{
    /* With fewer, packing the mirrored filter costs more than Winograd's method saves. */
    enum { MANY_POSITIONS = 256 };
    ptq_window mirrored;
    convolution v;

    PTQ_TRY(describe(c, false, &v, err));
    if (mirror_window(&v.window, &mirrored)) {
        if (v.taps == 1 && v.groups == 1)
            return find_patches(&v, 0, v.positions, c->to[0], err);
        if (v.groups > 1 || v.positions >= MANY_POSITIONS)
            return convolve_mirrored(&v, &mirrored, err);
    }
    memset(c->to[0], 0, ptq_tensor_count(c->in) * sizeof(float));
    return v.inputs == 1 && v.outputs == 1 ? spread_depthwise(&v, err) : spread_patches(&v, err);
}

static ptq_status of_transposed(const ptq_gradient_call *c, ptq_error *err)
{
    convolution v;

    PTQ_TRY(describe(c, true, &v, err));
    for (ptq_window_axis *a = v.window.axes; a < v.window.axes + PTQ_WINDOW_AXES; a++)
        a->after = PTQ_MAX((a->in - 1) * a->stride + reach_of(a) - a->before - a->out, 0);
    return convolve(&v, &v.filter, &v.window, err);
}

const ptq_gradient_rule ptq_convolution_gradients[] = {
    {"Conv", of_convolution, .reads_others = true, .overwrites = true},
    {"ConvTranspose", of_transposed, .reads_others = true, .overwrites = true},
    {0},
};
