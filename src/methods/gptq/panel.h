/* The state of GPTQ for a few rows. */
#ifndef PTQ_METHODS_GPTQ_PANEL_H
#define PTQ_METHODS_GPTQ_PANEL_H

#include "methods/gptq/block_steps.h"

/* Places whose errors reach each other directly; earlier ones arrive through a GEMM. That is
 * quicker on more rows, so one serves a whole span of batches for the places outside it. */
enum { PTQ_PANEL_BATCH = 32, PTQ_PANEL_SPAN = 384 };

/* Rows of weights side by side, each with one widening, as trials that are rounded together. Each
 * array has a run of `width` for each place of the Hessian's order, or for each block of the grid.
 */
typedef struct ptq_panel {
    const ptq_problem *problem;
    const ptq_hessian *hessian;
    size_t width, blocks;
    size_t batch;              /* of places: PTQ_PANEL_BATCH, or one of the grid's blocks */
    ptq_step_chooser *chooser; /* NULL where the steps are given */
    float *weights, *errors;
    float *codes; /* as their levels */
    float *scales, *zeros;
    float *feedback, *targets; /* for one batch */
    float *far_feedback;       /* for one span */
    float *losses;             /* one run */
    float *none;               /* one run of zeros */
    float *sums;               /* for a low-rank Hessian: a run for each of its rows */
} ptq_panel;

static inline float ptq_storable_scale(const ptq_problem *problem, size_t row, float scale)
{
    return ptq_grid_storable(&problem->grid, scale,
                             problem->least_scales ? problem->least_scales[row] : 0);
}

/* For a rounded panel with one trial and one step for each row, on a plain uniform grid: replaces
 * each row for which a beam search finds a lower loss. */
ptq_status ptq_beam_search(const ptq_panel *panel, ptq_arena *arena, ptq_error *err);

#endif
