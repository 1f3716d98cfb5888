#include "calibration/range.h"

#include "config/tuning.h"

#include <math.h>

ptq_interval ptq_interval_hull(ptq_interval a, ptq_interval b)
{
    return (ptq_interval){fmin(a.low, b.low), fmax(a.high, b.high)};
}

ptq_interval ptq_interval_within(ptq_interval range, ptq_interval bounds)
{
    return (ptq_interval){fmax(range.low, bounds.low), fmin(range.high, bounds.high)};
}

double ptq_interval_step(ptq_interval range, ptq_levels levels)
{
    return (levels.symmetric ? 2 * fmax(-range.low, range.high) : range.high - range.low) /
           levels.steps;
}

ptq_interval ptq_range_minmax(const ptq_histogram *histogram)
{
    return (ptq_interval){histogram->min, histogram->max};
}

static double extent(const ptq_histogram *histogram, ptq_side side)
{
    return side == PTQ_POSITIVE ? histogram->max : -histogram->min;
}

/* A bin's magnitudes, cut at the largest one seen. */
static ptq_interval bin_span(const ptq_histogram *histogram, ptq_side side, size_t bin)
{
    return (ptq_interval){ptq_histogram_edge(bin),
                          fmin(ptq_histogram_edge(bin + 1), extent(histogram, side))};
}

/* The magnitude that `count` values of one side exceed. */
static double tail_start(const ptq_histogram *histogram, ptq_side side, double count)
{
    for (size_t bin = PTQ_HISTOGRAM_BINS; bin-- > 0;) {
        const double here = (double)histogram->counts[side][bin];
        const ptq_interval span = bin_span(histogram, side, bin);

        if (here > count)
            return span.high - (span.high - span.low) * count / here;
        count -= here;
    }
    return 0;
}

ptq_interval ptq_range_percentile(const ptq_histogram *histogram, double percent)
{
    double total = 0;

    for (int side = 0; side < 2; side++)
        for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++)
            total += (double)histogram->counts[side][bin];

    const double cut = total * (100 - percent) / 100;
    return (ptq_interval){-tail_start(histogram, PTQ_NEGATIVE, cut),
                          tail_start(histogram, PTQ_POSITIVE, cut)};
}

enum { EVEN_BINS = 2048 };

/* Spreads the magnitudes of both sides over even bins up to `top`. */
static void even_out(const ptq_histogram *histogram, double top, double *even)
{
    for (int side = 0; side < 2; side++)
        for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++) {
            const double count = (double)histogram->counts[side][bin];
            const ptq_interval span = bin_span(histogram, side, bin);

            if (count == 0)
                continue;
            const double from = fmin(span.low / top * EVEN_BINS, EVEN_BINS - 0.5);
            const double to = fmax(span.high / top * EVEN_BINS, from + 1e-6);
            for (size_t i = (size_t)from; i < EVEN_BINS && (double)i < to; i++)
                even[i] += count * (fmin(to, (double)i + 1) - fmax(from, (double)i)) / (to - from);
        }
}

/* Of the first `kept` bins with the rest piled on the last, from their form in `levels` steps. */
static double divergence(const double *even, size_t kept, size_t levels)
{
    double inside = 0, clipped = 0, sum = 0;

    for (size_t i = 0; i < EVEN_BINS; i++)
        *(i < kept ? &inside : &clipped) += even[i];
    for (size_t level = 0; level < levels; level++) {
        const size_t first = level * kept / levels, end = (level + 1) * kept / levels;
        double mass = 0, occupied = 0;

        for (size_t i = first; i < end; i++) {
            mass += even[i];
            occupied += even[i] > 0;
        }
        for (size_t i = first; i < end; i++) {
            const double p = (even[i] + (i + 1 == kept ? clipped : 0)) / (inside + clipped);

            if (p > 0)
                sum += p * log(p / fmax(even[i] > 0 ? mass / occupied / inside : 0, 1e-12));
        }
    }
    return sum;
}

ptq_interval ptq_range_entropy(const ptq_histogram *histogram, ptq_levels levels)
{
    const double top = fmaxf(-histogram->min, histogram->max);
    const bool two_sided = levels.symmetric || (histogram->min < 0 && histogram->max > 0);
    const size_t steps = (size_t)(levels.steps / (two_sided ? 2 : 1));
    double even[EVEN_BINS] = {0}, least = INFINITY, limit = top;

    if (top > 0)
        even_out(histogram, top, even);
    /* With under two bins to a step, quantizing would seem to lose nothing. */
    for (size_t kept = EVEN_BINS; top > 0 && kept >= 2 * steps; kept -= 16) {
        const double loss = divergence(even, kept, steps);

        if (loss < least) {
            least = loss;
            limit = top * (double)kept / EVEN_BINS;
        }
    }
    return (ptq_interval){fmax(histogram->min, -limit), fmin(histogram->max, limit)};
}

enum { ENDS = 96 };

/* One side's candidate ends, each 3% nearer to zero than the one before. */
typedef struct side_costs {
    double end[ENDS];
    double clipping[ENDS];
    double rounding; /* for a step of 1 */
} side_costs;

static double respond(const ptq_response *response, double x)
{
    return response ? response->of(response->node, x) : x;
}

