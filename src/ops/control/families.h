/* Operators whose results do not follow from their inputs alone. */
#ifndef PTQ_OPS_CONTROL_FAMILIES_H
#define PTQ_OPS_CONTROL_FAMILIES_H

#include "ops/op.h"

extern const ptq_op ptq_flow_ops[], ptq_random_ops[];

/* Whether a runtime gives it new values in every run, so that it is no constant. */
bool ptq_node_is_random(const ptq_node *node);

#endif
