/* The mean of each sample's scale-invariant signal-to-distortion ratio (Le Roux et al., 2019), with
 * the float model's output as the target. A change of gain alone is no distortion. */
#include "check/metrics/metrics.h"

#include <math.h>

enum { DECIBELS, SAMPLES };

/* A single value is always a multiple of another. */
static unsigned gives(const ptq_output_view *view)
{
    return view->kind == PTQ_KIND_SIGNAL && !view->is_state && view->values > 1 ? PTQ_GIVES(SI_SDR)
                                                                                : 0;
}

/* Sums of the error keep their precision where the two are nearly equal. */
static ptq_record measure(const ptq_output_pair *pair)
{
    const double lowest = -20, highest = 150;
    const size_t count = pair->got ? ptq_tensor_count(pair->want) : 0;
    const float *want = pair->want->data, *got = pair->got ? pair->got->data : NULL;
    double signal = 0, noise = 0, along = 0;

    for (size_t i = 0; i < count; i++) {
        const double error = (double)got[i] - want[i];

        if (!isfinite(want[i]))
            continue;
        signal += (double)want[i] * want[i];
        noise += error * error;
        along += want[i] * error;
    }
    if (!(signal > 0)) /* silence has no target */
        return (ptq_record){0};

    const double gain = 1 + along / signal, distortion = fabs(noise - along * along / signal);
    const double decibels = 10 * log10(gain * gain * signal / distortion);
    return (ptq_record){{(float)fmin(fmax(decibels, lowest), highest), 1}};
}

static void conclude(const ptq_records *records, ptq_output_figures *figures)
{
    figures->of[PTQ_OF_SI_SDR] = ptq_records_ratio(records, DECIBELS, SAMPLES);
}

const ptq_metric ptq_si_sdr_metric = {gives, measure, .conclude = conclude};
