#include "calibration/histogram.h"

#include "base/hash.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

enum {
    BIN_SHIFT = 18,
    FIRST_BIN = (127 - 32) << (23 - BIN_SHIFT),
    RUN = 16, /* neighbours taken together: one cache line */
    /* One value in 32 of a tensor, within these bounds; a hundred samples then fill the bins. */
    USUAL_SHARE = 32,
    FEWEST_TAKEN = 512,
    MOST_TAKEN = 4096,
    FIRST_SAMPLES = 16,
};

float ptq_histogram_edge(size_t bin)
{
    const uint32_t bits = (uint32_t)(bin + FIRST_BIN) << BIN_SHIFT;
    float edge;

    memcpy(&edge, &bits, sizeof edge);
    return edge;
}

/* Below 0 for a zero, and for what is too small for any bin. */
static inline int32_t bin_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    const int32_t bin = (int32_t)((bits & 0x7fffffff) >> BIN_SHIFT) - FIRST_BIN;
    return PTQ_MIN(bin, PTQ_HISTOGRAM_BINS - 1);
}

/* In three loops without branches, since zeros and signs are unpredictable. */
static void count_values(ptq_histogram *histogram, const float *x, size_t count, uint64_t weight)
{
    enum { CHUNK = 256 };
    int32_t places[CHUNK];

    for (size_t first = 0; first < count; first += CHUNK) {
        const size_t length = PTQ_MIN(count - first, (size_t)CHUNK);
        size_t kept = 0;

        for (size_t i = 0; i < length; i++)
            places[i] = 2 * bin_of(x[first + i]) + (x[first + i] < 0);
        for (size_t i = 0; i < length; i++) {
            places[kept] = places[i];
            kept += places[i] >= 0;
        }
        for (size_t i = 0; i < kept; i++)
            histogram->counts[places[i] & 1][places[i] >> 1] += weight;
    }
}

static void count_tails(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                        const float *x, size_t count, float low, float high)
{
    for (size_t i = 0; (i += kernels->find_outside(x + i, count - i, low, high)) < count; i++)
        if (bin_of(x[i]) >= 0)
            histogram->counts[x[i] < 0][bin_of(x[i])]++;
}

/* One run from each window of `share` runs. Returns how many values that was. */
static size_t take_sample(float *sample, const float *x, size_t count, size_t share, uint64_t seed)
{
    const size_t windows = count / (share * RUN);

    for (size_t window = 0; window < windows; window++) {
        const size_t run = window * share + ptq_hash_below(seed, window, share);

        memcpy(sample + window * RUN, x + run * RUN, RUN * sizeof *x);
    }
    return windows * RUN;
}

/* The first samples may be all that there are, so they give the most. */
static size_t values_wanted(size_t count, uint64_t sample)
{
    const size_t usual = PTQ_MIN(PTQ_MAX(count / USUAL_SHARE, FEWEST_TAKEN), MOST_TAKEN);

    return sample < FIRST_SAMPLES ? MOST_TAKEN : usual;
}

static unsigned count_outside(const float *x, size_t count, float low, float high)
{
    unsigned outside = 0;

    for (size_t i = 0; i < count; i++)
        outside += (x[i] < low) | (x[i] > high);
    return outside;
}

static void add_sampled(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                        const float *x, size_t count, float min, float max, uint64_t seed)
{
    /* Where the tails start, as shares of the extremes: the first that leaves them few values. */
    static const float starts[] = {0.5F, 0.7F, 0.85F};
    const size_t share = ptq_divide_up(count, values_wanted(count, seed));
    float sample[MOST_TAKEN];
    const size_t taken = take_sample(sample, x, count, share, seed), covered = taken * share;

    for (size_t tier = 0; tier < PTQ_COUNT(starts); tier++) {
        const float low = fminf(min * starts[tier], 0), high = fmaxf(max * starts[tier], 0);

        if (count_outside(sample, taken, low, high) >= taken / 128)
            continue;
        count_tails(histogram, kernels, x, covered, low, high);
        for (size_t i = 0; i < taken; i++)
            sample[i] = ((sample[i] < low) | (sample[i] > high)) ? 0 : sample[i];
        break;
    }
    count_values(histogram, sample, taken, share);
    count_values(histogram, x + covered, count - covered, 1);
}

void ptq_histogram_add(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                       const float *x, size_t count, float min, float max, uint64_t sample)
{
    histogram->min = fminf(histogram->min, min);
    histogram->max = fmaxf(histogram->max, max);
    if (count > values_wanted(count, sample))
        add_sampled(histogram, kernels, x, count, min, max, sample);
    else
        count_values(histogram, x, count, 1);
}

void ptq_histogram_merge(ptq_histogram *histogram, const ptq_histogram *other)
{
    histogram->min = fminf(histogram->min, other->min);
    histogram->max = fmaxf(histogram->max, other->max);
    for (int side = 0; side < 2; side++)
        for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++)
            histogram->counts[side][bin] += other->counts[side][bin];
}
