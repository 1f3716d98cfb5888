/* A checkpoint's weights, from the solvers into the vault. Each of these gives the matrix's node
 * its `weights` in the plan. */
#ifndef PTQ_QUANT_CODED_WEIGHTS_H
#define PTQ_QUANT_CODED_WEIGHTS_H

#include "quant/plan.h"
#include "quant/vault.h"
#include "solve/rounding.h"

/* For each matrix that an earlier run of the job finished. */
ptq_status ptq_coded_recall_all(ptq_plan *plan, ptq_vault *vault, ptq_error *err);

/* For a matrix that is solved. */
ptq_status ptq_coded_keep(ptq_plan *plan, ptq_vault *vault, const ptq_layer *matrix,
                          const ptq_problem *problem, const ptq_rounded *rounded,
                          ptq_arena *scratch, ptq_error *err);

/* Rounds a matrix from the statistics alone, in bands of rows, so no float copy is ever whole. */
ptq_status ptq_coded_round(ptq_plan *plan, ptq_vault *vault, const ptq_layer *matrix,
                           ptq_pool *pool, ptq_error *err);

/* The same for each matrix that has no weights yet. */
ptq_status ptq_coded_round_rest(ptq_plan *plan, ptq_vault *vault, const ptq_engine *engine,
                                ptq_error *err);

#endif
