/* Winograd's transforms for 3x3 filters of codes, which are exact.
 *
 * A tile of 4x4 outputs becomes 36 points, at 0, +-1, +-2 and infinity, and each point is one int16
 * product over the channels. Weights are scaled to whole numbers, so the result is 576 times each
 * sum, modulo 2^32. That gives back any sum below 2^25 in size. */
#ifndef PTQ_KERNELS_CODE_WINOGRAD_H
#define PTQ_KERNELS_CODE_WINOGRAD_H

#include "kernels/integer.h"

enum {
    PTQ_TILE_SIDE = 4,
    PTQ_TILE_SPAN = PTQ_TILE_SIDE + 2,
    PTQ_TILE_POINTS = PTQ_TILE_SPAN * PTQ_TILE_SPAN,
    PTQ_TILE_CHANNELS = 16,        /* input channels come in multiples of this */
    PTQ_TILE_SUM = 1 << 25,        /* every sum is smaller in size */
    PTQ_TILE_WEIGHT = 227,         /* and no weight is larger */
    PTQ_INVERSE_OF_9 = 0x38e38e39, /* modulo 2^32 */
};

struct ptq_code_winograd_kernels {
    ptq_code_kernel product; /* gives sums alone */
    /* From the pixels at `corner`, whose lines are `line` bytes apart, to [point][channel]. */
    void (*input)(int16_t *points, const uint8_t *corner, size_t line, size_t channels);
    /* From [point][columns, rounded up to the lanes]. A row of the results is a pixel, and their
     * lines are `line` rows apart. */
    void (*output)(const ptq_results *results, size_t line, const int32_t *points,
                   const int32_t *bias, size_t columns);
};

void ptq_winograd_code_weights(int16_t points[PTQ_TILE_POINTS], const int16_t taps[9]);

/* The scalar twins. */
void ptq_scalar_winograd_codes_in(int16_t *points, const uint8_t *corner, size_t line,
                                  size_t channels);
void ptq_scalar_winograd_codes_out(const ptq_results *results, size_t line, const int32_t *points,
                                   const int32_t *bias, size_t columns, size_t lanes);

#endif
