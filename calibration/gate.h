#ifndef PTQ_CALIBRATION_GATE_H
#define PTQ_CALIBRATION_GATE_H

#include "graph/graph.h"

/* Where `value` only feeds a hard-swish, fused or spelled out: the level below which all its values
 * give the same result, 0. Otherwise -INFINITY. */
float ptq_gate_floor(const ptq_value *value);

#endif
