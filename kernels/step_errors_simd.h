/* The errors of rounding to nearest, with a step in each lane. It follows functions_simd.h. */
#ifndef PTQ_KERNELS_STEP_ERRORS_SIMD_H
#define PTQ_KERNELS_STEP_ERRORS_SIMD_H

#include "kernels/unrolled.h"

#include <stdbool.h>

/* The codes are taken less the whole part of the zero point. */
typedef struct lane_steps {
    floats per_scale, part, least, most;
} lane_steps;

INLINE floats nearest_whole(floats x)
{
    return x + splat(0x1.8p23F) - splat(0x1.8p23F);
}

INLINE floats weight_error(const ptq_step_errors *e, lane_steps s, size_t i, bool weighted)
{
    const floats steps = splat(e->weights[i]) * s.per_scale + s.part;
    const floats miss = steps - nearest_whole(clamp(steps, s.least, s.most));

    return splat(weighted ? e->importance[i] : 1) * (miss * miss);
}

INLINE floats total_error(const ptq_step_errors *e, lane_steps s, bool weighted)
{
    floats partial[PTQ_ERROR_PARTS], total = splat(0);
    size_t i = 0;

    UNROLLED
    for (size_t part = 0; part < PTQ_ERROR_PARTS; part++)
        partial[part] = splat(0);
    for (; i + PTQ_ERROR_PARTS <= e->length; i += PTQ_ERROR_PARTS) {
        UNROLLED
        for (size_t part = 0; part < PTQ_ERROR_PARTS; part++)
            partial[part] += weight_error(e, s, i + part, weighted);
    }
    for (; i < e->length; i++)
        total += weight_error(e, s, i, weighted);
    UNROLLED
    for (size_t part = 0; part < PTQ_ERROR_PARTS; part++)
        total += partial[part];
    return total;
}

static void step_errors(float *errors, const ptq_step_errors *e)
{
    for (size_t first = 0; first < e->count; first += LANES) {
        const floats scales = load_floats(e->scales + first, e->count - first);
        const floats zeros = load_floats(e->zeros + first, e->count - first);
        const floats whole = nearest_whole(zeros);
        const lane_steps s = {splat(1) / scales, zeros - whole, splat(e->codes.min) - whole,
                              splat(e->codes.max) - whole};
        const floats total = e->importance ? total_error(e, s, true) : total_error(e, s, false);

        store_floats(errors + first, total * scales * scales, e->count - first);
    }
}

#endif
