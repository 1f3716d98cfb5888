#include "storage/grid.h"

#include "storage/clipping.h"
#include "storage/storage.h"
#include "tensor/convert.h"
#include "tensor/minifloat.h"

#include <math.h>
#include <string.h>

enum { LANES = 8 }; /* partial sums, so that the loops vectorize */

/* An all-zero filter still needs a scale that runtimes accept. */
static const float least_scale = 1e-12F;

float ptq_grid_storable(const ptq_grid *grid, float scale, float least)
{
    const float given = grid->signed_scales ? fabsf(scale) : scale;
    float size = PTQ_MAX(given, PTQ_MAX(least, least_scale));
    uint16_t stored;

    if (grid->matrix_scale != 0)
        return grid->matrix_scale *
               (grid->is_e4m3 ? 1 : ptq_round_to_e4m3(fmaxf(size / grid->matrix_scale, 0x1p-9F)));
    if (grid->power_scales)
        return ldexpf(1, ilogbf(fminf(size, 0x1p120F) * (float)M_SQRT2));
    if (grid->scale_type == PTQ_F16 && !grid->joint)
        size = ptq_round_to_half(size, 0x1p-24F);
    if (grid->scale_type == PTQ_BF16) {
        ptq_element_set_real(&stored, PTQ_BF16, 0, size);
        size = (float)ptq_element_real(&stored, PTQ_BF16, 0);
    }
    return grid->signed_scales && scale < 0 ? -size : size;
}

void ptq_grid_make_storable(const ptq_grid *grid, float *scales, size_t count)
{
    const bool halves = grid->scale_type == PTQ_F16 && !grid->joint;

    if (grid->matrix_scale != 0 || grid->power_scales || grid->scale_type == PTQ_BF16) {
        for (size_t i = 0; i < count; i++)
            scales[i] = ptq_grid_storable(grid, scales[i], 0);
        return;
    }
    for (size_t i = 0; !grid->signed_scales && i < count; i++)
        scales[i] = PTQ_MAX(scales[i], 0);
    /* Adding 0 makes -0 positive. */
    for (size_t i = 0; halves && i < count; i++)
        scales[i] = copysignf(ptq_round_to_half(fabsf(scales[i]), 0x1p-24F), scales[i] + 0);
    for (size_t i = 0; !halves && i < count; i++)
        scales[i] = copysignf(PTQ_MAX(fabsf(scales[i]), least_scale), scales[i] + 0);
}

void ptq_grid_join(const ptq_grid *grid, ptq_grid_step *steps, size_t count)
{
    const ptq_gguf_block *type = grid->joint;
    const size_t together = type ? type->length / grid->block : 0;
    int8_t codes[PTQ_MOST_BLOCK_CODES] = {0};
    uint8_t block[PTQ_MOST_BLOCK_BYTES];
    ptq_affine stored[PTQ_MOST_BLOCK_STEPS];

    for (size_t first = 0; type && first < count; first += together) {
        for (size_t i = 0; i < together; i++)
            stored[i] = ptq_step_affine(steps[first + i]);
        type->pack(block, codes, stored);
        type->unpack(block, codes, stored);
        for (size_t i = 0; i < together; i++)
            steps[first + i] =
                (ptq_grid_step){stored[i].scale, -stored[i].offset / stored[i].scale};
    }
}

int ptq_grid_search(const ptq_grid *grid, float steps)
{
    const float *below = grid->levels; /* the last level under `steps`, short of the top one */

    for (int gaps = grid->max - grid->min; gaps > 1; gaps -= gaps / 2)
        below += below[gaps / 2] <= steps ? gaps / 2 : 0;
    return grid->min + (int)(below - grid->levels) + (steps - below[0] > below[1] - steps);
}

void ptq_grid_nearest_levels(const ptq_grid *grid, const float *steps, size_t count, float *levels)
{
    enum {
        PART = 32
    }; /* Comparing so many with every boundary vectorizes, and a search does not. */

    for (size_t i = 0; grid->is_e4m3 && i < count; i++)
        levels[i] = ptq_round_to_e4m3(steps[i]);
    for (size_t first = 0; !grid->is_e4m3 && first < count; first += PART) {
        const size_t bytes = PTQ_MIN((size_t)PART, count - first) * sizeof(float);
        float given[PART] = {0}, found[PART];

        memcpy(given, steps + first, bytes);
        for (size_t i = 0; i < PART; i++)
            found[i] = grid->levels[0];
        for (const float *at = grid->levels; at < grid->levels + grid->max - grid->min; at++) {
            const float boundary = (at[0] + at[1]) / 2, gap = at[1] - at[0];

            for (size_t i = 0; i < PART; i++)
                found[i] += given[i] > boundary ? gap : 0;
        }
        memcpy(levels + first, found, bytes);
    }
}

