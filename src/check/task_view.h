/* An output's error as its task sees it. The engine's choices go by this. */
#ifndef PTQ_CHECK_TASK_VIEW_H
#define PTQ_CHECK_TASK_VIEW_H

#include "base/energy.h"
#include "check/metrics/metrics.h"

/* `plain` is that of the values as they are, which is also the task's where they decide nothing.
 * The pair's shapes are equal. */
ptq_energy ptq_task_energy(const ptq_output_pair *pair, ptq_energy plain);

#endif
