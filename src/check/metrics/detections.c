/* The clear detections, counted as clear decisions are. */
#include "check/metrics/metrics.h"

static unsigned gives(const ptq_output_view *view)
{
    return view->detector ? PTQ_GIVES(DETECTIONS_KEPT) | PTQ_GIVES(CLEAR_DETECTIONS) |
                                PTQ_GIVES(DETECTIONS_LOST) | PTQ_GIVES(DETECTIONS_NEW)
                          : 0;
}

static ptq_record measure(const ptq_output_pair *pair)
{
    return ptq_kept_record(pair->detections.clear, pair->detections.lost, pair->detections.added);
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    figures->of[PTQ_OF_DETECTIONS_KEPT] =
        ptq_kept_share(records, &figures->of[PTQ_OF_CLEAR_DETECTIONS]);
}

const ptq_metric ptq_detections_metric = {gives, measure, .conclude = conclude};
