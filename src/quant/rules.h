#ifndef PTQ_QUANT_RULES_H
#define PTQ_QUANT_RULES_H

#include "quant/plan.h"

/* Gives every node the job's scheme, changed by the user's rules in order. A rule that matches no
 * node is an error. */
ptq_status ptq_plan_schemes(ptq_plan *plan, ptq_error *err);

#endif
