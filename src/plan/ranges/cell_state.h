#ifndef PTQ_PLAN_RANGES_CELL_STATE_H
#define PTQ_PLAN_RANGES_CELL_STATE_H

#include "calibration/range.h"
#include "plan/plan.h"

/* The interval that these tensors need once the cells of a streaming LSTM are clipped. It is
 * infinite where they hold no such cells, and with a float interface. */
ptq_interval ptq_cell_state_range(const ptq_plan *plan, const ptq_values *tensors);

#endif
