#ifndef PTQ_PLAN_RANGES_SATURATION_H
#define PTQ_PLAN_RANGES_SATURATION_H

#include "calibration/range.h"
#include "plan/plan.h"

/* The interval beyond which all that read these tensors are saturated, as an LSTM's gates are after
 * its sums and its split. It holds 0, and is infinite where a reader is not of that kind. */
ptq_interval ptq_unsaturated_range(const ptq_plan *plan, const ptq_values *tensors);

#endif
