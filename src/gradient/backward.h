/* A backward pass through a float graph, for one sample. No gradient passes an operator that lacks
 * a rule, so the nodes before it get only what comes round it. */
#ifndef PTQ_GRADIENT_BACKWARD_H
#define PTQ_GRADIENT_BACKWARD_H

#include "exec/program.h"

typedef struct ptq_backward {
    const ptq_graph *graph;
    const ptq_program *program; /* of that very graph */
    const ptq_kernels *kernels;
    size_t memory; /* for the forward pass's tensors; the rest go to a temporary file */
    /* Turns the values of output 0 into the gradient there. */
    void (*seed)(void *user, const ptq_tensor *output);
    /* Sees each layer or table that a gradient reaches: that gradient, and its input or indices. */
    ptq_status (*visit)(void *user, ptq_node *node, const ptq_tensor *input,
                        const ptq_tensor *gradient, ptq_error *err);
    void *user;
} ptq_backward;

ptq_status ptq_backward_run(const ptq_backward *task, const ptq_tensor *inputs, ptq_error *err);

#endif
