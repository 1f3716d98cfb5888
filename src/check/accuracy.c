#include "check/accuracy.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

ptq_status ptq_predictions_create(ptq_predictions *predictions, const ptq_labels *labels,
                                  const ptq_samples *samples, size_t classes, ptq_arena *arena,
                                  ptq_error *err)
{
    const size_t count = labels->first[ptq_samples_count(samples)];

    *predictions = (ptq_predictions){labels, .classes = classes, .samples = samples};
    PTQ_NEW(predictions->of_float, arena, count, err);
    PTQ_NEW(predictions->of_quantized, arena, count, err);
    if (classes > 5) {
        PTQ_NEW(predictions->float_top5, arena, count, err);
        PTQ_NEW(predictions->quantized_top5, arena, count, err);
    }
    return PTQ_OK;
}

ptq_status ptq_predictions_record(const ptq_predictions *predictions, size_t sample,
                                  const ptq_decisions *want, const ptq_decisions *got,
                                  ptq_error *err)
{
    const ptq_labels *labels = predictions->labels;
    const size_t first = labels->first[sample], rows = labels->first[sample + 1] - first;

    if (want->count != rows)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it has %zu labels, but the model makes %zu decisions on it; give "
                        "one for each, or leave out check.labels",
                        ptq_samples_place(predictions->samples, sample).text, rows, want->count);
    for (size_t row = first; row < first + rows; row++) {
        if (want->classes && (uint64_t)labels->classes[row] >= want->classes)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%s: its label is %" PRId64 ", but the model's classes are 0 to "
                            "%zu; count the classes from 0",
                            ptq_samples_place(predictions->samples, sample).text,
                            labels->classes[row], want->classes - 1);
        predictions->of_float[row] = ptq_decision_at(want, row - first);
        predictions->of_quantized[row] = got ? ptq_decision_at(got, row - first) : PTQ_NO_CLASS;
        if (!predictions->float_top5)
            continue;
        predictions->float_top5[row] = ptq_is_in_top_five(want, row - first, labels->classes[row]);
        predictions->quantized_top5[row] =
            got && ptq_is_in_top_five(got, row - first, labels->classes[row]);
    }
    return PTQ_OK;
}

static int by_class(const void *first, const void *second)
{
    const int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;

    return (a > b) - (a < b);
}

/* The accuracy of decisions that have nothing to do with the labels. */
typedef struct guessing {
    double mean, variance; /* the latter for one row */
} guessing;

/* As for Cohen's kappa, from how often each class is a label and a decision. Sorts both lists. */
static guessing guess(int64_t *labels, int64_t *decisions, size_t count, size_t classes)
{
    double mean = 0, skew = 0;

    qsort(labels, count, sizeof *labels, by_class);
    qsort(decisions, count, sizeof *decisions, by_class);
    /* With a single label, shuffling changes nothing, and a guess is any of the classes. */
    if (labels[0] == labels[count - 1]) {
        mean = classes ? 1 / (double)classes : 0;
        return (guessing){mean, mean * (1 - mean)};
    }
    for (size_t l = 0, d = 0; l < count;) {
        const int64_t label = labels[l];
        double labelled = 0, decided = 0;

        for (; l < count && labels[l] == label; l++)
            labelled += 1 / (double)count;
        for (; d < count && decisions[d] <= label; d++)
            decided += (decisions[d] == label) / (double)count;
        mean += labelled * decided;
        skew += labelled * decided * (labelled + decided);
    }
    return (guessing){mean, fmax(mean + mean * mean - skew, 0)};
}

/* A few samples prove neither skill nor the lack of it, and then the labels are trusted. */
static bool is_like_a_guess(const ptq_accuracy *accuracy, guessing chance)
{
    const double standard_errors = 3.1; /* a guess gets that far once in a thousand times */
    const double count = (double)accuracy->labelled;
    const double share = (double)accuracy->top1.in_float / count;
    const bool beats_chance =
        share > chance.mean + standard_errors * sqrt(chance.variance / count) + 1e-9;

    return !accuracy->top1.in_float ||
           (!beats_chance && ptq_share_interval(share, count).high < (1 + chance.mean) / 2);
}

static void count_answers(ptq_right_answers *right, bool in_float, bool quantized)
{
    right->in_float += in_float;
    right->quantized += quantized;
    right->in_both += in_float && quantized;
}

ptq_status ptq_accuracy_measure(const ptq_predictions *predictions, const size_t *samples,
                                size_t count, ptq_arena *arena, ptq_accuracy *accuracy,
                                ptq_error *err)
{
    const ptq_labels *all = predictions->labels;
    PTQ_LIST(int64_t) labels = {0}, decisions = {0};

    *accuracy = (ptq_accuracy){.has_top5 = predictions->float_top5};
    for (size_t i = 0; i < count; i++)
        for (size_t row = all->first[samples[i]]; row < all->first[samples[i] + 1]; row++) {
            count_answers(&accuracy->top1, predictions->of_float[row] == all->classes[row],
                          predictions->of_quantized[row] == all->classes[row]);
            if (accuracy->has_top5)
                count_answers(&accuracy->top5, predictions->float_top5[row],
                              predictions->quantized_top5[row]);
            PTQ_PUSH(labels, arena, err, all->classes[row]);
            PTQ_PUSH(decisions, arena, err, predictions->of_float[row]);
        }
    accuracy->labelled = labels.count;
    if (!labels.count)
        return PTQ_OK;

    const guessing chance =
        guess(labels.items, decisions.items, labels.count, predictions->classes);
    accuracy->chance = chance.mean;
    accuracy->like_a_guess = is_like_a_guess(accuracy, chance);
    return PTQ_OK;
}
