/* The clear decisions: those that stay over their threshold, less the clear ones that are new. A
 * score that hovers at the threshold changes sides under any noise, and counts for neither. */
#include "check/metrics/metrics.h"

#include <math.h>

/* For the interval, a sample with more wrong decisions than clear ones has as many trials. */
enum { CLEAR, LOST, RIGHT, TRIALS, AT_RISK };

typedef struct counts {
    size_t clear, lost, new;
    double at_risk;
} counts;

static unsigned gives(const ptq_output_view *view)
{
    if (view->rule != PTQ_HIGHEST_SCORE && view->rule != PTQ_OVER_THRESHOLD)
        return 0;
    return PTQ_GIVES(DECISIONS_KEPT) | PTQ_GIVES(CLEAR_DECISIONS) | PTQ_GIVES(DECISIONS_LOST) |
           PTQ_GIVES(DECISIONS_NEW) | PTQ_GIVES(DECISIONS_AT_RISK);
}

/* A score's distance from the threshold in logits, in which an error is about as large anywhere. */
static float logit_over_threshold(const ptq_output_view *view, float score)
{
    const float chance = (score - view->zero) / (view->one - view->zero);
    const float threshold = (view->threshold - view->zero) / (view->one - view->zero);

    if (view->logits && view->rule == PTQ_OVER_THRESHOLD)
        return score - view->threshold;
    return logf(fmaxf(chance, 1e-9F) / fmaxf(1 - chance, 1e-9F) * (1 - threshold) / threshold);
}

/* The chance that this error would have changed a clear decision, had the score been anywhere near
 * the threshold. Few scores cross it, but many come near, so their sum is far less noisy. */
static double risk_of(const ptq_output_view *view, float want, float got)
{
    const float near = 2.2F; /* from 0.1 to 0.9, about a threshold of 0.5 */
    const float margin = logit_over_threshold(view, view->clear);
    const float a = logit_over_threshold(view, want), b = logit_over_threshold(view, got);
    const float low = fminf(a, b) + margin / 2, high = fmaxf(a, b) - margin / 2;

    if (!(high > low && high > -near && low < near))
        return 0;
    return 1 / (1 + expf(-high)) - 1 / (1 + expf(-low));
}

static void count_score(const ptq_output_view *view, float want, float got, counts *c)
{
    c->clear += want > view->clear;
    c->lost += want > view->clear && !(got > view->threshold);
    c->new += got > view->clear &&want <= view->threshold;
    if (want > view->near || got > view->near)
        c->at_risk += risk_of(view, want, got);
}

/* The one class that can have over half of a softmax. */
typedef struct winner {
    int64_t class;
    float chance;
} winner;

/* A softmax's divisor, with the highest logit taken off. */
static double sum_of_powers(const ptq_vector_kernels *kernels, const ptq_decisions *decisions,
                            const float *logits, float highest)
{
    enum { CHUNK = 1024 };
    const bool many = kernels && decisions->stride == 1 && decisions->classes >= CHUNK;
    float powers[CHUNK];
    double total = 0;

    for (size_t i = 0; !many && i < decisions->classes; i++)
        total += expf(logits[i * decisions->stride] - highest);
    for (size_t first = 0; many && first < decisions->classes; first += CHUNK) {
        const size_t count = PTQ_MIN(decisions->classes - first, (size_t)CHUNK);

        kernels->unary(powers, logits + first, count,
                       (ptq_function){.kind = PTQ_UNARY_EXP, .alpha = highest});
        total += kernels->moments(powers, count).sum;
    }
    return total;
}

static winner winner_at(const ptq_vector_kernels *kernels, const ptq_decisions *decisions,
                        size_t row)
{
    const int64_t class = decisions->values ? ptq_decision_at(decisions, row) : PTQ_NO_CLASS;

    if (class == PTQ_NO_CLASS || class == ptq_background_of(decisions->view))
        return (winner){PTQ_NO_CLASS, 0};

    const float *logits = ptq_scores_at(decisions, row);
    const float highest = logits[(size_t) class * decisions->stride];
    return (winner){class, (float)(1 / sum_of_powers(kernels, decisions, logits, highest))};
}

static void count_logits(const ptq_output_pair *pair, size_t row, counts *c)
{
    const winner want = winner_at(pair->kernels, &pair->want_decisions, row);
    const winner got = winner_at(pair->kernels, &pair->got_decisions, row);

    count_score(pair->view, want.chance, got.class == want.class ? got.chance : 0, c);
    if (got.class != want.class)
        count_score(pair->view, 0, got.chance, c);
}

static void count_probabilities(const ptq_output_pair *pair, size_t row, counts *c)
{
    const ptq_decisions *decisions = &pair->want_decisions;
    const float *want = ptq_scores_at(decisions, row);
    const float *got = pair->got ? ptq_scores_at(&pair->got_decisions, row) : NULL;

    for (size_t class = 0; class < decisions->classes; class ++)
        if ((int64_t) class != ptq_background_of(pair->view))
            count_score(pair->view, want[class * decisions->stride],
                        got ? got[class * decisions->stride] : NAN, c);
}

ptq_record ptq_kept_record(size_t clear, size_t lost, size_t added)
{
    const size_t wrong = lost + added, trials = PTQ_MAX(wrong, clear);

    return (ptq_record){{(float)clear, (float)lost, (float)(trials - wrong), (float)trials}};
}

static ptq_record measure(const ptq_output_pair *pair)
{
    const ptq_output_view *view = pair->view;
    counts c = {0};

    for (size_t i = 0; i < pair->want_decisions.count; i++)
        if (view->rule == PTQ_OVER_THRESHOLD)
            count_score(view, pair->want_decisions.values[i],
                        pair->got ? pair->got_decisions.values[i] : NAN, &c);
        else
            (view->logits ? count_logits : count_probabilities)(pair, i, &c);

    ptq_record record = ptq_kept_record(c.clear, c.lost, c.new);
    record.terms[AT_RISK] = (float)c.at_risk;
    return record;
}

double ptq_sample_wrong_decisions(const ptq_output_records *records, size_t sample)
{
    const ptq_record *own = records->of[PTQ_METRIC_decisions_kept].items;

    own = own ? own : records->of[PTQ_METRIC_detections].items;
    return own ? own[sample].terms[TRIALS] - own[sample].terms[RIGHT] : 0;
}

ptq_estimate ptq_kept_share(const ptq_records *records, ptq_estimate *totals)
{
    const double clear = ptq_records_sum(records, CLEAR), lost = ptq_records_sum(records, LOST);
    const double wrong = ptq_records_sum(records, TRIALS) - ptq_records_sum(records, RIGHT);
    const ptq_estimate share = ptq_records_share(records, RIGHT, TRIALS);
    const double kept = isnan(share.value) ? NAN : 1 - wrong / fmax(clear, 1);

    totals[0].value = clear;
    totals[1].value = lost;
    totals[2].value = wrong - lost;
    return (ptq_estimate){
        kept,
        {share.interval.low - (share.value - kept), share.interval.high - (share.value - kept)}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    figures->of[PTQ_OF_DECISIONS_KEPT] =
        ptq_kept_share(records, &figures->of[PTQ_OF_CLEAR_DECISIONS]);
    figures->of[PTQ_OF_DECISIONS_AT_RISK] = ptq_records_ratio(records, AT_RISK, CLEAR);
}

const ptq_metric ptq_decisions_kept_metric = {gives, measure, .conclude = conclude};
