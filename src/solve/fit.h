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
    /* Where the layer's output is added to a shortcut, the drift of that, with a row of outputs for
     * each position. The layer then aims at the float model's sum. May be NULL. */
    const float *sum_drift;
    bool has_shortcut; /* the layer is in a branch that an Add joins to an earlier tensor */
    bool has_bias;     /* so the mean error costs nothing */
} ptq_evidence;

typedef struct ptq_fit {
    ptq_problem problem;
    ptq_rounded rounded;
    float *shifts; /* what each row's bias should gain */
} ptq_fit;

/* Solves the problems of layers that read the same inputs in the same groups, with one Hessian for
 * all. It starts from the rounding that needs no evidence, and improves on that wherever the held
 * rows agree. The solutions go into `arena`. `thorough` searches wider. */
ptq_status ptq_fit_layers(ptq_fit *fits, size_t count, const ptq_evidence *evidence, bool thorough,
                          ptq_pool *pool, ptq_arena *arena, ptq_error *err);

#endif
