#include "storage/step_choices.h"

#include "storage/storage.h"

#include <math.h>

/* How far the grid reaches beyond the weights at each end, in codes. Less than 0 clips them. */
typedef struct margins {
    float low, high;
    bool mirrored; /* a signed scale takes the largest weight to the top level, not the bottom */
} margins;

static inline ptq_affine step_with(const ptq_grid *grid, float min, float max, margins m)
{
    const float least = ptq_grid_level(grid, grid->min), most = ptq_grid_level(grid, grid->max);
    const float code = (most - least) / (float)(grid->max - grid->min);

    if (grid->asymmetric) {
        const float scale = (max - min) / (most - least - m.low - m.high);

        return (ptq_affine){scale, min - (least + m.low) * scale};
    }
    if (grid->signed_scales)
        return (ptq_affine){(max > -min ? max : min) /
                                (m.mirrored ? most - m.low * code : least + m.low * code),
                            0};
    return (ptq_affine){PTQ_MAX(max / (most - m.low * code), min / (least + m.low * code)), 0};
}

static float as_half(float value)
{
    return ptq_grid_storable(&(ptq_grid){.signed_scales = true, .scale_type = PTQ_F16},
                             copysignf(PTQ_MAX(fabsf(value), 0x1p-24F), value), 0);
}

void ptq_grid_factors(const ptq_grid *grid, const float *weights, size_t count, ptq_affine *factors)
{
    const size_t length = grid->joint->length, together = length / grid->block;
    const float room = 1.04F;
    const int extreme = grid->least_multiple ? grid->least_multiple : grid->most_multiple;

    for (size_t first = 0; first < count; first += length, factors += together) {
        ptq_affine widest = {0};

        for (const float *w = weights + first; w < weights + first + length; w += grid->block) {
            float min = 0, max = 0;

            for (size_t i = 0; i < grid->block; i++) {
                min = PTQ_MIN(min, w[i]);
                max = PTQ_MAX(max, w[i]);
            }

            const ptq_affine step = step_with(grid, min, max, (margins){0});
            widest.scale = fabsf(step.scale) > fabsf(widest.scale) ? step.scale : widest.scale;
            widest.offset = PTQ_MIN(widest.offset, step.offset);
        }
        for (size_t i = 0; i < together; i++)
            factors[i] = (ptq_affine){as_half(room * widest.scale / (float)extreme),
                                      as_half(room * -widest.offset / (float)grid->most_multiple)};
    }
}

static void round_to_multiples(const ptq_grid *grid, const ptq_step_choices *c,
                               float *restrict scales, float *restrict offsets)
{
    const float least = (float)grid->least_multiple, most = (float)grid->most_multiple;

    for (size_t i = 0; i < c->width; i++) {
        const ptq_affine factor = c->factors[i];
        const float up = PTQ_MAX(scales[i] / factor.scale, least);
        const float down = PTQ_MAX(-offsets[i] / factor.offset, 0);
        const float multiple = ptq_round_small(PTQ_MIN(up, most));

        scales[i] = factor.scale * (multiple != 0 ? multiple : 1);
        offsets[i] = -factor.offset * ptq_round_small(PTQ_MIN(down, most));
    }
}

static void round_to_halves(float *values, size_t count, float least)
{
    for (size_t i = 0; i < count; i++)
        values[i] = copysignf(ptq_round_to_half(fabsf(values[i]), least), values[i]);
}

static void make_storable(const ptq_grid *grid, const ptq_step_choices *c, float *scales,
                          float *offsets)
{
    if (grid->most_multiple) {
        round_to_multiples(grid, c, scales, offsets);
        return;
    }
    if (grid->scale_type == PTQ_F16 && !grid->power_scales && grid->matrix_scale == 0)
        round_to_halves(scales, c->width, 0x1p-24F);
    else
        for (size_t i = 0; i < c->width; i++)
            scales[i] = ptq_grid_storable(grid, scales[i], 0);
    if (grid->joint)
        round_to_halves(offsets, c->width, 0);
    for (size_t i = 0; grid->asymmetric && !grid->joint && i < c->width; i++)
        offsets[i] = -scales[i] * ptq_grid_round(grid, -offsets[i] / scales[i], 0);
}

static float between(float from, float to, size_t index, size_t count)
{
    return from + (to - from) * (float)index / (float)(count - 1);
}

static size_t count_choices(const ptq_grid *grid, bool thorough)
{
    if (grid->power_scales)
        return 4;
    if (grid->asymmetric)
        return thorough ? 12 * 12 : (grid->most_multiple ? 6 * 6 : 8 * 8);
    return (grid->max - grid->min < 16 && !grid->levels ? 16 : 24) * (thorough ? 4 : 1);
}

/* The more codes there are, the less an unused one costs. A codebook is not its own mirror image,
 * so each sign of its scale is another chance. */
static margins margins_for(const ptq_grid *grid, size_t choice, size_t count)
{
    const int codes = grid->max - grid->min + 1;
    const size_t side = (size_t)sqrt((double)count),
                 signs = grid->levels && grid->signed_scales ? 2 : 1;
    const float most = PTQ_MIN((float)codes / 16 + 0.5F, 7), least = codes > 32 ? -0.5F : -1;

    if (grid->power_scales || grid->matrix_scale != 0) /* whose scales lie far apart */
        return (margins){between(grid->power_scales ? -3 : least, 2.4F, choice, count), 0, false};
    if (grid->asymmetric)
        return (margins){between(-0.6F, most / 2.5F, choice % side, side),
                         between(-0.6F, most / 2.5F, choice / side, side), false};
    return (margins){between(least, most, choice / signs, count / signs), 0, choice % signs};
}

size_t ptq_list_step_choices(const ptq_grid *grid, const ptq_step_choices *c)
{
    const ptq_grid local = *grid;
    const size_t count = count_choices(grid, c->thorough);

    for (size_t choice = 0; choice < count; choice++) {
        float *restrict scales = c->scales + choice * c->width;
        float *restrict offsets = c->offsets + choice * c->width;
        const margins m = margins_for(grid, choice, count);

        for (size_t i = 0; i < c->width; i++) {
            const ptq_affine step = step_with(&local, c->mins[i], c->maxes[i], m);

            scales[i] = step.scale;
            offsets[i] = step.offset;
        }
        make_storable(grid, c, scales, offsets);
    }
    return count;
}
