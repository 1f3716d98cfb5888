/* On each side of a channel's mean, the share e^-t of the values lies beyond extent * (t /
 * T)^power, where T is the t that the farthest of so many values reaches. A power of 1 is an
 * exponential tail, and about 0.6 a normal one. */
#include "calibration/estimate.h"

#include <math.h>

enum { STEPS = 128 };

/* Slices of t, finer near the mean, where most of the values are. */
typedef struct slices {
    float log_depth[STEPS]; /* ln(t / T) */
    uint64_t weight[STEPS];
} slices;

static slices slice(double count, double farthest)
{
    slices s;

    for (size_t i = 0; i < STEPS; i++) {
        const double from = pow((double)i / STEPS, 2), to = pow((double)(i + 1) / STEPS, 2);

        s.log_depth[i] = (float)log((from + to) / 2);
        s.weight[i] = (uint64_t)(round(count * exp(-from * farthest)) -
                                 (i + 1 < STEPS ? round(count * exp(-to * farthest)) : 0));
    }
    return s;
}

/* The mean square of (t / T)^power is Γ(1 + 2 power) / T^(2 power), which falls up to about T / 2.
 */
static float fit_power(double mean_square, double farthest)
{
    double low = 0.1, high = fmax(farthest / 2, 1);

    for (int round = 0; round < 12; round++) {
        const double power = (low + high) / 2;

        *(tgamma(1 + 2 * power) > mean_square * pow(farthest, 2 * power) ? &low : &high) = power;
    }
    return (float)low;
}

static void estimate(ptq_tensor_stats *stats, size_t samples)
{
    const double on_each_side = fmax((double)stats->positions / 2, 2);
    const double euler = 0.5772, farthest = log(on_each_side) + euler;
    const slices s = slice(on_each_side, farthest);

    for (size_t c = 0; c < stats->channel_count; c++) {
        const float mean = (float)ptq_channel_mean(stats, c);
        const float above = stats->channels[c].max - mean, below = mean - stats->channels[c].min;
        const double extent_squared = ((double)above * above + (double)below * below) / 2;
        const double mean_square = fmin(ptq_channel_variance(stats, c) / extent_squared, 1);
        const float power = fit_power(mean_square, farthest);
        /* A sentence's first and last tokens may reach the extremes in every sample, and clipping
         * them is dear. So that is assumed, for up to a quarter of the variance. */
        const uint64_t recurring =
            (uint64_t)fmin((double)samples / 2, on_each_side * mean_square / 4);

        ptq_histogram_count(&stats->histogram, stats->channels[c].min, recurring);
        ptq_histogram_count(&stats->histogram, stats->channels[c].max, recurring);
        for (size_t i = 0; i < STEPS; i++) {
            const float reach = expf(power * s.log_depth[i]);

            ptq_histogram_count(&stats->histogram, mean + above * reach, s.weight[i]);
            ptq_histogram_count(&stats->histogram, mean - below * reach, s.weight[i]);
        }
    }
    stats->extremes_only = false;
}

void ptq_statistics_estimate_histograms(ptq_statistics *statistics)
{
    for (size_t id = 0; id < statistics->value_count; id++)
        if (statistics->of[id] && statistics->of[id]->extremes_only)
            estimate(statistics->of[id], statistics->samples);
}
