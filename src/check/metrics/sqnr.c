/* The signal-to-noise ratio: of the values as they are, in the task's view, and of single samples.
 */
#include "check/metrics/metrics.h"
#include "check/task_view.h"

#include <float.h>

enum { SIGNAL, NOISE, TASK_SIGNAL, TASK_NOISE };

static unsigned gives(const ptq_output_view *view)
{
    const bool has_task = !view->is_state && (!view->has_chosen_rows || view->detector);
    const unsigned of_task = !has_task ? 0 : PTQ_GIVES(TASK_SQNR) | PTQ_GIVES(LOW_SQNR);

    return of_task | (view->rule == PTQ_IS_LABEL ? 0 : PTQ_GIVES(SQNR));
}

/* A signal above 0 marks a sample with values that count. */
static ptq_record record_of(ptq_energy energy, ptq_record record, int signal)
{
    record.terms[signal] = fmaxf((float)energy.signal, FLT_TRUE_MIN);
    record.terms[signal + 1] = (float)energy.noise;
    return record;
}

static ptq_record measure(const ptq_output_pair *pair)
{
    ptq_record record = {0};
    ptq_energy plain;
    const bool has_values = ptq_plain_energy(pair, &plain);
    const ptq_energy task = ptq_task_energy(pair, plain);

    if (has_values && pair->got)
        record = record_of(plain, record, SIGNAL);
    return (pair->view->has_chosen_rows ? task.signal > 0 : has_values)
               ? record_of(task, record, TASK_SIGNAL)
               : record;
}

/* The interval is even in decibels, so that it never reaches a noise of 0. */
static ptq_estimate decibels_of(const ptq_records *records, int noise, int signal)
{
    const ptq_estimate ratio = ptq_records_ratio(records, noise, signal);
    const double decibels = -10 * log10(ratio.value);
    const double reach = 10 / M_LN10 * (ratio.interval.high - ratio.value) / ratio.value;

    return (ptq_estimate){decibels, {decibels - reach, decibels + reach}};
}

/* Beyond these ends, how much better or worse a sample is says nothing about the model. */
static double own_db(const ptq_record *record)
{
    const double lowest = -20, highest = 150;
    const ptq_energy energy = {record->terms[TASK_SIGNAL], record->terms[TASK_NOISE]};

    return energy.signal > 0 ? fmin(fmax(ptq_energy_db(energy), lowest), highest) : NAN;
}

double ptq_sample_sqnr_db(const ptq_output_records *records, size_t sample)
{
    const ptq_records *own = &records->of[PTQ_METRIC_sqnr];

    return own->items && !records->view->is_state ? own_db(&own->items[sample]) : NAN;
}

static double noise_in(const ptq_record *record, bool of_task, bool by_sample)
{
    const double noise = record->terms[of_task ? TASK_NOISE : NOISE];

    return by_sample && noise > 0 ? fmin(noise / record->terms[of_task ? TASK_SIGNAL : SIGNAL], 1)
                                  : noise;
}

void ptq_add_noise_shares(const ptq_output_records *records, bool of_task, bool by_sample,
                          double weight, double *shares)
{
    const ptq_records *own = &records->of[PTQ_METRIC_sqnr];
    double total = 0;

    for (size_t i = 0; i < own->count; i++)
        total += noise_in(&own->items[i], of_task, by_sample);
    for (size_t i = 0; total > 0 && i < own->count; i++)
        shares[i] += weight * noise_in(&own->items[i], of_task, by_sample) / total;
}

/* A sample counts as at most 50 dB quieter than the mean, or silence would be all noise. */
static double count_up_to(const ptq_records *records, double decibels)
{
    const double quietest = 1e-5 * ptq_records_sum(records, TASK_SIGNAL) / (double)records->count;
    const double ratio = pow(10, decibels / 10);
    double count = 0;

    for (const ptq_record *r = records->items; r < records->items + records->count; r++)
        count += r->terms[TASK_SIGNAL] > 0 &&
                 fmax(r->terms[TASK_SIGNAL], quietest) <= ratio * r->terms[TASK_NOISE];
    return count;
}

/* Bisection finds it without a sorted copy. */
static double decibels_at_rank(const ptq_records *records, double rank)
{
    double low = -20, high = 150;

    while (high - low > 1e-7)
        *(count_up_to(records, (low + high) / 2) > rank ? &high : &low) = (low + high) / 2;
    return high;
}

static ptq_estimate low_quantile(const ptq_records *records)
{
    const double quantile = 0.05;
    double count = 0;

    for (size_t i = 0; i < records->count; i++)
        count += records->items[i].terms[TASK_SIGNAL] > 0;
    if (!count)
        return (ptq_estimate){NAN, {NAN, NAN}};

    const double trials = ceil(count / (double)records->run);
    const ptq_confidence ranks = ptq_quantile_ranks(quantile, trials);
    return (ptq_estimate){decibels_at_rank(records, floor(quantile * count)),
                          {decibels_at_rank(records, ranks.low * count / trials),
                           decibels_at_rank(records, ranks.high * count / trials)}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    figures->of[PTQ_OF_SQNR] = decibels_of(records, NOISE, SIGNAL);
    figures->of[PTQ_OF_TASK_SQNR] = decibels_of(records, TASK_NOISE, TASK_SIGNAL);
    figures->of[PTQ_OF_LOW_SQNR] = low_quantile(records);
}

const ptq_metric ptq_sqnr_metric = {gives, measure, .conclude = conclude};
