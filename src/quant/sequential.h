/* The higher efforts' rounding: layer by layer, each making up for the errors before it. */
#ifndef PTQ_QUANT_SEQUENTIAL_H
#define PTQ_QUANT_SEQUENTIAL_H

#include "quant/vault.h"
#include "quant/walk.h"

typedef struct ptq_fitting {
    bool refits;   /* to undo the errors of the layers before; otherwise each sees float inputs */
    bool thorough; /* more rows and wider searches */
    /* Each token is normalized before anything reads the sum of a branch and its shortcut. So
     * the branch aims at that sum, and its errors count against the token's size. */
    bool aims_at_sums;
    ptq_vault
        *vault; /* for a checkpoint: then the layers that have weights are the finished ones */
} ptq_fitting;

/* Improves the weights and biases that ptq_plan_weights gave the plan. A layer whose weights are
 * shared, or that has too many inputs or too few rows, keeps what it has. */
ptq_status ptq_plan_sequentially(ptq_plan *plan, const ptq_split *split, ptq_fitting fitting,
                                 const ptq_engine *engine, ptq_error *err);

#endif
