/* MediaPipe's pool that notes where each maximum was, and the unpooling that puts values back
 * there. Images have their channels last, windows do not overlap, and a place within one is a
 * float. */
#include "ops/arguments.h"
#include "ops/families.h"

#include <float.h>

enum { BATCH, HEIGHT, WIDTH, CHANNELS, RANK };
enum { LONGEST_WINDOW = 1024 };

/* A whole number of steps, plus this, is safe to truncate. */
static const float place_margin = 0.1F;

static ptq_status window_accepts(const ptq_node *node, ptq_error *err)
{
    const ptq_ints window = ptq_attr_ints(node, "kernel_shape");

    if (window.count != 2 || PTQ_MIN(window.items[0], window.items[1]) < 1 ||
        PTQ_MAX(window.items[0], window.items[1]) > LONGEST_WINDOW)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it needs strides as long as its window, and no fused activation");
    return PTQ_OK;
}

static int64_t window_along(const ptq_call *call, int axis)
{
    return ptq_attr_ints(call->node, "kernel_shape").items[axis - HEIGHT];
}

static ptq_status expect_image(ptq_call *call, ptq_error *err)
{
    ptq_shape_like_input(call, PTQ_F32);
    PTQ_TRY(ptq_expect_type(call, 0, PTQ_F32, err));
    return ptq_expect_rank(call, 0, RANK, RANK, err);
}

/* Calls `visit` for each pixel of `large` that lies in a window, with the place within that. */
typedef void visitor(const ptq_call *call, size_t large_at, size_t small_at, int place);

static void walk_windows(const ptq_call *call, const ptq_shape *large, const ptq_shape *small,
                         visitor *visit)
{
    const int64_t high = window_along(call, HEIGHT), wide = window_along(call, WIDTH);
    const int64_t *in = large->dims, *out = small->dims;
    const int64_t top = PTQ_MAX(out[HEIGHT] * high - in[HEIGHT], 0) / 2;
    const int64_t left = PTQ_MAX(out[WIDTH] * wide - in[WIDTH], 0) / 2;

    for (int64_t pixel = 0; pixel < in[BATCH] * in[HEIGHT] * in[WIDTH]; pixel++) {
        const int64_t x = pixel % in[WIDTH] + left, y = pixel / in[WIDTH] % in[HEIGHT] + top;
        const int64_t row = pixel / in[WIDTH] / in[HEIGHT] * out[HEIGHT] + y / high;

        if (y / high < out[HEIGHT] && x / wide < out[WIDTH])
            visit(call, (size_t)(pixel * in[CHANNELS]),
                  (size_t)((row * out[WIDTH] + x / wide) * in[CHANNELS]),
                  (int)(y % high * wide + x % wide));
    }
}

static ptq_status pool_accepts(const ptq_node *node, ptq_error *err)
{
    if (node->outputs.count != 2)
        return ptq_fail(err, PTQ_ERR_MODEL, "it needs two outputs");
    return window_accepts(node, err);
}

static ptq_status pool_infer(ptq_call *call, ptq_error *err)
{
    const bool pads = ptq_attr_int(call->node, "pads_same", 0);

    PTQ_TRY(expect_image(call, err));
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        int64_t *length = &call->out->shape.dims[axis];

        *length = (*length + (pads ? window_along(call, axis) - 1 : 0)) / window_along(call, axis);
    }
    call->out[1] = call->out[0];
    return PTQ_OK;
}

static void keep_maxima(const ptq_call *call, size_t large_at, size_t small_at, int place)
{
    const float *x = (const float *)call->in[0]->data + large_at;
    float *maxima = (float *)call->out[0].data + small_at;
    float *places = (float *)call->out[1].data + small_at;

    for (int64_t c = 0; c < call->out->shape.dims[CHANNELS]; c++) {
        places[c] = x[c] > maxima[c] ? (float)place + place_margin : places[c];
        maxima[c] = x[c] > maxima[c] ? x[c] : maxima[c];
    }
}

static ptq_status pool_run(ptq_call *call, ptq_error *err)
{
    (void)err;
    for (size_t i = 0, count = ptq_tensor_count(call->out); i < count; i++) {
        ((float *)call->out[0].data)[i] = -FLT_MAX;
        ((float *)call->out[1].data)[i] = place_margin;
    }
    walk_windows(call, &call->in[0]->shape, &call->out->shape, keep_maxima);
    return PTQ_OK;
}

static ptq_status unpool_infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(expect_image(call, err));
    PTQ_TRY(ptq_expect_type(call, 1, PTQ_F32, err));
    PTQ_TRY(ptq_expect_count(call, 1, ptq_tensor_count(call->in[0]), err));
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        call->out->shape.dims[axis] *= window_along(call, axis);
    return PTQ_OK;
}

static void put_back(const ptq_call *call, size_t large_at, size_t small_at, int place)
{
    const float *x = (const float *)call->in[0]->data + small_at;
    const float *places = (const float *)call->in[1]->data + small_at;
    float *y = (float *)call->out->data + large_at;

    for (int64_t c = 0; c < call->out->shape.dims[CHANNELS]; c++)
        y[c] = places[c] >= (float)place && places[c] < (float)(place + 1) ? x[c] : 0;
}

static ptq_status unpool_run(ptq_call *call, ptq_error *err)
{
    (void)err;
    walk_windows(call, &call->out->shape, &call->in[0]->shape, put_back);
    return PTQ_OK;
}

const ptq_op ptq_argmax_pool_ops[] = {
    {"tflite.custom.MaxPoolingWithArgmax2D", .traits.flags = PTQ_OP_HIDES_NAN, .min_inputs = 1,
     .max_inputs = 1, .max_outputs = 2, .accepts = pool_accepts, .infer = pool_infer,
     .run = pool_run},
    {"tflite.custom.MaxUnpooling2D", .min_inputs = 2, .max_inputs = 2, .accepts = window_accepts,
     .infer = unpool_infer, .run = unpool_run},
    {0},
};
