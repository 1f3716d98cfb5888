#include "check/task_view.h"

#include "check/measure.h"

#include <float.h>

static ptq_energy of_labels(const ptq_decisions *want, const ptq_decisions *got)
{
    ptq_energy energy = {(double)want->count, 0};

    for (size_t i = 0; i < want->count; i++)
        energy.noise += ptq_decision_at(want, i) != ptq_decision_at(got, i);
    return energy;
}

/* Most anchors lie far below any threshold, and need no exponential. */
static double sigmoid(float logit)
{
    return logit < -20 ? 0 : 1 / (1 + expf(-logit));
}

/* A sample with nothing to find has the signal of one score at the threshold, so that an error in
 * a tiny probability is tiny too. */
static ptq_energy of_scores(const ptq_decisions *want, const ptq_decisions *got)
{
    const ptq_output_view *view = want->view;
    const double threshold = view->logits ? sigmoid(view->threshold) : view->threshold;
    ptq_energy energy = {0};

    for (size_t i = 0; i < want->count; i++) {
        const double a = view->logits ? sigmoid(want->values[i]) : want->values[i];
        const double b = view->logits ? sigmoid(got->values[i]) : got->values[i];

        if (!isnan(a))
            ptq_energy_add(&energy, (ptq_energy){a * a, isnan(b) ? FLT_MAX : (a - b) * (a - b)});
    }
    energy.signal = fmax(energy.signal, threshold * threshold);
    return energy;
}

/* A softmax does not see what all of its logits have in common. Nor does a masked one count. */
static ptq_energy of_logits(const ptq_decisions *want, const ptq_decisions *got)
{
    ptq_energy energy = {0};

    for (size_t row = 0; row < want->count; row++) {
        const float *a = ptq_scores_at(want, row), *b = ptq_scores_at(got, row);
        ptq_energy sums = {0}, squares = {0};
        double count = 0;

        for (size_t i = 0; i < want->classes * want->stride; i += want->stride) {
            const double miss = (double)a[i] - b[i];

            if (!isfinite(a[i]))
                continue;
            ptq_energy_add(&sums, (ptq_energy){a[i], miss});
            ptq_energy_add(&squares, (ptq_energy){(double)a[i] * a[i], miss * miss});
            count++;
        }
        if (count)
            ptq_energy_add(&energy, (ptq_energy){squares.signal - sums.signal * sums.signal / count,
                                                 squares.noise - sums.noise * sums.noise / count});
    }
    return (ptq_energy){fmax(energy.signal, 0),
                        isnan(energy.noise) ? FLT_MAX : fmax(energy.noise, 0)};
}

/* The background's probability is near 1 throughout, and would hide the others. */
static ptq_energy of_foreground(const ptq_decisions *want, const ptq_decisions *got)
{
    const double threshold = want->view->threshold;
    const int64_t background = ptq_background_of(want->view);
    ptq_energy energy = {0};

    for (size_t row = 0; row < want->count; row++) {
        const float *a = ptq_scores_at(want, row), *b = ptq_scores_at(got, row);

        for (size_t class = 0; class < want->classes; class ++) {
            const double value = a[class * want->stride], miss = value - b[class * want->stride];

            if ((int64_t) class != background && !isnan(value))
                ptq_energy_add(&energy,
                               (ptq_energy){value * value, isnan(miss) ? FLT_MAX : miss * miss});
        }
    }
    energy.signal = fmax(energy.signal, threshold * threshold);
    return energy;
}

static ptq_energy of_decisions(const ptq_output_pair *pair, ptq_energy plain)
{
    const ptq_output_view *view = pair->view;
    const ptq_decisions *want = &pair->want_decisions, *got = &pair->got_decisions;

    if (view->rule == PTQ_IS_LABEL)
        return of_labels(want, got);
    if (view->rule == PTQ_OVER_THRESHOLD)
        return of_scores(want, got);
    if (view->rule == PTQ_HIGHEST_SCORE && view->logits)
        return of_logits(want, got);
    return view->rule && ptq_background_of(view) != PTQ_NO_CLASS ? of_foreground(want, got) : plain;
}

bool ptq_plain_energy(const ptq_output_pair *pair, ptq_energy *plain)
{
    const ptq_tensor *got = pair->got ? pair->got : pair->want;
    const size_t values =
        ptq_energy_between(pair->want->data, got->data, ptq_tensor_count(pair->want), plain);

    plain->noise = pair->got ? plain->noise : plain->signal;
    return values;
}

ptq_energy ptq_task_energy(const ptq_output_pair *pair, ptq_energy plain)
{
    if (pair->view->has_chosen_rows)
        return pair->detections.energy;
    if (!pair->got)
        return plain;

    ptq_energy energy = of_decisions(pair, plain);
    /* What lies beside the scores, such as boxes, adds its own share of noise. */
    if (pair->view->slice.count && plain.signal > 0)
        energy.noise += energy.signal * plain.noise / plain.signal;
    return (ptq_energy){fmin(energy.signal, FLT_MAX), fmin(energy.noise, FLT_MAX)};
}
