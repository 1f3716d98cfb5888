/* Rounding a matrix of weights onto a grid, from statistics alone. */
#ifndef PTQ_STORAGE_ROUNDING_H
#define PTQ_STORAGE_ROUNDING_H

#include "base/arena.h"
#include "base/pool.h"
#include "storage/grid.h"

typedef struct ptq_problem {
    ptq_grid grid;
    const float *weights;
    size_t rows, columns;
    size_t group_rows; /* consecutive rows that see the same inputs */
    bool one_scale;    /* for the whole matrix, or for each block of each tile */
    size_t tile_rows;  /* 0 where there are no tiles */
    /* A row is `taps` runs of channels, for a kernel that is `kernel_width` wide. */
    size_t taps, kernel_width;
    const float *importance;           /* for each group and column; may be NULL */
    const float *least_scales;         /* for each row; may be NULL */
    ptq_pool *pool;                    /* only to learn of a cancellation; may be NULL */
    const ptq_vector_kernels *kernels; /* may be NULL, which is only slower */
} ptq_problem;

typedef struct ptq_rounded {
    size_t blocks;        /* in a row */
    ptq_grid_step *steps; /* for each row and block */
    int8_t *codes;
} ptq_rounded;

ptq_status ptq_rounded_alloc(const ptq_problem *problem, ptq_arena *arena, ptq_rounded *rounded,
                             ptq_error *err);

/* Allocates `rounded` and fits its steps. */
ptq_status ptq_fit_steps(const ptq_problem *problem, ptq_arena *arena, ptq_rounded *rounded,
                         ptq_error *err);

/* The same, and fills in the codes. A matrix or a 1x1 kernel rounds to nearest. Neighbouring pixels
 * are alike, so a larger kernel diffuses each tap's error to the taps beside and below it. */
ptq_status ptq_round_to_grid(const ptq_problem *problem, ptq_arena *arena, ptq_rounded *rounded,
                             ptq_error *err);

/* One row's weights as they were rounded, and its float weights less those. */
void ptq_decode_row(const ptq_problem *problem, const ptq_rounded *rounded, size_t row, float *out);
void ptq_rounding_errors(const ptq_problem *problem, const ptq_rounded *rounded, size_t row,
                         float *errors);

/* Unlike BLAS, it adds in the same order on every CPU. */
float ptq_row_dot(const float *a, const float *b, size_t count);

#endif
