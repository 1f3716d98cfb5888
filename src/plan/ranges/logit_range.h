/* The range of a detector's logits. A few far below the threshold would take all the codes, and a
 * head that no sample has fired could never fire. */
#ifndef PTQ_PLAN_RANGES_LOGIT_RANGE_H
#define PTQ_PLAN_RANGES_LOGIT_RANGE_H

#include "calibration/range.h"
#include "plan/plan.h"

/* Changes `range` where the tensors only lead to an output that holds logits under a threshold, or
 * their sigmoid. */
void ptq_fit_range_to_threshold(const ptq_plan *plan, const ptq_values *tensors,
                                const ptq_histogram *all, ptq_levels levels, ptq_interval *range);

#endif
