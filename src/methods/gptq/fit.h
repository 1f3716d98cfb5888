/* GPTQ (Frantar et al., 2022). gptq.c rounds, drift.c makes up for the errors of the layers before,
 * and fit.c searches among their settings. */
#ifndef PTQ_METHODS_GPTQ_FIT_H
#define PTQ_METHODS_GPTQ_FIT_H

#include "methods/gptq/hessian.h"
#include "methods/rounding.h"
#include "storage/rounding.h"

#include <cblas.h>

enum { PTQ_TALLEST_SLICE = 128 };

/* A few rows of weights, which one thread solves. */
typedef struct ptq_slice {
    ptq_problem problem;
    ptq_rounded best;
    size_t fit, first_row; /* its layer in the task, and its place there */
    float *shifts;
    bool has_best, started;
    double error;      /* of the best, on the held rows */
    double last_error; /* of the latest try */
    float *mean_drift; /* of each output */
    float *held_drift; /* of each output on each held row, less its mean */
    float
        *correlation; /* inputsᵀ · the targets or the outputs' drift, by place; NULL for no refit */
    float *refitted; /* the weights, where one refit serves all the tries */
    double removed;  /* by that, of the drift on the held rows */
    ptq_arena arena;
} ptq_slice;

/* Of a group with one output, as its slice has it. */
typedef struct ptq_output_drift {
    float mean, *held;
    float *correlation; /* by input; NULL where the slice has to measure all this */
} ptq_output_drift;

typedef struct ptq_group_fit {
    const ptq_rounding_task *task; /* without a pool or a team where groups run in parallel */
    const float *inputs, *held_inputs, *drift;
    float *cross; /* inputsᵀ times the targets, or the drift where that is cheaper */
    float *means; /* that were taken from the inputs */
    ptq_rounded_columns rounded; /* the fitted inputs, where the Hessian points at this */
    ptq_hessian hessian;
    ptq_output_drift output_drift;
    PTQ_LIST(ptq_slice) slices;
} ptq_group_fit;

/* out = a · bᵀ, for rows as long as the layer's. */
static inline ptq_status ptq_multiply_rows(const ptq_group_fit *g, const float *a, size_t a_rows,
                                           const float *b, size_t b_rows, float *out,
                                           ptq_error *err)
{
    const size_t depth = g->hessian.size;

    return ptq_multiply_strided(g->task->kernels,
                                (ptq_strided_product){a_rows, b_rows, depth, ptq_rows_at(a, depth),
                                                      ptq_columns_at(b, depth), .out = out},
                                err);
}

static inline double ptq_dot(const float *a, const float *b, size_t count)
{
    return cblas_sdot((int)count, a, 1, b, 1);
}

/* One group of a ptq_rounding_task, whose fits have room for their results. */
ptq_status ptq_fit_group(const void *task, size_t group, ptq_arena *scratch, ptq_error *err);

/* The same from a group's Hessian, means, held inputs and drift. */
ptq_status ptq_fit_to_hessian(ptq_group_fit *g, size_t group, ptq_arena *arena, ptq_error *err);

/* Has the task's team call `solve` on some of the slices each. */
typedef ptq_status ptq_slices_solver(ptq_group_fit *g, ptq_arena *arena, ptq_error *err);
ptq_status ptq_share_slices(const ptq_group_fit *g, ptq_slices_solver *solve, ptq_arena *arena,
                            ptq_error *err);

/* All the groups, for depthwise inputs. */
ptq_status ptq_fit_depthwise(const ptq_rounding_task *task, ptq_pool *pool, ptq_error *err);

/* For inputs in parts, and fits that hold the nearest rounding. */
ptq_status ptq_fit_parts(const ptq_rounding_task *task, ptq_error *err);

/* Takes the mean of the fitted rows from all the rows. Without a bias, the means are 0. */
ptq_status ptq_centre_inputs(const ptq_layer_inputs *inputs, float *rows, size_t width,
                             ptq_pool *pool, ptq_arena *arena, float **means, ptq_error *err);

/* Makes the group's `cross` from its targets, or from its drift where no bias needs that of the
 * outputs, and there are many of those. */
ptq_status ptq_drift_find_cross(ptq_group_fit *g, ptq_arena *arena, ptq_error *err);

/* A mean over sampled rows is uncertain, and a wrong one would shift every position alike. So it is
 * believed as far as it stands out of its standard error. `squares` sums the centred rows. */
float ptq_tempered_mean(float mean, double squares, size_t count);

/* Measures how far the layers before have moved the slice's outputs. */
ptq_status ptq_drift_measure(const ptq_group_fit *g, ptq_slice *s, ptq_arena *scratch,
                             ptq_error *err);

/* Float weights that undo the drift: a least-squares step, taken as far as the held rows agree.
 * `removed` gets the share of their drift that it undoes. */
ptq_status ptq_drift_refit(const ptq_group_fit *g, const ptq_slice *s, ptq_arena *scratch,
                           const float **weights, double *removed, ptq_error *err);

typedef struct ptq_search {
    const float *widenings; /* each row tries its fitted scales times each of these */
    size_t widening_count;
    int sweeps;         /* of coordinate descent, afterwards */
    bool chooses_steps; /* for each block as its turn comes, whatever `rounded` holds */
    bool thorough;
    bool has_beam; /* before the sweeps */
} ptq_search;

/* Sweeps and a second damping are cheap up to so many columns. */
enum { PTQ_NARROW_LAYER = 640, PTQ_MOST_WIDENINGS = 96 };

/* `widenings` is room for the search's own. A try that is not the last only chooses a damping. */
ptq_search ptq_search_for(const ptq_problem *problem, const ptq_rounding_task *task, bool is_last,
                          float *widenings);

/* Gives the problem each column's importance, from the factored Hessian. */
ptq_status ptq_list_importance(const ptq_group_fit *g, ptq_arena *arena, ptq_problem *problem,
                               ptq_error *err);

ptq_status ptq_factor_damped(ptq_group_fit *g, float damping, bool *definite, ptq_error *err);

/* Replaces the best of all that layer's slices. */
ptq_status ptq_round_last(ptq_group_fit *g, size_t fit, float damping, ptq_arena *arena,
                          ptq_error *err);

bool ptq_can_choose_steps(const ptq_grid *grid, size_t columns);
ptq_runs ptq_gptq_runs(const ptq_grid *grid, size_t columns);

/* Takes the steps in `rounded`, and leaves there the best steps and codes for each row, by the
 * squared error of its output. The Hessian is factored. Scratch memory goes to `arena`. */
ptq_status ptq_gptq_solve(const ptq_problem *problem, const ptq_hessian *hessian,
                          const ptq_search *search, ptq_arena *arena, const ptq_rounded *rounded,
                          ptq_error *err);

/* All the rows of one group, with a factored Hessian. The steps in `rounded` are not read. */
typedef struct ptq_two_sided {
    ptq_problem problem;
    const ptq_hessian *hessian;
    const ptq_output_hessian *outputs; /* NULL where the rows do not make up for each other */
    ptq_search search;
    ptq_rounded rounded;
    ptq_pool *pool;
} ptq_two_sided;

ptq_status ptq_two_sided_solve(const ptq_two_sided *task, ptq_arena *arena, ptq_error *err);

#endif
