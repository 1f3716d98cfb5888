#include "search/gradients/task_seed.h"

#include "base/hash.h"
#include "check/task_view.h"

#include <math.h>

/* The values along the class axis at one place. */
typedef struct row {
    const float *values;
    float *gradient;
    size_t width, stride;
    uint64_t key;
} row;

bool ptq_view_has_gradient(const ptq_output_view *view)
{
    return view->rule != PTQ_IS_LABEL && !view->has_chosen_rows;
}

static bool goes_by_scores(const ptq_output_view *view, const ptq_shape *shape)
{
    return view->rule == PTQ_OVER_THRESHOLD ||
           (view->rule == PTQ_HIGHEST_SCORE && shape->rank + view->axis >= 0 &&
            (view->logits || ptq_background_of(view) != PTQ_NO_CLASS));
}

ptq_status ptq_task_seed_make(const ptq_output_view *view, const ptq_tensor *output,
                              ptq_arena *scratch, ptq_task_seed *seed, ptq_error *err)
{
    ptq_output_pair pair;
    ptq_energy plain;

    *seed = (ptq_task_seed){view, .output = output};
    if (view->is_state || !ptq_view_has_gradient(view))
        return PTQ_OK;
    PTQ_TRY(ptq_output_pair_make(view, output, output, scratch, &pair, err));
    ptq_plain_energy(&pair, &plain);
    seed->signal = ptq_task_energy(&pair, plain).signal;
    if (!goes_by_scores(view, &output->shape))
        seed->plain_slope = 1;
    else if (view->slice.count && plain.signal > 0)
        seed->plain_slope = (float)sqrt(seed->signal / plain.signal);
    return PTQ_OK;
}

static float sign_at(uint64_t key, size_t index)
{
    return ptq_hash_pair(key, index) & 1 ? 1 : -1;
}

/* Smaller slopes would lead to subnormal numbers, which are slow. */
static float slope_of_sigmoid(float logit)
{
    const float odds = fabsf(logit) < 20 ? expf(-fabsf(logit)) : 0;

    return odds / ((1 + odds) * (1 + odds));
}

/* A softmax does not see what all of its logits have in common. */
static float common_sign(const row *r, size_t first, size_t end)
{
    float sum = 0, count = 0;

    for (size_t i = first; i < end; i++)
        if (isfinite(r->values[i * r->stride])) {
            sum += sign_at(r->key, i);
            count++;
        }
    return count > 0 ? sum / count : 0;
}

static void add_scores(const ptq_output_view *view, const row *r, float scale)
{
    const ptq_score_slice *slice = &view->slice;
    const size_t first = slice->first, end = slice->count ? first + slice->count : r->width;
    const float objectness = slice->has_objectness ? r->values[slice->objectness * r->stride] : 1;
    const bool competes = view->rule == PTQ_HIGHEST_SCORE;
    const float common = competes && view->logits ? common_sign(r, first, end) : 0;
    const int64_t unseen = competes && !view->logits ? ptq_background_of(view) : PTQ_NO_CLASS;

    for (size_t i = first; i < end; i++) {
        const float value = r->values[i * r->stride], score = value * objectness;

        if (!isfinite(score) || (int64_t)(i - first) == unseen)
            continue;

        const float slope = !competes && view->logits ? slope_of_sigmoid(score) : 1;
        const float at_score = scale * slope * (sign_at(r->key, i) - common);
        r->gradient[i * r->stride] += at_score * objectness;
        if (slice->has_objectness)
            r->gradient[slice->objectness * r->stride] += at_score * value;
    }
}

void ptq_task_seed_draw(const ptq_task_seed *seed, uint64_t key, float scale, float *gradient)
{
    const ptq_output_view *view = seed->view;
    const ptq_shape *shape = &seed->output->shape;
    const float *values = seed->output->data;
    const size_t count = ptq_tensor_count(seed->output);

    for (size_t i = 0; i < count; i++)
        gradient[i] = isfinite(values[i]) ? scale * seed->plain_slope * sign_at(key, i) : 0;
    if (seed->signal == 0 || !goes_by_scores(view, shape))
        return;

    const int axis = shape->rank + view->axis;
    const bool has_rows = view->slice.count || view->rule == PTQ_HIGHEST_SCORE;
    const size_t width = has_rows ? (size_t)shape->dims[axis] : count;
    const size_t stride = has_rows ? ptq_shape_span(shape, axis + 1, shape->rank) : 1;
    for (size_t block = 0; block < count; block += width * stride)
        for (size_t at = block; at < block + stride; at++)
            add_scores(view,
                       &(row){values + at, gradient + at, width, stride, ptq_hash_pair(~key, at)},
                       scale);
}
