/* An operator of our own: what a runtime does to a layer's float input under dynamic range.
 *
 * The axes from `axis` on form a row. Each row is rounded to the 8-bit grid that spans it, which is
 * `symmetric` or not, and stays float. */
#ifndef PTQ_OPS_ROUND_TO_RANGE_H
#define PTQ_OPS_ROUND_TO_RANGE_H

#include "ops/op.h"

#define PTQ_ROUND_TO_RANGE "ptq.RoundToRange"

extern const ptq_op ptq_op_round_to_range;

#endif
