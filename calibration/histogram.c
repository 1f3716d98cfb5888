#include "calibration/histogram.h"

#include "base/hash.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

enum {
    RUN = 16,           /* neighbours taken together: one cache line */
    SAMPLE_SIZE = 4096, /* of one tensor; an eighth as many cost a thin network 3 dB */
};

float ptq_histogram_edge(size_t bin)
{
    const uint32_t bits = (uint32_t)(bin + PTQ_FIRST_BIN) << PTQ_BIN_SHIFT;
    float edge;

    memcpy(&edge, &bits, sizeof edge);
    return edge;
}

/* Of at most SAMPLE_SIZE values, those from `low` to `high`. */
static void count_values(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                         const float *x, size_t count, float low, float high, uint64_t weight)
{
    uint64_t *both_sides = (uint64_t *)&histogram->counts;
    int32_t bins[SAMPLE_SIZE];
    const size_t listed = kernels->list_bins(x, count, low, high, bins);

    for (size_t i = 0; i < listed; i++)
        both_sides[bins[i]] += weight;
}

static void count_all(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                      const float *x, size_t count)
{
    for (size_t first = 0; first < count; first += SAMPLE_SIZE)
        count_values(histogram, kernels, x + first, PTQ_MIN(count - first, (size_t)SAMPLE_SIZE),
                     -INFINITY, INFINITY, 1);
}

static void count_tails(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                        const float *x, size_t count, float low, float high)
{
    for (size_t i = 0; (i += kernels->find_outside(x + i, count - i, low, high)) < count; i++)
        if (ptq_bin_of(x[i]) >= 0)
            histogram->counts[x[i] < 0][ptq_bin_of(x[i])]++;
}

/* One run from each window of `share` runs. Returns how many values that was. */
static size_t take_sample(float *sample, const float *x, size_t count, size_t share, uint64_t seed)
{
    const size_t windows = count / (share * RUN);

    for (size_t window = 0; window < windows; window++) {
        const size_t run = window * share + ptq_hash_pair(seed, window) % share;

        memcpy(sample + window * RUN, x + run * RUN, RUN * sizeof *x);
    }
    return windows * RUN;
}

static void add_sampled(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                        const float *x, size_t count, float low, float high, uint64_t seed)
{
    const size_t share = ptq_divide_up(count, SAMPLE_SIZE);
    float sample[SAMPLE_SIZE];
    const size_t taken = take_sample(sample, x, count, share, seed), covered = taken * share;
    unsigned in_tails = 0;

    for (size_t i = 0; i < taken; i++)
        in_tails += (sample[i] < low) | (sample[i] > high);
    if (in_tails < taken / 128) { /* any more, and the sample shows them well enough */
        count_tails(histogram, kernels, x, covered, low, high);
        count_values(histogram, kernels, sample, taken, low, high, share);
    } else {
        count_values(histogram, kernels, sample, taken, -INFINITY, INFINITY, share);
    }
    count_all(histogram, kernels, x + covered, count - covered);
}

void ptq_histogram_add(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                       const float *x, size_t count, float min, float max, uint64_t sample)
{
    histogram->min = fminf(histogram->min, min);
    histogram->max = fmaxf(histogram->max, max);
    if (count > SAMPLE_SIZE)
        add_sampled(histogram, kernels, x, count, fminf(min / 2, 0), fmaxf(max / 2, 0), sample);
    else
        count_all(histogram, kernels, x, count);
}

void ptq_histogram_count(ptq_histogram *histogram, float value, uint64_t times)
{
    if (!isfinite(value) || ptq_bin_of(value) < 0)
        return;
    histogram->min = fminf(histogram->min, value);
    histogram->max = fmaxf(histogram->max, value);
    histogram->counts[value < 0][ptq_bin_of(value)] += times;
}

void ptq_histogram_merge(ptq_histogram *histogram, const ptq_histogram *other)
{
    histogram->min = fminf(histogram->min, other->min);
    histogram->max = fmaxf(histogram->max, other->max);
    for (int side = 0; side < 2; side++)
        for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++)
            histogram->counts[side][bin] += other->counts[side][bin];
}

double ptq_histogram_share_under(const ptq_histogram *histogram, double limit, bool by_sum)
{
    double under = 0, total = 0;

    for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++) {
        const double edge = ptq_histogram_edge(bin);
        const uint64_t count =
            histogram->counts[PTQ_POSITIVE][bin] + histogram->counts[PTQ_NEGATIVE][bin];

        total += (double)count * (by_sum ? edge : 1);
        under = edge < limit ? total : under;
    }
    return total > 0 ? under / total : 0;
}
