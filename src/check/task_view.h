/* An output's error as its task sees it. The engine's choices go by this. */
#ifndef PTQ_CHECK_TASK_VIEW_H
#define PTQ_CHECK_TASK_VIEW_H

#include "base/energy.h"
#include "check/metrics/metrics.h"

/* Of the values as they are; false where none counts. An output of another shape is all noise. */
bool ptq_plain_energy(const ptq_output_pair *pair, ptq_energy *plain);

/* `plain` is also the task's where the values decide nothing. Rows that a detector chose go by its
 * matched detections, which only the output with the boxes has. */
ptq_energy ptq_task_energy(const ptq_output_pair *pair, ptq_energy plain);

#endif
