/* Element-wise steps that run together, a piece at a time, on the heels of the step before them.
 * A bias, a residual or a spelled-out activation then makes no pass of its own over memory.
 *
 * Each step keeps its own kernel, so the results have the same bits as without the chain. */
#ifndef PTQ_EXEC_CHAIN_H
#define PTQ_EXEC_CHAIN_H

#include "exec/binding.h"

/* Call it once all the program's steps are bound, and before their buffers are placed. A value
 * that `kept` marks, by id, stays whole in memory; `kept` may be NULL. */
ptq_status ptq_chains_find(ptq_binder *binder, ptq_binding *bindings, const bool *kept,
                           ptq_error *err);

/* The value that the chain ends in, and how many of its elements are final. */
const ptq_value *ptq_chain_progress(const ptq_chain *chain, size_t *ready);

/* In place of ptq_binding_run, for a binding that has a chain. */
ptq_status ptq_chain_run(ptq_binding *binding, ptq_error *err);

#endif
