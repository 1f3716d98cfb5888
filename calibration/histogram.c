#include "calibration/histogram.h"

#include "base/hash.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

enum {
    BIN_SHIFT = 18,
    FIRST_BIN = (127 - 32) << (23 - BIN_SHIFT),
    RUN = 16,           /* neighbours taken together: one cache line */
    SAMPLE_SIZE = 4096, /* of one tensor; a few hundred of those fill the bins well */
};

float ptq_histogram_edge(size_t bin)
{
    const uint32_t bits = (uint32_t)(bin + FIRST_BIN) << BIN_SHIFT;
    float edge;

    memcpy(&edge, &bits, sizeof edge);
    return edge;
}

/* Without branches, since zeros and signs are unpredictable. A zero adds nothing, to a bin picked
 * by `spread`, so that a run of them does not wait on one counter. */
static inline void count_value(ptq_histogram *histogram, float value, uint64_t weight,
                               size_t spread)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    const int32_t bin = (int32_t)((bits & 0x7fffffff) >> BIN_SHIFT) - FIRST_BIN;
    const uint64_t counted = -(uint64_t)(bin >= 0);
    const uint64_t at = (PTQ_MIN(bin, PTQ_HISTOGRAM_BINS - 1) & counted) | (spread & ~counted);

    histogram->counts[bits >> 31][at] += weight & counted;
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
    size_t in_tails = 0;

    for (size_t i = 0; i < taken; i++)
        in_tails += (sample[i] < low) | (sample[i] > high);
    if (in_tails < taken / 128) { /* any more, and the sample shows them well enough */
        for (size_t i = 0; (i += kernels->find_outside(x + i, covered - i, low, high)) < covered;
             i++)
            count_value(histogram, x[i], 1, 0);
        for (size_t i = 0; i < taken; i++)
            sample[i] = ((sample[i] < low) | (sample[i] > high)) ? 0 : sample[i];
    }
    for (size_t i = 0; i < taken; i++)
        count_value(histogram, sample[i], share, i % RUN);
    for (size_t i = covered; i < count; i++)
        count_value(histogram, x[i], 1, i % RUN);
}

void ptq_histogram_add(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                       const float *x, size_t count, float min, float max, uint64_t seed)
{
    histogram->min = fminf(histogram->min, min);
    histogram->max = fmaxf(histogram->max, max);
    if (count > SAMPLE_SIZE) {
        add_sampled(histogram, kernels, x, count, fminf(min / 2, 0), fmaxf(max / 2, 0), seed);
        return;
    }
    for (size_t i = 0; i < count; i++)
        count_value(histogram, x[i], 1, i % RUN);
}

void ptq_histogram_merge(ptq_histogram *histogram, const ptq_histogram *other)
{
    histogram->min = fminf(histogram->min, other->min);
    histogram->max = fmaxf(histogram->max, other->max);
    for (int side = 0; side < 2; side++)
        for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++)
            histogram->counts[side][bin] += other->counts[side][bin];
}
