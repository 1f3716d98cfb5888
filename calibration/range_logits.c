/* A softmax ignores how low the losers are, so its input can be clipped hard from below. */
#include "calibration/range.h"

#include <math.h>

enum { LOW_ENDS = 16, HIGH_ENDS = 8 };

/* Sums over a row's exponentials u, their clipped forms v, and their products. */
typedef struct moments {
    double u, uu, uuu, v, vv, uv;
} moments;

/* The squared error of one row's probabilities: from clipping, and from rounding with a step of 1.
 * Exponentials are taken once for the row; clipping a logit is clipping its exponential. */
static void add_row_costs(const float *row, size_t width, ptq_interval ranges[][HIGH_ENDS],
                          double clipping[][HIGH_ENDS], double *rounding)
{
    enum { CHUNK = 256 };
    moments m[LOW_ENDS][HIGH_ENDS] = {0};
    float top = row[0];

    for (size_t i = 1; i < width; i++)
        top = fmaxf(top, row[i]);
    for (size_t first = 0; first < width; first += CHUNK) {
        const size_t count = PTQ_MIN(width - first, (size_t)CHUNK);
        double u[CHUNK];

        for (size_t i = 0; i < count; i++)
            u[i] = exp((double)row[first + i] - top);
        for (size_t low = 0; low < LOW_ENDS; low++)
            for (size_t high = 0; high < HIGH_ENDS; high++) {
                const double least = exp(fmin(ranges[low][high].low - top, 100));
                const double most = exp(fmax(ranges[low][high].high - top, -100));
                moments sums = m[low][high];

                for (size_t i = 0; i < count; i++) {
                    const double v = PTQ_MIN(PTQ_MAX(u[i], least), most);

                    sums = (moments){
                        sums.u + u[i], sums.uu + u[i] * u[i], sums.uuu + u[i] * u[i] * u[i],
                        sums.v + v,    sums.vv + v * v,       sums.uv + u[i] * v};
                }
                m[low][high] = sums;
            }
    }

    const double total = m[0][0].u, p2 = m[0][0].uu / (total * total);
    /* The squared norm of the Jacobian, diag(p) - p pᵀ. */
    *rounding += (p2 - 2 * m[0][0].uuu / (total * total * total) + p2 * p2) / 12;
    for (size_t low = 0; low < LOW_ENDS; low++)
        for (size_t high = 0; high < HIGH_ENDS; high++) {
            const moments *s = &m[low][high];

            clipping[low][high] += p2 - 2 * s->uv / (total * s->v) + s->vv / (s->v * s->v);
        }
}

ptq_interval ptq_range_logits(const ptq_histogram *histogram, const ptq_row_sample *logits,
                              ptq_levels levels)
{
    const ptq_interval whole = ptq_range_minmax(histogram);
    ptq_interval ranges[LOW_ENDS][HIGH_ENDS], best = whole;
    double clipping[LOW_ENDS][HIGH_ENDS] = {{0}}, rounding = 0, least = INFINITY;

    for (size_t low = 0; low < LOW_ENDS; low++)
        for (size_t high = 0; high < HIGH_ENDS; high++)
            ranges[low][high] = (ptq_interval){whole.low * (1 - (double)low / LOW_ENDS),
                                               whole.high * (1 - 0.8 * (double)high / HIGH_ENDS)};
    for (size_t row = 0; row < logits->count; row++)
        add_row_costs(logits->rows + row * logits->width, logits->width, ranges, clipping,
                      &rounding);
    for (size_t low = 0; low < LOW_ENDS; low++)
        for (size_t high = 0; high < HIGH_ENDS; high++) {
            const double step = ptq_interval_step(ranges[low][high], levels);
            const double error = clipping[low][high] + rounding * step * step;

            if (error < least) {
                least = error;
                best = ranges[low][high];
            }
        }

    /* The rows are few, so leave room for others. */
    const double margin = 0.1 * (best.high - best.low);
    return (ptq_interval){fmax(best.low - margin, whole.low), fmin(best.high + margin, whole.high)};
}
