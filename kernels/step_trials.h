/* The loss of rounding a block of weights with GPTQ's feedback, under each of many steps. */
#ifndef PTQ_KERNELS_STEP_TRIALS_H
#define PTQ_KERNELS_STEP_TRIALS_H

#include <stddef.h>

enum { PTQ_LONGEST_TRIED_BLOCK = 128, PTQ_TRIALS_TOGETHER = 4 };

/* From the last place down, with real = level * scale + offset:
 *
 *   wanted = targets[p] + the sum over later q of shares[p][q] * (targets[q] - real[q])
 *   real[p] = the nearest to wanted, and the loss gains pivots[p] * (wanted - real[p])^2
 *
 * Rows of weights lie side by side, so the arrays by place or by trial have a run of `width`. */
typedef struct ptq_step_trials {
    size_t length, width;
    size_t count; /* a multiple of PTQ_TRIALS_TOGETHER */
    const float *shares, *pivots;
    const float *targets;
    const float *scales, *offsets;
    float least, most;   /* of the codes */
    const float *levels; /* of each code, rising; NULL where the codes are their own */
    float *losses;
} ptq_step_trials;

void ptq_try_steps_scalar(const ptq_step_trials *trials);

#endif
