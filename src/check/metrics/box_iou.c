/* How well the boxes of the clear detections that were kept overlap their partners. */
#include "check/metrics/metrics.h"

enum { IOU_SUM, PAIRS };

static unsigned gives(const ptq_output_view *view)
{
    return view->detector ? PTQ_GIVES(BOX_IOU) : 0;
}

static ptq_record measure(const ptq_output_pair *pair)
{
    const ptq_detection_tally *own = &pair->detections;

    return (ptq_record){{(float)own->iou_sum, (float)(own->clear - own->lost)}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    ptq_estimate *iou = &figures->of[PTQ_OF_BOX_IOU];

    *iou = ptq_records_ratio(records, IOU_SUM, PAIRS);
    iou->interval.low = iou->interval.low < 0 ? 0 : iou->interval.low;
    iou->interval.high = iou->interval.high > 1 ? 1 : iou->interval.high;
    /* A model that loses every box misses a requirement on their overlap. */
    if (!(ptq_records_sum(records, PAIRS) > 0) && figures->of[PTQ_OF_CLEAR_DETECTIONS].value > 0)
        iou->value = 0;
}

const ptq_metric ptq_box_iou_metric = {gives, measure, .conclude = conclude};
