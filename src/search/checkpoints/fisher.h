/* How much a language model's KL divergence grows with the errors in each row of its weights, for
 * all of them from one backward pass. It needs no labels: the gradient at the logits is noise with
 * the covariance of the model's own Fisher information. For an embedder or a reranker, half the
 * squared error of a text's result stands for the divergence. */
#ifndef PTQ_SEARCH_CHECKPOINTS_FISHER_H
#define PTQ_SEARCH_CHECKPOINTS_FISHER_H

#include "methods/sequential/layer_pass.h"

/* By the id of a layer's or a table's result, a figure for each row; NULL where no gradient came.
 * Times the row's squared error over its input's squared length, that is its share of the
 * divergence of a token. A table's input has length 1 in each column. */
typedef float *const *ptq_fisher;

/* From the split's fitted samples. */
ptq_status ptq_fisher_measure(const ptq_plan *plan, const ptq_split *split,
                              const ptq_engine *engine, ptq_arena *arena, ptq_fisher *fisher,
                              ptq_error *err);

#endif
