/* The gradient of Resize. */
#include "gradient/operator.h"
#include "gradient/tensors.h"
#include "ops/shape/resample/interpolate.h"

#include <string.h>

static void add_row(float *restrict to, const float *from, float weight, size_t length)
{
    for (size_t i = 0; i < length; i++)
        to[i] += weight * from[i];
}

/* Takes `gradient` back to the input's length along one axis. */
static ptq_status through_axis(const ptq_gradient_call *c, const ptq_resize *resize, int axis,
                               ptq_tensor *gradient, ptq_error *err)
{
    const ptq_resized_axis *resized = &resize->axes[axis];
    const size_t count = ptq_tap_count(&resize->how, resized);
    const ptq_axis_view v = ptq_view_along(gradient, axis);
    const float *from = gradient->data;
    ptq_filter_tap *taps;

    PTQ_NEW(taps, c->scratch, v.extent * count, err);
    ptq_resample_taps(&resize->how, resized, taps);
    gradient->shape.dims[axis] = resized->from;
    PTQ_TRY(ptq_tensor_alloc(gradient, c->scratch, err));
    for (size_t slab = 0; slab < v.outer; slab++) {
        float *to = (float *)gradient->data + slab * (size_t)resized->from * v.inner;

        for (const ptq_filter_tap *tap = taps; tap < taps + v.extent * count; from += v.inner)
            for (size_t i = 0; i < count; i++, tap++)
                add_row(to + (size_t)tap->source * v.inner, from, tap->weight, v.inner);
    }
    return PTQ_OK;
}

static ptq_status of_resize(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_tensor to = ptq_gradient_at(c, 0);
    ptq_tensor gradient = *c->result;
    ptq_call call;

    if (strcmp(ptq_attr_text(c->node, "mode", "nearest"), "nearest") == 0)
        return ptq_gradient_of_move(c, err);
    c->in[0].type = PTQ_F32;
    PTQ_TRY(ptq_operator_prepare(c, c->node, c->in, c->node->inputs.count, &call, err));

    const ptq_resize *resize = call.state;
    for (int axis = 0; axis < to.shape.rank; axis++)
        if (ptq_axis_is_resized(&resize->axes[axis]))
            PTQ_TRY(through_axis(c, resize, axis, &gradient, err));
    ptq_tensor_copy(&to, &gradient);
    return PTQ_OK;
}

static bool does_not_crop(const ptq_gradient_call *c)
{
    ptq_resampling how;
    ptq_error unused;

    return ptq_resampling_read(c->node, &how, &unused) == PTQ_OK && !ptq_resampling_crops(&how) &&
           ptq_move_can_be_traced(c);
}

const ptq_gradient_rule ptq_resize_gradients[] = {
    {"Resize", of_resize, .reads_others = true, .covers = does_not_crop},
    {0},
};
