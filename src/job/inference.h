/* A model's outputs on many samples, kept in memory. */
#ifndef PTQ_JOB_INFERENCE_H
#define PTQ_JOB_INFERENCE_H

#include "check/compare.h"
#include "data/npy.h"

typedef struct ptq_inference {
    /* What the caller sets; the rest is zero. */
    const ptq_graph *reference; /* whose inputs the samples are, and whose outputs are wanted */
    ptq_runnable model;         /* that graph, or a quantized form of it */
    const ptq_samples *samples;
    const size_t *chosen; /* the indices of the samples to run; NULL for the first `count` */
    size_t count;

    ptq_arena arena;
    ptq_tensor *results; /* each sample's outputs in turn, in types that NumPy has */
} ptq_inference;

static inline size_t ptq_inference_sample(const ptq_inference *inference, size_t turn)
{
    return inference->chosen ? inference->chosen[turn] : turn;
}

/* Fills in the results. Free the arena whatever the status. */
ptq_status ptq_inference_run(ptq_inference *inference, const char *stage, const ptq_engine *engine,
                             ptq_error *err);

/* Joins one output's results along axis 0; scalars, and those of samples that are rows, on a new
 * one. With `pads`, the other axes may differ, and zeros fill them up to the longest. */
ptq_status ptq_inference_join(ptq_inference *inference, size_t output, bool pads,
                              ptq_npz_array *joined, ptq_error *err);

#endif