void ptq_grid_round_vectors(const ptq_grid *grid, const float *steps, const float *importance,
                            size_t count, int8_t *codes)
{
    for (size_t i = 0; i < count; i += grid->vectors->run)
        ptq_vector_round(grid->vectors, grid->levels - grid->min, steps + i,
                         importance ? importance + i : NULL, codes + i);
}

/* The weights that share a step in a codebook or a joint grid, which are few. */
enum { SHORT_BLOCK = 32 };
typedef struct short_block {
    size_t count;
    float weights[SHORT_BLOCK], importance[SHORT_BLOCK]; /* both 0 past the count */
} short_block;

static void find_levels(const ptq_grid *grid, ptq_grid_step step, const short_block *b,
                        float *levels)
{
    const float per_scale = 1 / step.scale, least = (float)grid->min, most = (float)grid->max;
    int8_t codes[SHORT_BLOCK];

    for (size_t i = 0; i < SHORT_BLOCK; i++)
        levels[i] = b->weights[i] * per_scale + step.zero;
    if (grid->vectors) {
        ptq_grid_round_vectors(grid, levels, b->importance, b->count, codes);
        for (size_t i = 0; i < b->count; i++)
            levels[i] = ptq_grid_level(grid, codes[i]);
    } else if (grid->levels) {
        ptq_grid_nearest_levels(grid, levels, SHORT_BLOCK, levels);
    } else {
        for (size_t i = 0; i < SHORT_BLOCK; i++) {
            const float above = PTQ_MAX(levels[i], least);

            levels[i] = ptq_round_small(PTQ_MIN(above, most));
        }
    }
}

/* The sum of a[i] * b[i] * importance[i]. The compiler maps these vectors to the registers of any
 * architecture. */
static inline float weighted_dot(const short_block *block, const float *a, const float *b)
{
    typedef float half_lanes __attribute__((vector_size(LANES / 2 * sizeof(float)), aligned(4)));
    const half_lanes *x = (const half_lanes *)a, *y = (const half_lanes *)b;
    const half_lanes *importance = (const half_lanes *)block->importance;
    half_lanes low = {0}, high = {0};

    for (size_t i = 0; i * (LANES / 2) < block->count; i += 2) {
        low += importance[i] * x[i] * y[i];
        high += importance[i + 1] * x[i + 1] * y[i + 1];
    }
    return low[0] + low[1] + low[2] + low[3] + high[0] + high[1] + high[2] + high[3];
}

/* The step that fits those levels best, by least squares; or `step`, if the grid has no such one.
 */
static ptq_grid_step regress(const ptq_grid *grid, ptq_grid_step step, const short_block *b,
                             const float *levels)
{
    float ones[SHORT_BLOCK], centred[SHORT_BLOCK], mean_level = 0, mean_weight = 0;

    if (grid->asymmetric) {
        for (size_t i = 0; i < SHORT_BLOCK; i++)
            ones[i] = 1;

        const float total = weighted_dot(b, ones, ones);
        mean_level = weighted_dot(b, ones, levels) / total;
        mean_weight = weighted_dot(b, ones, b->weights) / total;
    }
    for (size_t i = 0; i < SHORT_BLOCK; i++)
        centred[i] = levels[i] - mean_level;

    const float scale = weighted_dot(b, centred, b->weights) / weighted_dot(b, centred, centred);
    const float zero = mean_level - mean_weight / scale, change = scale / step.scale;
    /* A step that moves far has fitted a few important weights, and gives up the others. */
    return change > 0.75F && change < 1.33F && zero >= 0
               ? (ptq_grid_step){ptq_grid_storable(grid, scale, 0), zero}
               : step;
}

