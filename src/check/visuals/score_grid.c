#include "check/visuals/score_grid.h"

#include "check/detections/matching.h"

#include <math.h>

static size_t bin_of(double chance)
{
    return (size_t)fmin(fmax(chance * PTQ_SCORE_BINS, 0), PTQ_SCORE_BINS - 1);
}

/* NaN is padding in the float model, and counts as 0 in the other. */
static void count(ptq_score_grid *grid, double want, double got)
{
    if (!isnan(want))
        grid->counts[bin_of(want) * PTQ_SCORE_BINS + bin_of(got)]++;
}

/* The view has two known probabilities in the output's own units, which may be stretched. */
static double chance_of(const ptq_score_grid *grid, const ptq_output_view *view, float value)
{
    if (view->logits && view->threshold == (float)log(grid->threshold)) /* of a log-softmax */
        return expf(value);
    if (view->logits)
        return 1 / (1 + expf(-value));
    return grid->threshold + (value - view->threshold) / (view->clear - view->threshold) *
                                 (ptq_clear_chance(grid->threshold) - grid->threshold);
}

typedef struct class_scores {
    const float *values;
    size_t best;
    float shift; /* that a softmax subtracts from logits */
} class_scores;

static class_scores scores_at(const ptq_decisions *decisions, size_t index)
{
    const int64_t background = ptq_background_of(decisions->view);
    const size_t stride = decisions->stride;
    class_scores s = {ptq_scores_at(decisions, index), .best = background == 0};
    float highest = -INFINITY, sum = 0;

    for (size_t i = 0; i < decisions->classes; i++) {
        highest = PTQ_MAX(highest, s.values[i * stride]);
        if ((int64_t)i != background && s.values[i * stride] > s.values[s.best * stride])
            s.best = i;
    }
    for (size_t i = 0; decisions->view->logits && i < decisions->classes; i++)
        sum += expf(s.values[i * stride] - highest);
    s.shift = decisions->view->logits ? highest + logf(sum) : 0;
    return s;
}

static void count_class(ptq_score_grid *grid, const ptq_output_pair *pair, const class_scores *want,
                        const class_scores *got, size_t index)
{
    const size_t at = index * pair->want_decisions.stride;

    if (pair->view->logits)
        count(grid, expf(want->values[at] - want->shift), expf(got->values[at] - got->shift));
    else
        count(grid, chance_of(grid, pair->view, want->values[at]),
              chance_of(grid, pair->view, got->values[at]));
}

void ptq_score_grid_add(ptq_score_grid *grid, const ptq_output_pair *pair)
{
    for (size_t i = 0;
         pair->got && pair->want_decisions.classes > 1 && i < pair->want_decisions.count; i++) {
        if (pair->view->rule == PTQ_OVER_THRESHOLD) {
            count(grid, chance_of(grid, pair->view, pair->want_decisions.values[i]),
                  chance_of(grid, pair->view, pair->got_decisions.values[i]));
            continue;
        }

        const class_scores want = scores_at(&pair->want_decisions, i);
        const class_scores got = scores_at(&pair->got_decisions, i);
        count_class(grid, pair, &want, &got, want.best);
        if (got.best != want.best)
            count_class(grid, pair, &want, &got, got.best);
    }
}

ptq_status ptq_score_grid_add_detections(ptq_score_grid *grid, const ptq_detector_run *run,
                                         ptq_arena *scratch, ptq_error *err)
{
    for (size_t image = 0; image < run->batch.images; image++) {
        ptq_matching m;

        /* Far enough under the threshold to show where a lost score went. */
        PTQ_TRY(ptq_match_detections(run, image, grid->threshold / 4, scratch, &m, err));
        for (size_t i = 0; i < m.of_float.count; i++)
            count(grid, m.of_float.items[i].score,
                  m.float_partners[i] ? m.float_partners[i]->score : 0);
        for (size_t i = 0; i < m.of_quantized.count; i++)
            if (!m.quantized_partners[i])
                count(grid, 0, m.of_quantized.items[i].score);
    }
    return PTQ_OK;
}
