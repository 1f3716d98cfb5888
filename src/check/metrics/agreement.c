/* The share of the float model's decisions that the quantized one makes too. Where both choose the
 * background, or the float model has NaN, nothing counts. */
#include "check/metrics/metrics.h"

#include <math.h>

/* The last is the one class that the float model chose throughout, or else NaN. */
enum { KEPT, COUNTED, SOLE_CLASS };

static unsigned gives(const ptq_output_view *view)
{
    return view->rule == PTQ_DECIDES_NOTHING ? 0 : PTQ_GIVES(AGREEMENT);
}

static ptq_record measure(const ptq_output_pair *pair)
{
    size_t counted = 0, kept = 0;
    float sole = 0;

    for (size_t i = 0; i < pair->want_decisions.count; i++) {
        const int64_t before = ptq_decision_at(&pair->want_decisions, i);

        if (before == PTQ_NO_CLASS)
            continue;
        const bool same = pair->got && ptq_decision_at(&pair->got_decisions, i) == before;
        if (same && before == pair->view->background)
            continue;
        sole = !counted++ || sole == (float)before ? (float)before : NAN;
        kept += same;
    }
    return (ptq_record){{(float)kept, (float)counted, sole}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    const ptq_record *first = NULL;

    figures->of[PTQ_OF_AGREEMENT] = ptq_records_share(records, KEPT, COUNTED);
    figures->decides_alike = ptq_records_sum(records, COUNTED) > 1;
    for (const ptq_record *r = records->items; r < records->items + records->count; r++)
        if (r->terms[COUNTED] > 0) {
            first = first ? first : r;
            figures->decides_alike &= r->terms[SOLE_CLASS] == first->terms[SOLE_CLASS];
        }
}

const ptq_metric ptq_agreement_metric = {gives, measure, .conclude = conclude};
