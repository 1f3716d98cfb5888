#include "calibration/histogram.h"

#include "base/hash.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

enum {
    BIN_SHIFT = 18,
    FIRST_BIN = (127 - 32) << (23 - BIN_SHIFT),
    RUN = 16,           /* neighbours taken together: one cache line */
    SAMPLE_SIZE = 4096, /* of one tensor; an eighth as many cost a thin network 3 dB */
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
        for (size_t i = 0; i < taken; i++)
            sample[i] = ((sample[i] < low) | (sample[i] > high)) ? 0 : sample[i];
    }
    count_values(histogram, sample, taken, share);
    count_values(histogram, x + covered, count - covered, 1);
}

void ptq_histogram_add(ptq_histogram *histogram, const ptq_statistics_kernels *kernels,
                       const float *x, size_t count, float min, float max, uint64_t sample)
{
    histogram->min = fminf(histogram->min, min);
    histogram->max = fmaxf(histogram->max, max);
    if (count > SAMPLE_SIZE)
        add_sampled(histogram, kernels, x, count, fminf(min / 2, 0), fmaxf(max / 2, 0), sample);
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
