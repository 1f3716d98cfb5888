/* Winograd's transforms for 3x3 filters. A tile of `side` x `side` outputs becomes (side + 2)^2
 * points, and each point is one matrix product over the channels.
 *
 * Side 2 evaluates at 0, +-1 and infinity. Side 4 evaluates at 0, +-sqrt(1/2), +-sqrt(2) and
 * infinity, which rounds less than the usual +-1 and +-2. Every divisor is in the output transform,
 * so that weights are cheap enough to transform on each run. */
#ifndef PTQ_KERNELS_WINOGRAD_H
#define PTQ_KERNELS_WINOGRAD_H

#include <stddef.h>

enum { PTQ_WINOGRAD_FORMS = 2, PTQ_WINOGRAD_MOST_SIDE = 4, PTQ_WINOGRAD_MOST_POINTS = 36 };

/* Point `p` of channel `c` is `values[p * stride + c]`. Points and pixels go line by line. */
typedef struct ptq_points {
    float *values;
    size_t stride, channels;
} ptq_points;

typedef struct ptq_winograd_kernels {
    size_t side;
    /* From (side + 2)^2 pixels, and from the 9 taps of a filter. */
    void (*input)(const ptq_points *points, const float *const *pixels);
    void (*weights)(const ptq_points *points, const float *const *taps);
    /* To side^2 pixels, which it clamps. */
    void (*output)(const ptq_points *points, float *const *pixels, const float *bias, float min,
                   float max);
} ptq_winograd_kernels;

extern const ptq_winograd_kernels ptq_winograd_scalar[PTQ_WINOGRAD_FORMS];

#endif
