/* Products of the columns of tall matrices, on the integer kernels. Each column is rounded to
 * 181 levels in blocks of rows, which leaves an error far below that of sampling the rows. */
#ifndef PTQ_OPS_DENSE_ROUNDED_COLUMNS_H
#define PTQ_OPS_DENSE_ROUNDED_COLUMNS_H

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/kernels.h"

typedef struct ptq_rounded_columns {
    const ptq_block_kernels *kernels;
    size_t count, blocks;
    uint32_t *panels;      /* as the right side of a product takes them */
    ptq_block_input codes; /* as the left side does, where it may be that */
} ptq_rounded_columns;

/* For one that is zeroed but for its kernels and count. `rows` are finite. */
ptq_status ptq_round_columns(ptq_rounded_columns *columns, const float *rows, size_t row_count,
                             bool is_left, ptq_pool *pool, ptq_arena *arena, ptq_error *err);

/* out = leftᵀ · right. Where the two are the same, it may leave out what is above the diagonal. */
ptq_status ptq_multiply_columns(const ptq_rounded_columns *left, const ptq_rounded_columns *right,
                                float *out, ptq_pool *pool, ptq_error *err);

#endif
