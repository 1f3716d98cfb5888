#include "check/decisions.h"

#include <math.h>

int64_t ptq_background_of(const ptq_output_view *view)
{
    if (view->rule == PTQ_OVER_THRESHOLD ||
        (view->is_binary_map && view->background == PTQ_NO_CLASS))
        return 0;
    return view->background;
}

ptq_status ptq_scores_of(const ptq_output_view *view, const ptq_tensor *output, ptq_arena *arena,
                         ptq_tensor *scores, ptq_error *err)
{
    const ptq_score_slice *slice = &view->slice;
    const int axis = output->shape.rank + view->axis;

    *scores = *output;
    if (!slice->count)
        return PTQ_OK;

    const size_t width = axis < 0 ? 0 : (size_t)output->shape.dims[axis];
    if (width < slice->first + slice->count || width <= slice->objectness)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "an output of shape %s lacks the channels %zu to %zu, which hold its "
                        "scores on other samples; give its kind under outputs",
                        ptq_shape_print(&output->shape).text, slice->first,
                        slice->first + slice->count - 1);
    scores->shape.dims[axis] = (int64_t)slice->count;
    PTQ_TRY(ptq_tensor_alloc(scores, arena, err));

    const size_t stride = ptq_shape_span(&output->shape, axis + 1, output->shape.rank);
    const float *end = (const float *)output->data + ptq_tensor_count(output);
    float *to = scores->data;
    for (const float *from = output->data; from < end; from += width * stride)
        for (size_t channel = slice->first; channel < slice->first + slice->count; channel++)
            for (size_t i = 0; i < stride; i++)
                *to++ = from[channel * stride + i] *
                        (slice->has_objectness ? from[slice->objectness * stride + i] : 1);
    return PTQ_OK;
}

ptq_decisions ptq_decisions_of(const ptq_output_view *view, const ptq_tensor *scores)
{
    const ptq_shape *shape = &scores->shape;
    const int axis = shape->rank + view->axis;
    ptq_decisions decisions = {view, scores->data, .count = ptq_tensor_count(scores)};

    if (view->rule == PTQ_DECIDES_NOTHING || (view->rule == PTQ_HIGHEST_SCORE && axis < 0)) {
        decisions.count = 0;
    } else if (view->rule == PTQ_OVER_THRESHOLD) {
        decisions.classes = 2;
    } else if (view->rule == PTQ_HIGHEST_SCORE && decisions.count) {
        decisions.classes = (size_t)shape->dims[axis];
        decisions.stride = ptq_shape_span(shape, axis + 1, shape->rank);
        decisions.count /= decisions.classes;
    }
    return decisions;
}

const float *ptq_scores_at(const ptq_decisions *decisions, size_t index)
{
    const size_t stride = decisions->stride;

    return decisions->values + index / stride * stride * decisions->classes + index % stride;
}

static int64_t highest_score(const ptq_decisions *decisions, size_t index)
{
    const size_t stride = decisions->stride;
    const float *scores = ptq_scores_at(decisions, index);
    int64_t best = PTQ_NO_CLASS;
    float highest = -INFINITY;

    for (size_t i = 0; i < decisions->classes; i++)
        if (scores[i * stride] > highest) {
            best = (int64_t)i;
            highest = scores[i * stride];
        }
    return best;
}

ptq_status ptq_decisions_settle(ptq_decisions *decisions, ptq_arena *arena, ptq_error *err)
{
    int64_t *highest;

    if (decisions->view->rule != PTQ_HIGHEST_SCORE)
        return PTQ_OK;
    PTQ_NEW(highest, arena, decisions->count, err);
    for (size_t i = 0; i < decisions->count; i++)
        highest[i] = highest_score(decisions, i);
    decisions->highest = highest;
    return PTQ_OK;
}

int64_t ptq_decision_at(const ptq_decisions *decisions, size_t index)
{
    if (decisions->view->rule == PTQ_HIGHEST_SCORE)
        return decisions->highest ? decisions->highest[index] : highest_score(decisions, index);

    const float value = decisions->values[index];
    if (decisions->view->rule == PTQ_OVER_THRESHOLD)
        return isnan(value) ? PTQ_NO_CLASS : value > decisions->view->threshold;
    return fabsf(value) < 0x1p62F ? llrintf(value) : PTQ_NO_CLASS;
}

bool ptq_is_in_top_five(const ptq_decisions *decisions, size_t index, int64_t class)
{
    const float *scores = ptq_scores_at(decisions, index);
    const size_t own = (size_t) class, stride = decisions->stride;
    size_t ahead = 0;

    if (decisions->highest && decisions->highest[index] == class)
        return true;
    if (own >= decisions->classes || isnan(scores[own * stride]))
        return false;
    for (size_t i = 0; i < decisions->classes; i++)
        ahead += i < own ? scores[i * stride] >= scores[own * stride]
                         : scores[i * stride] > scores[own * stride];
    return ahead < 5;
}
