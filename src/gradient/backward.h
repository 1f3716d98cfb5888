/* Backward passes through a float graph, for one sample.
 *
 * The visitors see only complete gradients. A value that reaches a float output through an operator
 * without a rule is not visited, nor is anything before it. Neither is one that no gradient
 * reaches, one that is empty, or one inside a subgraph. */
#ifndef PTQ_GRADIENT_BACKWARD_H
#define PTQ_GRADIENT_BACKWARD_H

#include "exec/program.h"

/* Of a layer or a table. For a layer, all three have their channels innermost in memory. They have
 * the graph's shapes, except that the input of a Gemm with `transA` is transposed. */
typedef struct ptq_layer_gradient {
    ptq_node *node;
    const ptq_tensor *input;  /* float32, or a table's indices */
    const ptq_tensor *result; /* the gradient at its output */
    /* What this layer alone passes to its input. NULL for a table, and unless `passes_inputs`. */
    const ptq_tensor *passed;
} ptq_layer_gradient;

typedef struct ptq_backward {
    const ptq_graph *graph;
    const ptq_program *program; /* of that very graph */
    const ptq_kernels *kernels;
    size_t memory;       /* for the forward pass's tensors; the rest go to a temporary file */
    size_t probes;       /* backward passes for the one forward pass; 0 means 1 */
    bool passes_inputs;  /* also for a first layer, whose input needs no gradient otherwise */
    const bool *watched; /* by value id; may be NULL */
    /* Turns a plain float32 copy of each float output into the gradient there. Called for each
     * probe, before its visits. */
    void (*seed)(void *user, size_t probe, size_t output, const ptq_tensor *values);
    /* May be NULL. */
    ptq_status (*visit_layer)(void *user, const ptq_layer_gradient *layer, ptq_error *err);
    /* Each watched value and its gradient, float32 and both in the same layout, whichever that is.
     * Constants are left out. */
    ptq_status (*visit_value)(void *user, const ptq_value *value, const ptq_tensor *values,
                              const ptq_tensor *gradient, ptq_error *err);
    void *user;
} ptq_backward;

ptq_status ptq_backward_run(const ptq_backward *task, const ptq_tensor *inputs, ptq_error *err);

#endif
