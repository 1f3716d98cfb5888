/* Random gradients at an output. The square of one's product with a small error is on average that
 * error's noise by ptq_task_energy. */
#ifndef PTQ_SEARCH_GRADIENTS_TASK_SEED_H
#define PTQ_SEARCH_GRADIENTS_TASK_SEED_H

#include "check/decisions.h"

typedef struct ptq_task_seed {
    const ptq_output_view *view;
    const ptq_tensor *output; /* plain float32, with NaN for padding */
    double signal;            /* in the task's view */
    float plain_slope;        /* with which every value counts, whether or not it is a score */
} ptq_task_seed;

/* Labels, and rows that a detector chose, change in jumps and have none. */
bool ptq_view_has_gradient(const ptq_output_view *view);

ptq_status ptq_task_seed_make(const ptq_output_view *view, const ptq_tensor *output,
                              ptq_arena *scratch, ptq_task_seed *seed, ptq_error *err);

/* `key` picks the signs. `gradient` has the output's shape. */
void ptq_task_seed_draw(const ptq_task_seed *seed, uint64_t key, float scale, float *gradient);

#endif
