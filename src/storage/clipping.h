/* Steps that reach a block's extremes or clip them, and the search among those. */
#ifndef PTQ_STORAGE_CLIPPING_H
#define PTQ_STORAGE_CLIPPING_H

#include "storage/grid.h"

/* The range includes 0. `pair` is the largest size of the sum of weights 2k and 2k + 1. */
typedef struct ptq_extremes {
    float min, max, pair;
} ptq_extremes;

ptq_extremes ptq_find_extremes(const float *w, size_t count);

/* The storable step that is a fraction of the smallest one that clips nothing. */
ptq_grid_step ptq_clipped_step(const ptq_grid *grid, ptq_extremes e, float fraction);

/* Each stage of a search waits for the one before, so up to this many blocks take them together. */
enum { PTQ_BLOCKS_TOGETHER = 16 };

/* Neighbouring blocks of one length. `importance` may be NULL. */
typedef struct ptq_block_run {
    const float *weights, *importance;
    size_t length, count;
} ptq_block_run;

/* For a uniform grid: each block's clipped step of the least error. `kernels` may be NULL. */
void ptq_search_clipping(const ptq_grid *grid, ptq_block_run run, const ptq_vector_kernels *kernels,
                         ptq_grid_step *steps);

#endif
