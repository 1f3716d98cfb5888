/* The share of the float model's classes that are among the quantized model's first five. */
#include "check/metrics/metrics.h"

enum { KEPT, COUNTED };

static unsigned gives(const ptq_output_view *view)
{
    const bool ranks = view->kind == PTQ_KIND_CLASSES || view->kind == PTQ_KIND_TOKENS;

    return ranks && view->rule == PTQ_HIGHEST_SCORE && view->classes > 5 ? PTQ_GIVES(TOP5_AGREEMENT)
                                                                         : 0;
}

static ptq_record measure(const ptq_output_pair *pair)
{
    size_t counted = 0, kept = 0;

    for (size_t i = 0; i < pair->want_decisions.count; i++) {
        const int64_t class = ptq_decision_at(&pair->want_decisions, i);

        if (class == PTQ_NO_CLASS || class == pair->view->background)
            continue;
        counted++;
        kept += pair->got && ptq_is_in_top_five(&pair->got_decisions, i, class);
    }
    return (ptq_record){{(float)kept, (float)counted}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    figures->of[PTQ_OF_TOP5_AGREEMENT] = ptq_records_share(records, KEPT, COUNTED);
}

const ptq_metric ptq_top5_metric = {gives, measure, .conclude = conclude};
