#ifndef PTQ_PLAN_RANGES_RANGES_H
#define PTQ_PLAN_RANGES_RANGES_H

#include "calibration/range.h"
#include "plan/plan.h"

/* The one range for tensors that share a type, by the job's calibration method. */
ptq_interval ptq_choose_range(const ptq_plan *plan, const ptq_values *tensors, ptq_levels levels);

/* Whether some values lie far below all the others, as a mask puts them. False for NULL. */
bool ptq_holds_mask(const ptq_tensor_stats *stats);

#endif