/* What clipping costs against rounding: in the samples, and in a copy that is stretched. */
typedef struct caution {
    double clipping_weight, unseen_weight, stretch;
} caution;

static void add_clipping(side_costs *costs, const double *at_end, double x, double y, double weight)
{
    for (size_t i = ENDS; i-- > 0 && x > costs->end[i];)
        costs->clipping[i] += weight * (y - at_end[i]) * (y - at_end[i]);
}

static void cost_side(const ptq_histogram *histogram, ptq_side side, const ptq_response *response,
                      caution care, side_costs *costs)
{
    const double sign = side == PTQ_POSITIVE ? 1 : -1, ratio = 0.97;
    const double ends_beyond = floor(log(care.stretch) / -log(ratio));
    double at_end[ENDS];

    *costs = (side_costs){{0}, {0}, 0};
    for (size_t i = 0; i < ENDS; i++) {
        costs->end[i] =
            i ? costs->end[i - 1] * ratio : extent(histogram, side) * pow(ratio, -ends_beyond);
        at_end[i] = respond(response, sign * costs->end[i]);
    }
    for (size_t bin = 0; bin < PTQ_HISTOGRAM_BINS; bin++) {
        const double count = (double)histogram->counts[side][bin];

        if (count == 0)
            continue;
        const ptq_interval span = bin_span(histogram, side, bin);
        const double x = (span.low + span.high) / 2, y = respond(response, sign * x);
        const double slope = (respond(response, sign * x * 1.01) - y) / (0.01 * x);

        costs->rounding += count * slope * slope / 12;
        add_clipping(costs, at_end, x, y, count * care.clipping_weight);
        if (care.stretch > 1)
            add_clipping(costs, at_end, x * care.stretch,
                         respond(response, sign * x * care.stretch), count * care.unseen_weight);
    }
}

static ptq_interval least_error(const ptq_histogram *histogram, ptq_levels levels,
                                const ptq_response *response, caution care)
{
    ptq_interval best = ptq_range_minmax(histogram);
    double least = INFINITY;
    side_costs low, high;

    cost_side(histogram, PTQ_NEGATIVE, response, care, &low);
    cost_side(histogram, PTQ_POSITIVE, response, care, &high);
    /* Clipping only grows as an end comes in. */
    for (size_t i = 0; i < (histogram->min < 0 ? ENDS : 1) && low.clipping[i] < least; i++)
        for (size_t j = 0; j < ENDS && low.clipping[i] + high.clipping[j] < least; j++) {
            const ptq_interval range = {-low.end[i], high.end[j]};
            const double step = ptq_interval_step(range, levels);
            const double error =
                low.clipping[i] + high.clipping[j] + (low.rounding + high.rounding) * step * step;

            if (error < least) {
                least = error;
                best = range;
            }
        }
    return best;
}

ptq_interval ptq_range_mse(const ptq_histogram *histogram, ptq_levels levels,
                           const ptq_response *response)
{
    return least_error(histogram, levels, response, (caution){1, 0, 1});
}

static double median_magnitude(const ptq_histogram *histogram)
{
    const uint64_t *positive = histogram->counts[PTQ_POSITIVE],
                   *negative = histogram->counts[PTQ_NEGATIVE];
    uint64_t total = 0, under = 0;
    size_t bin = 0;

    for (size_t i = 0; i < PTQ_HISTOGRAM_BINS; i++)
        total += positive[i] + negative[i];
    for (; bin + 1 < PTQ_HISTOGRAM_BINS; bin++) {
        under += positive[bin] + negative[bin];
        if (total && 2 * under >= total)
            break;
    }
    return ptq_histogram_edge(bin);
}

/* The extremes that stand far out from nearly all values, and else 0. So few values weigh little in
 * any mean, but they are what a detector looks for. */
static ptq_interval rare_peaks(const ptq_histogram *histogram)
{
    const ptq_interval usual = ptq_range_percentile(histogram, 99.99);
    const double far = PTQ_RARE_PEAK_RATIO * fmax(-usual.low, usual.high);

    return (ptq_interval){histogram->min < -far ? histogram->min : 0,
                          histogram->max > far ? histogram->max : 0};
}

ptq_interval ptq_range_for_new_samples(const ptq_histogram *histogram, ptq_levels levels,
                                       const ptq_response *response, ptq_doubt doubt)
{
    const caution care = {ptq_clipping_weight,
                          ptq_unseen_weight / (double)PTQ_MAX(doubt.samples, 1), doubt.stretch};
    const ptq_interval tight = ptq_range_mse(histogram, levels, response);
    const ptq_interval peaks = response ? (ptq_interval){0} : rare_peaks(histogram);
    const ptq_interval wide =
        ptq_interval_hull(least_error(histogram, levels, response, care), peaks);
    const double least = ptq_interval_step(tight, levels), most = ptq_interval_step(wide, levels);
    const double affordable = median_magnitude(histogram) / ptq_least_steps_to_median;

    if (most <= fmax(affordable, least))
        return wide;
    const double share = fmax(affordable - least, 0) / (most - least);
    return (ptq_interval){tight.low + share * (wide.low - tight.low),
                          tight.high + share * (wide.high - tight.high)};
}
