#include "check/measure.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct totals {
    double signal, noise;
    size_t undefined;
} totals;

/* Any value that is not finite shows in the noise. */
static totals sum_finite(const float *want, const float *got, size_t count)
{
    enum { LANES = 4 }; /* partial sums, so that the loop vectorizes */
    double signal[LANES] = {0}, noise[LANES] = {0};
    totals t = {0};

    for (size_t first = 0; first < count; first += LANES) {
        float a[LANES] = {0}, b[LANES] = {0};

        if (count - first >= LANES) {
            memcpy(a, want + first, sizeof a);
            memcpy(b, got + first, sizeof b);
        } else {
            memcpy(a, want + first, (count - first) * sizeof *a);
            memcpy(b, got + first, (count - first) * sizeof *b);
        }
#pragma GCC unroll 1
        for (size_t i = 0; i < LANES; i++) {
            const double miss = (double)a[i] - b[i];

            signal[i] += (double)a[i] * a[i];
            noise[i] += miss * miss;
        }
    }
    for (size_t i = 0; i < LANES; i++)
        t = (totals){t.signal + signal[i], t.noise + noise[i], 0};
    return t;
}

static totals sum_any(const float *want, const float *got, size_t count)
{
    totals t = {0};

    for (size_t i = 0; i < count; i++) {
        const double a = want[i], b = got[i], miss = fabs(a - b);

        if (miss <= DBL_MAX)
            t = (totals){t.signal + a * a, t.noise + miss * miss, t.undefined};
        else if (isnan(a) && isnan(b))
            t.undefined++;
        else if (a != b)
            t.noise = FLT_MAX;
    }
    return t;
}

size_t ptq_energy_between(const float *want, const float *got, size_t count, ptq_energy *energy)
{
    totals t = sum_finite(want, got, count);

    if (!isfinite(t.noise))
        t = sum_any(want, got, count);
    *energy = (ptq_energy){fmin(t.signal, FLT_MAX), fmin(t.noise, FLT_MAX)};
    return count - t.undefined;
}

void ptq_measure_add(ptq_measure *measure, const float *want, const float *got, size_t count)
{
    ptq_energy energy;

    measure->values += ptq_energy_between(want, got, count, &energy);
    ptq_exact_sum_add(&measure->signal, (float)energy.signal);
    ptq_exact_sum_add(&measure->noise, (float)energy.noise);
}

void ptq_measure_merge(ptq_measure *measure, const ptq_measure *other)
{
    ptq_exact_sum_merge(&measure->signal, &other->signal);
    ptq_exact_sum_merge(&measure->noise, &other->noise);
    measure->values += other->values;
}

double ptq_measure_sqnr_db(const ptq_measure *measure)
{
    const double signal = ptq_exact_sum_value(&measure->signal);
    const double noise = ptq_exact_sum_value(&measure->noise);

    if (!measure->values)
        return NAN;
    return noise > 0 ? 10 * log10(fmax(signal, FLT_TRUE_MIN) / noise) : INFINITY;
}
