/* Each folder of operators lists its files' tables. A table ends with a nameless entry, and a list
 * with NULL. */
#ifndef PTQ_OPS_FAMILIES_H
#define PTQ_OPS_FAMILIES_H

#include "ops/op.h"

extern const ptq_op *const ptq_control_families[];
extern const ptq_op *const ptq_dense_families[];
extern const ptq_op *const ptq_math_families[];
extern const ptq_op *const ptq_quantized_families[];
extern const ptq_op *const ptq_recurrent_families[];
extern const ptq_op *const ptq_shape_families[];
extern const ptq_op *const ptq_signal_families[];
extern const ptq_op *const ptq_transformer_families[];

#endif
