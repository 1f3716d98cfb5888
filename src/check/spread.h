/* How a tensor's float values lie in the range that its codes cover. */
#ifndef PTQ_CHECK_SPREAD_H
#define PTQ_CHECK_SPREAD_H

#include <stddef.h>
#include <stdint.h>

/* The bins are of one width. The margins lie outside the range, and their ends take all beyond. */
enum { PTQ_SPREAD_BINS = 64, PTQ_SPREAD_MARGIN = 8 };

typedef struct ptq_spread {
    float low, high, step; /* of the codes */
    float min, max;        /* of the values, widened to hold 0 */
    uint64_t count, clipped;
    uint64_t bins[PTQ_SPREAD_BINS];
} ptq_spread;

/* Leaves out what is not finite. */
void ptq_spread_add(ptq_spread *spread, const float *values, size_t count);

/* Both have the same range, unless one is empty. */
void ptq_spread_merge(ptq_spread *spread, const ptq_spread *other);

#endif
