/* Running one forward operator on a rule's own tensors. */
#ifndef PTQ_GRADIENT_OPERATOR_H
#define PTQ_GRADIENT_OPERATOR_H

#include "gradient/rule.h"

/* Packs and infers, in the scratch of `c`. An input without a type is absent. */
ptq_status ptq_operator_prepare(const ptq_gradient_call *c, const ptq_node *node,
                                const ptq_tensor *in, size_t count, ptq_call *call, ptq_error *err);

/* Outputs that the caller has not given memory get their own. */
ptq_status ptq_operator_run(ptq_call *call, ptq_error *err);

#endif
