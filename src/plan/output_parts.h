/* An output may hold unlike things side by side, and one scale would wipe out scores that lie
 * beside box coordinates. */
#ifndef PTQ_PLAN_OUTPUT_PARTS_H
#define PTQ_PLAN_OUTPUT_PARTS_H

#include "calibration/statistics.h"

/* The output that `value` becomes through reshapes and concatenations alone, or NULL. */
const ptq_value *ptq_output_reached(const ptq_value *value);

/* Whether `value` holds such parts for codes of `bits`, and only reshapes and concatenations lie
 * between it and an output. The parts are what was concatenated, or the channels of a layer. */
bool ptq_has_unlike_parts(const ptq_statistics *statistics, const ptq_value *value, unsigned bits);

#endif
