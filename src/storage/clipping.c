#include "storage/clipping.h"

#include <math.h>
#include <string.h>

enum { LANES = 8 }; /* so that the loops vectorize */

ptq_extremes ptq_find_extremes(const float *w, size_t count)
{
    float min[LANES] = {0}, max[LANES] = {0}, pair[LANES] = {0};
    ptq_extremes found = {0};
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
        found = (ptq_extremes){PTQ_MIN(found.min, min[lane]), PTQ_MAX(found.max, max[lane]),
                               PTQ_MAX(found.pair, pair[lane])};
    for (; i < count; i++)
        found = (ptq_extremes){PTQ_MIN(found.min, w[i]), PTQ_MAX(found.max, w[i]),
                               PTQ_MAX(found.pair, i % 2 ? fabsf(w[i - 1] + w[i]) : 0)};
    return found;
}

/* The scale of a symmetric grid that clips nothing. */
static inline float covering_scale(const ptq_grid *grid, ptq_extremes e)
{
    const float min = ptq_grid_level(grid, grid->min), max = ptq_grid_level(grid, grid->max);
    const float pair = grid->pair_limit ? e.pair / (PTQ_PAIR_LIMIT - 0.5F) : 0;
    /* A signed scale turns the weights over where that brings the largest to the longer side. */
    const float turn = grid->signed_scales ? copysignf(1, 0 - (e.max + e.min)) : 1;
    const float low = PTQ_MIN(turn * e.min, turn * e.max),
                high = PTQ_MAX(turn * e.min, turn * e.max);
    const float scale = PTQ_MAX(low / min, high / max);

    return turn * PTQ_MAX(scale, pair);
}

/* The zero point that puts the middle of the range at that of the grid. It is not yet whole. */
static inline float centring_zero(float grid_ends, ptq_extremes e, float scale)
{
    return (grid_ends - (e.min + e.max) / scale) / 2;
}

ptq_grid_step ptq_clipped_step(const ptq_grid *grid, ptq_extremes e, float fraction)
{
    if (!grid->asymmetric)
        return (ptq_grid_step){ptq_grid_storable(grid, fraction * covering_scale(grid, e), 0), 0};

    const float min = (float)grid->min, max = (float)grid->max;
    const float scale = ptq_grid_storable(grid, fraction * (e.max - e.min) / (max - min), 0);
    const float zero = centring_zero(min + max, e, scale);

    return (ptq_grid_step){scale, grid->joint ? PTQ_MAX(zero, 0) : ptq_grid_round(grid, zero, 0)};
}

enum { MOST_SHARES = 16 };

/* Shares of the step that clips nothing, in twentieths and from the widest down. A long row has
 * outliers that are worth clipping; a short block has none. */
enum { WHOLE = 20 };
typedef struct shares {
    int widest, count;
    size_t stride; /* between blocks, since whole vectors of steps are quicker than just enough */
    float scales[PTQ_BLOCKS_TOGETHER * MOST_SHARES], zeros[PTQ_BLOCKS_TOGETHER * MOST_SHARES];
} shares;

/* As ptq_clipped_step does, in stages that vectorize. */
static void list_shares(const ptq_grid *grid, ptq_block_run run, shares *s)
{
    const int narrowest = grid->max - grid->min >= 16 ? 19 : (run.length > 128 ? 6 : 14);
    const float min = (float)grid->min, max = (float)grid->max;
    const float parts = grid->asymmetric ? max - min : 1;
    ptq_extremes found[PTQ_BLOCKS_TOGETHER];
    float fractions[MOST_SHARES];

    s->widest = run.length > 128 ? WHOLE : WHOLE + 1;
    s->count = s->widest - narrowest + 1;
    s->stride = ptq_round_up((size_t)s->count, LANES);
    for (int i = 0; i < MOST_SHARES; i++)
        fractions[i] = (float)(s->widest - i) / WHOLE;
    for (size_t b = 0; b < run.count; b++)
        found[b] = ptq_find_extremes(run.weights + b * run.length, run.length);
    for (size_t b = 0; b < run.count; b++) {
        const float whole =
            grid->asymmetric ? found[b].max - found[b].min : covering_scale(grid, found[b]);

        for (size_t i = 0; i < s->stride; i++)
            s->scales[b * s->stride + i] = fractions[i] * whole / parts;
    }
    ptq_grid_make_storable(grid, s->scales, run.count * s->stride);
    memset(s->zeros, 0, run.count * s->stride * sizeof *s->zeros);
    for (size_t b = 0; grid->asymmetric && b < run.count; b++)
        for (size_t i = b * s->stride; i < (b + 1) * s->stride; i++) {
            const float zero = centring_zero(min + max, found[b], s->scales[i]);
            const float above = PTQ_MAX(zero, min);

            s->zeros[i] = ptq_round_small(PTQ_MIN(above, max));
        }
}

void ptq_search_clipping(const ptq_grid *grid, ptq_block_run run, const ptq_vector_kernels *kernels,
                         ptq_grid_step *steps)
{
    float errors[PTQ_BLOCKS_TOGETHER][MOST_SHARES];
    shares s;

    list_shares(grid, run, &s);
    for (size_t b = 0; b < run.count; b++)
        (kernels ? kernels->step_errors : ptq_scalar_step_errors)(
            errors[b], &(ptq_step_errors){
                           .weights = run.weights + b * run.length,
                           .importance = run.importance ? run.importance + b * run.length : NULL,
                           .length = run.length,
                           .scales = s.scales + b * s.stride,
                           .zeros = s.zeros + b * s.stride,
                           .count = kernels ? s.stride : (size_t)s.count,
                           .codes = {(float)grid->min, (float)grid->max},
                       });
    for (size_t b = 0; b < run.count; b++) {
        int best = s.widest - WHOLE;
        float least = INFINITY;

        /* A branch would often be mispredicted. */
        for (int i = 0; i < s.count; i++) {
            best += (errors[b][i] < least) * (i - best);
            least = PTQ_MIN(errors[b][i], least);
        }
        steps[b] = (ptq_grid_step){s.scales[b * s.stride + best], s.zeros[b * s.stride + best]};
    }
}
