/* Chooses a block's step when its turn comes, by rounding the block under many. Some step always
 * happens to suit the weights, but only once the feedback has moved them. */
#ifndef PTQ_METHODS_GPTQ_BLOCK_STEPS_H
#define PTQ_METHODS_GPTQ_BLOCK_STEPS_H

#include "methods/gptq/hessian.h"
#include "storage/rounding.h"
#include "storage/step_choices.h"

typedef struct ptq_step_chooser {
    const ptq_problem *problem;
    const ptq_hessian *hessian;
    ptq_affine *factors; /* a run of the rows for each block */
    float *shares, *pivots, *mins, *maxes, *losses;
    ptq_step_choices choices;
} ptq_step_chooser;

ptq_status ptq_step_chooser_create(const ptq_problem *problem, const ptq_hessian *hessian,
                                   bool thorough, ptq_arena *arena, ptq_step_chooser *chooser,
                                   ptq_error *err);

/* For the block at the places from `first` on, with a run of the rows in `targets` for each. Gives
 * each row's scale and zero point. */
void ptq_choose_steps(ptq_step_chooser *chooser, size_t first, const float *targets, float *scales,
                      float *zeros);

#endif