/* The steps to try, around the one that clips nothing. Gives their number. */
enum { MOST_TRIES = 36 };
static size_t list_tries(const ptq_grid *grid, ptq_extremes e, ptq_grid_step *tries)
{
    const float per_code = PTQ_MIN(1 / (float)(grid->max - grid->min + 1), 0.13F);
    const bool few = grid->vectors || grid->power_scales; /* a try is slow, or few scales exist */
    const int finer =
        grid->searches_finely && !grid->power_scales ? (few || grid->levels ? 2 : 5) : 1;
    /* With offsets, each end of the range moves inwards by one of these, in codes. */
    static const float trims[] = {0.5F, 0.1F, -0.3F, 0.9F, 0.3F, -0.1F};
    const int ends = finer > 1 ? 6 : 3;
    const int count = grid->asymmetric ? ends * ends : (few ? 2 : 6) * finer + 1,
              middle = count / 2;
    const float stride =
        grid->power_scales ? 0.3F : per_code * (few ? 1.8F : 0.6F) / sqrtf((float)finer);
    const float code = per_code * (e.max - e.min);

    for (int i = 0; i < count; i++) {
        const ptq_extremes trimmed = {e.min + trims[i % ends] * code,
                                      e.max - trims[i / ends] * code, 0};

        tries[i] = grid->asymmetric ? ptq_clipped_step(grid, trimmed, 1)
                                    : ptq_clipped_step(grid, e, 1 + stride * (float)(i - middle));
    }
    if (finer == 1 || !grid->levels || !grid->signed_scales || grid->vectors)
        return (size_t)count;
    /* The levels differ on the two sides of 0, so the other sign may fit better. */
    for (int i = 0; i < count; i++) {
        const float ratio = ptq_grid_level(grid, grid->min) / ptq_grid_level(grid, grid->max);

        tries[count + i] = (ptq_grid_step){ptq_grid_storable(grid, tries[i].scale * ratio, 0), 0};
    }
    return 2 * (size_t)count;
}

static short_block load_block(const float *weights, const float *importance, size_t count)
{
    short_block b = {.count = count};

    for (size_t i = 0; i < count; i++) {
        b.weights[i] = weights[i];
        b.importance[i] = importance ? importance[i] : 1;
    }
    return b;
}

static float error_at_levels(const short_block *b, ptq_grid_step step, const float *levels)
{
    float misses[SHORT_BLOCK];

    for (size_t i = 0; i < SHORT_BLOCK; i++)
        misses[i] = b->weights[i] - (levels[i] - step.zero) * step.scale;
    return weighted_dot(b, misses, misses);
}

/* Each try is fitted to the levels that it gives, before they are compared. */
static ptq_grid_step fit_short_block(const ptq_grid *grid, const float *weights,
                                     const float *importance, size_t count)
{
    ptq_grid_step tries[MOST_TRIES];
    const size_t try_count = list_tries(grid, ptq_find_extremes(weights, count), tries);
    const short_block b = load_block(weights, importance, count);
    ptq_grid_step best = tries[try_count / 2];
    float least = INFINITY, levels[MOST_TRIES][SHORT_BLOCK], errors[MOST_TRIES];

    /* In stages, so that no try waits for its own sums. */
    for (size_t i = 0; i < try_count; i++)
        find_levels(grid, tries[i], &b, levels[i]);
    for (size_t i = 0; i < try_count; i++)
        tries[i] = regress(grid, tries[i], &b, levels[i]);
    for (size_t i = 0; i < try_count; i++)
        errors[i] = error_at_levels(&b, tries[i], levels[i]);
    for (size_t i = 0; i < try_count; i++)
        if (errors[i] < least) {
            least = errors[i];
            best = tries[i];
        }
    return best;
}

/* Shifts each scale, or each offset, by a share of the largest. That one stays, since the others
 * are stored as multiples of a part of it, and so does any that would pass it. */
static void shift_steps(const ptq_grid_step *steps, size_t count, float share, bool of_offsets,
                        ptq_grid_step *shifted)
{
    float largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(steps[i].scale * (of_offsets ? steps[i].zero : 1)));
    for (size_t i = 0; i < count; i++) {
        const float size = fabsf(steps[i].scale * (of_offsets ? steps[i].zero : 1));
        const float moved = size + share * largest;

        shifted[i] = steps[i];
        if (size < largest && moved < largest && moved > 0)
            *(of_offsets ? &shifted[i].zero : &shifted[i].scale) =
                of_offsets ? moved / steps[i].scale : copysignf(moved, steps[i].scale);
    }
}

