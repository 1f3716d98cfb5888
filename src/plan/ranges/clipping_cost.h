#ifndef PTQ_PLAN_RANGES_CLIPPING_COST_H
#define PTQ_PLAN_RANGES_CLIPPING_COST_H

#include "calibration/range.h"
#include "plan/plan.h"

/* The part of `range` with the least error at the model's outputs, where the statistics have
 * measured that. A gradient holds only for small changes, so no end comes in by more than half, and
 * none before an activation that flattens out. */
ptq_interval ptq_narrow_by_gradients(const ptq_plan *plan, const ptq_values *tensors,
                                     ptq_interval range, ptq_levels levels);

#endif
