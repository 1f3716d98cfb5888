/* The intersection over union of the two models' masks, over all samples and all classes but the
 * background. */
#include "check/metrics/metrics.h"

enum { INTERSECTION, UNION };

static unsigned gives(const ptq_output_view *view)
{
    return view->kind == PTQ_KIND_MASK ? PTQ_GIVES(IOU) : 0;
}

static ptq_record measure(const ptq_output_pair *pair)
{
    const int64_t background = ptq_background_of(pair->view);
    size_t both = 0, either = 0;

    for (size_t i = 0; i < pair->want_decisions.count; i++) {
        const int64_t want = ptq_decision_at(&pair->want_decisions, i);
        const int64_t got = pair->got ? ptq_decision_at(&pair->got_decisions, i) : PTQ_NO_CLASS;

        if (want == PTQ_NO_CLASS)
            continue;
        both += want == got && want != background;
        either += want != background;
        either += want != got && got != background && got != PTQ_NO_CLASS;
    }
    return (ptq_record){{(float)both, (float)either}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    figures->of[PTQ_OF_IOU] = ptq_records_share(records, INTERSECTION, UNION);
}

const ptq_metric ptq_iou_metric = {gives, measure, .conclude = conclude};
