/* A Hessian of far fewer rows than inputs, X · Xᵀ + damping, kept as X. Below its diagonal tiles,
 * its Cholesky factor is X · Gᵀ for a G as large as X. So GPTQ has the same result as with the
 * whole matrix, in time and memory that are linear in the inputs. */
#ifndef PTQ_METHODS_GPTQ_LOW_RANK_H
#define PTQ_METHODS_GPTQ_LOW_RANK_H

#include "methods/gptq/hessian.h"

typedef struct ptq_low_rank {
    size_t rank;
    size_t tile;      /* places in a tile, counted from the last; the first tile may be short */
    float *x, *g;     /* a row of `rank` for each place */
    float *remainder; /* while factoring: the identity less Gᵀ · G of the places so far */
} ptq_low_rank;

/* `width` vectors side by side, a run for each place, and Xᵀ or Gᵀ times some of their runs. */
typedef struct ptq_projection {
    const ptq_hessian *hessian;
    size_t width;
    float *runs, *sums;
} ptq_projection;

typedef struct ptq_places {
    size_t first, count;
} ptq_places;

/* As ptq_hessian_build. Its tiles are GPTQ's batches. */
ptq_status ptq_low_rank_build(ptq_hessian *hessian, const float *x, size_t count, ptq_runs runs,
                              ptq_arena *arena, ptq_error *err);

/* For ptq_hessian_factor and ptq_hessian_solve. */
ptq_status ptq_low_rank_factor(const ptq_hessian *hessian, ptq_pool *pool, bool *definite,
                               ptq_error *err);
ptq_status ptq_low_rank_solve(const ptq_hessian *hessian, float *right, size_t width,
                              ptq_arena *scratch, ptq_error *err);

/* Takes Xᵀ times the runs of those places into the sums. */
ptq_status ptq_low_rank_project(const ptq_projection *p, ptq_places places, ptq_accumulation how,
                                ptq_error *err);

/* For those places: lowerᵀ times the runs of all later ones, which the sums hold. */
ptq_status ptq_low_rank_feedback(const ptq_projection *p, ptq_places places, float *out,
                                 ptq_error *err);

/* For those places: the damped matrix times all the runs, which the sums hold. */
ptq_status ptq_low_rank_multiply(const ptq_projection *p, ptq_places places, float *out,
                                 ptq_error *err);

#endif
