#include "check/spread.h"

#include <math.h>

void ptq_spread_add(ptq_spread *spread, const float *values, size_t count)
{
    enum { INSIDE = PTQ_SPREAD_BINS - 2 * PTQ_SPREAD_MARGIN };
    /* Within half a step of an end, a value is only rounded. */
    const double low = spread->low - spread->step / 2.0, high = spread->high + spread->step / 2.0;
    const double bins_per_unit = INSIDE / (high - low);

    for (size_t i = 0; i < count; i++) {
        const float value = values[i];
        const double bin = (value - low) * bins_per_unit + PTQ_SPREAD_MARGIN;

        if (!isfinite(bin))
            continue;
        spread->bins[bin < 0 ? 0 : bin < PTQ_SPREAD_BINS ? (size_t)bin : PTQ_SPREAD_BINS - 1]++;
        spread->count++;
        spread->clipped += value < low || value > high;
        spread->min = value < spread->min ? value : spread->min;
        spread->max = value > spread->max ? value : spread->max;
    }
}

void ptq_spread_merge(ptq_spread *spread, const ptq_spread *other)
{
    if (!spread->count) {
        *spread = *other;
        return;
    }
    spread->min = fminf(spread->min, other->min);
    spread->max = fmaxf(spread->max, other->max);
    spread->count += other->count;
    spread->clipped += other->clipped;
    for (size_t i = 0; i < PTQ_SPREAD_BINS; i++)
        spread->bins[i] += other->bins[i];
}
