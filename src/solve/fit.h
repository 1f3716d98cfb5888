/* Rounding a layer so that, from the inputs that it will really get, it gives the float model's
 * output. Every choice is made on rows that were held back from the fit. */
#ifndef PTQ_SOLVE_FIT_H
#define PTQ_SOLVE_FIT_H

#include "base/pool.h"
#include "solve/rounding.h"

/* For each group of the layer, a matrix with one row of inputs for each sampled position. */
typedef struct ptq_evidence {
    size_t fitted, held; /* rows; the held ones come last */
    float *inputs;       /* in the quantized model; fitting overwrites them */
    const float *drift;  /* the float model's inputs minus those; NULL where they are its own */
    bool has_shortcut;   /* the layer is in a branch that an Add joins to an earlier tensor */
    bool has_bias;       /* so the mean error costs nothing */
} ptq_evidence;

/* Improves `rounded`, which holds a first solution, wherever the held rows agree. `shifts` gets
 * what each row's bias should gain. `thorough` searches wider. */
ptq_status ptq_fit_layer(const ptq_problem *problem, const ptq_evidence *evidence, bool thorough,
                         ptq_pool *pool, const ptq_rounded *rounded, float *shifts, ptq_error *err);

#endif
