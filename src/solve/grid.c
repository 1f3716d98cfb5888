#include "solve/grid.h"

#include "graph/convert.h"

#include <math.h>

enum { LANES = 8 }; /* partial sums, so that the loops vectorize */

float ptq_grid_storable(const ptq_grid *grid, float scale, float least)
{
    /* An all-zero filter still needs a scale that runtimes accept. */
    scale = fmaxf(scale, fmaxf(least, 1e-12F));
    if (grid->half_scales)
        return ptq_f16_to_f32(ptq_f32_to_f16(fminf(fmaxf(scale, 0x1p-24F), 65504)));
    return scale;
}

typedef struct extremes {
    float min, max, pair;
} extremes;

static extremes find_extremes(const float *w, size_t count)
{
    float min[LANES] = {0}, max[LANES] = {0}, pair[LANES] = {0};
    extremes found = {0};
    size_t i = 0;

    for (; i + 2 * LANES <= count; i += 2 * LANES)
        for (size_t lane = 0; lane < LANES; lane++) {
            const float a = w[i + 2 * lane], b = w[i + 2 * lane + 1];
            const float lower = PTQ_MIN(a, b), higher = PTQ_MAX(a, b), sum = fabsf(a + b);

            min[lane] = PTQ_MIN(min[lane], lower);
            max[lane] = PTQ_MAX(max[lane], higher);
            pair[lane] = PTQ_MAX(pair[lane], sum);
        }
    for (size_t lane = 0; lane < LANES; lane++)
        found = (extremes){PTQ_MIN(found.min, min[lane]), PTQ_MAX(found.max, max[lane]),
                           PTQ_MAX(found.pair, pair[lane])};
    for (; i < count; i++)
        found = (extremes){PTQ_MIN(found.min, w[i]), PTQ_MAX(found.max, w[i]),
                           PTQ_MAX(found.pair, i % 2 ? fabsf(w[i - 1] + w[i]) : 0)};
    return found;
}

static ptq_grid_step step_for(const ptq_grid *grid, extremes e, float fraction)
{
    const float min = (float)grid->min, max = (float)grid->max;

    if (grid->asymmetric) {
        const float scale = ptq_grid_storable(grid, fraction * (e.max - e.min) / (max - min), 0);
        const float zero = (min + max - (e.min + e.max) / scale) / 2;

        return (ptq_grid_step){scale, (int)ptq_grid_round(grid, zero, 0)};
    }
    const float pair = grid->pair_limit ? e.pair / (PTQ_PAIR_LIMIT - 0.5F) : 0;
    const float scale = fmaxf(fmaxf(e.max / max, e.min / min), pair);
    return (ptq_grid_step){ptq_grid_storable(grid, fraction * scale, 0), 0};
}

static inline float squared_miss(float weight, float per_scale, float least, float most)
{
    const float steps = weight * per_scale, above = PTQ_MAX(steps, least);
    const float miss = steps - ptq_round_small(PTQ_MIN(above, most));

    return miss * miss;
}

static float error_of(const ptq_grid *grid, ptq_grid_step step, const float *w,
                      const float *importance, size_t count)
{
    const float least = (float)(grid->min - step.zero), most = (float)(grid->max - step.zero);
    const float per_scale = 1 / step.scale;
    float partial[LANES] = {0}, total = 0;
    size_t i = 0;

    for (; importance && i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            partial[lane] +=
                importance[i + lane] * squared_miss(w[i + lane], per_scale, least, most);
    for (; !importance && i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            partial[lane] += squared_miss(w[i + lane], per_scale, least, most);
    for (; i < count; i++)
        total += (importance ? importance[i] : 1) * squared_miss(w[i], per_scale, least, most);
    for (size_t lane = 0; lane < LANES; lane++)
        total += partial[lane];
    return total * step.scale * step.scale;
}

ptq_grid_step ptq_grid_fit(const ptq_grid *grid, const float *weights, const float *importance,
                           size_t count)
{
    const extremes e = find_extremes(weights, count);
    /* In twentieths. A long row has outliers that are worth clipping; a short block has none. */
    const int narrowest = count > 128 ? 6 : 14, widest = count > 128 ? 20 : 21;
    ptq_grid_step best = step_for(grid, e, 1);
    float least = INFINITY;

    for (int share = widest; grid->max - grid->min < 16 && share >= narrowest; share--) {
        const ptq_grid_step step = step_for(grid, e, (float)share / 20);
        const float error = error_of(grid, step, weights, importance, count);

        if (error < least) {
            least = error;
            best = step;
        }
    }
    return best;
}
