/* A softmax ignores how low the losers are, so its input can be clipped hard from below. */
#include "calibration/range.h"

#include <math.h>

enum { LOW_ENDS = 16, HIGH_ENDS = 8 };

/* Sums over a row's exponentials u and their clipped forms v. */
typedef struct moments {
    double v, vv, uv;
} moments;

/* `raised` has what each low end adds to the sums, and `lowered` those under each high end. */
typedef struct row_sums {
    double u, uu, uuu;
    double least[LOW_ENDS], most[HIGH_ENDS];
    moments raised[LOW_ENDS], lowered[HIGH_ENDS];
} row_sums;

static void add_terms(moments *sums, double v, double vv, double uv)
{
    *sums = (moments){sums->v + v, sums->vv + vv, sums->uv + uv};
}

static void add_logit(row_sums *s, double u)
{
    s->u += u;
    s->uu += u * u;
    s->uuu += u * u * u;
    for (size_t low = 0; low < LOW_ENDS; low++) {
        const double gap = PTQ_MAX(s->least[low] - u, 0);

        add_terms(&s->raised[low], gap, gap * (gap + 2 * u), u * gap);
    }
    for (size_t high = 0; high < HIGH_ENDS; high++) {
        const double v = PTQ_MIN(u, s->most[high]);

        add_terms(&s->lowered[high], v, v * v, u * v);
    }
}

/* The squared error of one row's probabilities: from clipping, and from rounding with a step of 1.
 * Clipping a logit is clipping its exponential. No value meets both ends, so their changes to the
 * sums add up. */
static void add_row_costs(const float *row, size_t width, ptq_interval ranges[][HIGH_ENDS],
                          double clipping[][HIGH_ENDS], double *rounding)
{
    row_sums s = {0};
    float top = row[0];

    for (size_t i = 1; i < width; i++)
        top = PTQ_MAX(top, row[i]);
    for (size_t low = 0; low < LOW_ENDS; low++)
        s.least[low] = exp(fmin(ranges[low]->low - top, 100));
    for (size_t high = 0; high < HIGH_ENDS; high++)
        s.most[high] = exp(fmax(ranges[0][high].high - top, -100));
    for (size_t i = 0; i < width; i++)
        add_logit(&s, exp((double)row[i] - top));

    const double p2 = s.uu / (s.u * s.u);
    /* The squared norm of the Jacobian, diag(p) - p pᵀ. */
    *rounding += (p2 - 2 * s.uuu / (s.u * s.u * s.u) + p2 * p2) / 12;
    for (size_t low = 0; low < LOW_ENDS; low++)
        for (size_t high = 0; high < HIGH_ENDS; high++) {
            const moments a = s.raised[low], b = s.lowered[high];
            const double v = a.v + b.v, vv = a.vv + b.vv, uv = a.uv + b.uv;

            clipping[low][high] += p2 - 2 * uv / (s.u * v) + vv / (v * v);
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