/* Multiplies all the steps by the factor that fits their levels best, which keeps their ratios. */
static void rescale_steps(const ptq_grid *grid, const short_block *blocks, size_t count,
                          ptq_grid_step *steps)
{
    float values[SHORT_BLOCK], products = 0, squares = 0;

    for (size_t i = 0; i < count; i++) {
        find_levels(grid, steps[i], &blocks[i], values);
        for (size_t j = 0; j < SHORT_BLOCK; j++)
            values[j] = (values[j] - steps[i].zero) * steps[i].scale;
        products += weighted_dot(&blocks[i], values, blocks[i].weights);
        squares += weighted_dot(&blocks[i], values, values);
    }
    for (size_t i = 0; i < count && products > 0.75F * squares && products < 1.33F * squares; i++)
        steps[i].scale *= products / squares;
}

void ptq_grid_refine_joint(const ptq_grid *grid, const float *weights, const float *importance,
                           ptq_grid_step *steps)
{
    static const float shares[] = {0,      0.008F,  -0.008F, 0.016F, -0.016F,
                                   0.032F, -0.032F, 0.065F,  -0.065F};
    const size_t count = grid->joint->length / grid->block;
    ptq_grid_step tries[PTQ_MOST_BLOCK_STEPS];
    short_block blocks[PTQ_MOST_BLOCK_STEPS];
    float least[PTQ_MOST_BLOCK_STEPS], levels[SHORT_BLOCK];

    for (size_t i = 0; i < count; i++) {
        blocks[i] =
            load_block(weights + i * grid->block, importance + i * grid->block, grid->block);
        least[i] = INFINITY;
    }
    for (size_t turn = 0; turn < PTQ_COUNT(shares) * (1 + grid->asymmetric); turn++) {
        shift_steps(steps, count, shares[turn % PTQ_COUNT(shares)], turn >= PTQ_COUNT(shares),
                    tries);
        ptq_grid_join(grid, tries, count);
        for (size_t i = 0; i < count; i++) {
            if (turn && tries[i].scale == steps[i].scale && tries[i].zero == steps[i].zero)
                continue;
            find_levels(grid, tries[i], &blocks[i], levels);

            const float error = error_at_levels(&blocks[i], tries[i], levels);
            steps[i] = error < least[i] ? tries[i] : steps[i];
            least[i] = fminf(least[i], error);
        }
    }
    rescale_steps(grid, blocks, count, steps);
    ptq_grid_join(grid, steps, count);
}

static void fit_run(const ptq_grid *grid, ptq_block_run run, const ptq_vector_kernels *kernels,
                    ptq_grid_step *steps)
{
    const bool regresses =
        !grid->is_e4m3 &&
        (grid->levels || grid->joint ||
         (grid->searches_finely && !grid->asymmetric && run.length <= SHORT_BLOCK));

    if (!regresses && !grid->is_e4m3 && grid->max - grid->min < 64) {
        ptq_search_clipping(grid, run, kernels, steps);
        return;
    }
    for (size_t b = 0, at = 0; b < run.count; b++, at += run.length)
        steps[b] = regresses
                       ? fit_short_block(grid, run.weights + at,
                                         run.importance ? run.importance + at : NULL, run.length)
                       : ptq_clipped_step(grid, ptq_find_extremes(run.weights + at, run.length), 1);
}

ptq_grid_step ptq_grid_fit(const ptq_grid *grid, const float *weights, const float *importance,
                           size_t count)
{
    ptq_grid_step step;

    fit_run(grid, (ptq_block_run){weights, importance, count, 1}, NULL, &step);
    return step;
}

void ptq_grid_fit_row(const ptq_grid *grid, const float *weights, const float *importance,
                      size_t columns, const ptq_vector_kernels *kernels, ptq_grid_step *steps)
{
    for (size_t first = 0; first < columns;) {
        const size_t length = PTQ_MIN(grid->block, columns - first);
        const size_t count = PTQ_MIN((columns - first) / length, (size_t)PTQ_BLOCKS_TOGETHER);

        fit_run(
            grid,
            (ptq_block_run){weights + first, importance ? importance + first : NULL, length, count},
            kernels, steps);
        first += count * length;
        steps += count;
    }
}
