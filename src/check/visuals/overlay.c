#include "check/visuals/overlay.h"

#include <math.h>

static ptq_status find_boxes(const ptq_compared_sample *seen, size_t image, ptq_overlay *overlay,
                             ptq_error *err)
{
    const ptq_detector_run *run = seen->detector_run;
    ptq_matching m;

    PTQ_TRY(ptq_match_detections(run, image, run->detector->threshold, seen->scratch, &m, err));

    const ptq_detection_tally *t = &m.tally;
    const double iou = t->iou_sum / (double)(t->clear - t->lost);
    /* A moved box counts for less than any that is lost. */
    *overlay = (ptq_overlay){(double)(t->lost + t->added) + (isnan(iou) ? 0 : 1 - iou),
                             t->clear,
                             t->lost,
                             t->added,
                             iou,
                             .boxes = m};
    return PTQ_OK;
}

/* How a mask's decisions are ordered. Under a threshold, a pixel may have several. */
typedef struct mask_form {
    ptq_image_size size;
    size_t channels;
    bool channels_last;
} mask_form;

static bool find_form(const ptq_output_pair *pair, size_t images, mask_form *form)
{
    const ptq_shape *shape = &pair->want->shape;
    const int class_axis = shape->rank + pair->view->axis;
    size_t sides[PTQ_MAX_RANK], count = 0, long_axes = 0;

    for (int axis = images > 1; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] > 1;
    for (int axis = images > 1; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1 && (axis != class_axis || long_axes == 2))
            sides[count++] = (size_t)shape->dims[axis];
    if (pair->view->kind != PTQ_KIND_MASK || !pair->got || count != 2)
        return false;
    *form = (mask_form){{sides[0], sides[1]},
                        pair->want_decisions.count / (images * sides[0] * sides[1]),
                        class_axis == shape->rank - 1};
    return form->channels;
}

static ptq_pixel_outcome outcome_at(const ptq_output_pair *pair, size_t index)
{
    const int64_t background = ptq_background_of(pair->view);
    const int64_t want = ptq_decision_at(&pair->want_decisions, index);
    const int64_t got = ptq_decision_at(&pair->got_decisions, index);

    if (want == PTQ_NO_CLASS)
        return PTQ_PIXEL_BACKGROUND;
    if (want == got)
        return want == background ? PTQ_PIXEL_BACKGROUND : PTQ_PIXEL_KEPT;
    if (want == background)
        return got == PTQ_NO_CLASS ? PTQ_PIXEL_BACKGROUND : PTQ_PIXEL_NEW;
    return got == background || got == PTQ_NO_CLASS ? PTQ_PIXEL_LOST : PTQ_PIXEL_CHANGED;
}

static ptq_status find_mask(const ptq_output_pair *pair, const mask_form *form, size_t image,
                            ptq_overlay *overlay, ptq_error *err)
{
    const size_t pixels = form->size.height * form->size.width, channels = form->channels;
    size_t counts[PTQ_PIXEL_OUTCOMES] = {0};
    uint8_t *mask;

    PTQ_NEW(mask, pair->scratch, pixels, err);
    for (size_t i = 0; i < pixels * channels; i++) {
        const ptq_pixel_outcome outcome = outcome_at(pair, image * pixels * channels + i);
        uint8_t *pixel = &mask[form->channels_last ? i / channels : i % pixels];

        counts[outcome]++;
        *pixel = (uint8_t)PTQ_MAX(*pixel, outcome);
    }

    const size_t lost = counts[PTQ_PIXEL_LOST] + counts[PTQ_PIXEL_CHANGED];
    const size_t added = counts[PTQ_PIXEL_NEW] + counts[PTQ_PIXEL_CHANGED];
    const size_t kept = counts[PTQ_PIXEL_KEPT];
    *overlay = (ptq_overlay){(double)(lost + added) / (double)pixels,
                             kept + lost,
                             lost,
                             added,
                             (double)kept / (double)(kept + lost + added),
                             .mask_size = form->size,
                             .mask = mask};
    return PTQ_OK;
}

ptq_status ptq_overlay_find(const ptq_compared_sample *seen, size_t outputs, size_t images,
                            size_t image, ptq_overlay *overlay, ptq_error *err)
{
    mask_form form;

    *overlay = (ptq_overlay){0};
    if (seen->detector_run)
        return find_boxes(seen, image, overlay, err);
    for (size_t i = 0; i < outputs; i++)
        if (find_form(&seen->pairs[i], images, &form))
            return find_mask(&seen->pairs[i], &form, image, overlay, err);
    return PTQ_OK;
}
