/* XᵀX of a layer's inputs, and its Cholesky factor. Tiles do not depend on the thread count. */
#ifndef PTQ_METHODS_GPTQ_HESSIAN_H
#define PTQ_METHODS_GPTQ_HESSIAN_H

#include "base/arena.h"
#include "base/pool.h"
#include "ops/dense/rounded_columns.h"
#include "ops/dense/strided_product.h"

/* A matrix of few tiles would leave threads idle, so its rows are summed in parts instead. */
enum { PTQ_WIDEST_HESSIAN_IN_PARTS = 768, PTQ_HESSIAN_PARTS = 4 };

/* Both matrices are row-major and in the order of a rising diagonal. Rounding starts from the last
 * place, so the inputs that matter most go first, while all the others can still make up for them.
 */
typedef struct ptq_hessian {
    const ptq_kernels *kernels;
    size_t size;
    const ptq_rounded_columns *rounded; /* the inputs, where 8 bits of them are enough */
    size_t *column_at, *place_of;       /* between that order and the inputs' own */
    float *energy;                      /* the diagonal before damping, in the inputs' order */
    float mean_energy;
    float typical_energy; /* the geometric mean, which a few huge inputs hardly move */
    float damping;        /* what was last added to the diagonal */
    float *matrix;        /* symmetric, with the latest damping */
    float *lower;         /* lower · lowerᵀ = matrix */
    size_t stride;        /* between the rows of those two */
    /* NULL, or the two have only their tiles on the diagonal, and this stands for the rest. */
    struct ptq_low_rank *low_rank;
} ptq_hessian;

/* Lengths of neighbouring inputs that stay together in that order, each a multiple of the next. The
 * last kind keeps its own order too. */
typedef struct ptq_runs {
    size_t lengths[3];
} ptq_runs;

/* For one that is zeroed but for its first three members. `x` has `count` rows. */
ptq_status ptq_hessian_build(ptq_hessian *hessian, const float *x, size_t count, ptq_runs runs,
                             ptq_pool *pool, ptq_arena *arena, ptq_error *err);

/* The same in two steps, between which the caller fills the lower triangle of `lower`. */
ptq_status ptq_hessian_create(ptq_hessian *hessian, ptq_arena *arena, ptq_error *err);
ptq_status ptq_hessian_order(ptq_hessian *hessian, ptq_runs runs, ptq_pool *pool, ptq_arena *arena,
                             ptq_error *err);

/* Orders the inputs by their `energy`. */
ptq_status ptq_hessian_order_inputs(ptq_hessian *hessian, ptq_runs runs, ptq_arena *arena,
                                    ptq_error *err);

/* For the inputs of a filter, of which it saw so many rows. Its order and mean energy stay. */
ptq_status ptq_hessian_add_filter_prior(ptq_hessian *hessian, size_t taps, size_t rows,
                                        ptq_arena *arena, ptq_error *err);

/* Factors it with `damping` times its mean added to the diagonal. A share of each entry would
 * leave the weights of rare inputs free to fit their few rows. Clears `definite` where rounding
 * errors leave it singular all the same. */
ptq_status ptq_hessian_factor(ptq_hessian *hessian, float damping, ptq_pool *pool, bool *definite,
                              ptq_error *err);

/* Factors the tile of `lower` that has `count` places from `first` on. False where it is singular.
 */
bool ptq_hessian_factor_tile(const ptq_hessian *hessian, size_t first, size_t count);

/* Replaces `right`, which has `size` rows of `width`, by matrix⁻¹ · right. */
ptq_status ptq_hessian_solve(const ptq_hessian *hessian, float *right, size_t width,
                             ptq_arena *scratch, ptq_error *err);

#endif
