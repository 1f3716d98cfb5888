/* Backward passes that show how errors inside a model reach its outputs. They need no labels: the
 * gradient at the outputs is noise whose covariance is the loss's curvature there. That loss is the
 * KL divergence for a language model's tokens, and otherwise the squared error. */
#ifndef PTQ_METHODS_CURVATURE_PROBING_H
#define PTQ_METHODS_CURVATURE_PROBING_H

#include "gradient/backward.h"
#include "methods/sequential/layer_pass.h"

/* One sample's passes, and the `user` of their visitors. */
typedef struct ptq_probe {
    const struct ptq_probing *probing;
    size_t index;  /* in the split */
    size_t tokens; /* that have a gradient; 1 for any other output */
    const ptq_tensor *inputs;
    const ptq_padding *padding;
    void **sums;  /* the visitors' own, by value id */
    double total; /* theirs too */
    ptq_arena arena;
} ptq_probe;

typedef struct ptq_probing {
    const ptq_plan *plan; /* its float graph runs */
    const ptq_split *split;
    const ptq_engine *engine;
    size_t most_samples; /* evenly spread among the fitted ones; 0 for all, and the held ones */
    size_t sample_bytes; /* that the visitors keep of each */
    bool skips_first_tokens;
    ptq_backward backward; /* its visitors and what they ask for */
    /* Sees the finished probes in their order, a few at a time. */
    ptq_status (*merge)(void *context, const ptq_probe *probes, size_t count, ptq_error *err);
    void *context;
} ptq_probing;

ptq_status ptq_probing_run(const ptq_probing *probing, ptq_error *err);

/* The probe's sums for a value, which start as so many zeros. */
ptq_status ptq_probe_sums(ptq_probe *probe, const ptq_value *value, size_t count, float **sums,
                          ptq_error *err);

/* The weight with which each sample counts alike, given its `total`. It is 0 where that is not
 * finite. */
float ptq_probe_weight(const ptq_probe *probe);

#endif
