/* The tables of this folder's files, and the integer forms that live apart from their tables. */
#ifndef PTQ_OPS_MATH_FAMILIES_H
#define PTQ_OPS_MATH_FAMILIES_H

#include "ops/op.h"

extern const ptq_op ptq_arithmetic_ops[];
extern const ptq_op ptq_bitwise_ops[];
extern const ptq_op ptq_cast_ops[];
extern const ptq_op ptq_distinct_ops[];
extern const ptq_op ptq_logic_ops[];
extern const ptq_op ptq_normalization_ops[];
extern const ptq_op ptq_pool_ops[];
extern const ptq_op ptq_quantize_ops[];
extern const ptq_op ptq_reduce_ops[];
extern const ptq_op ptq_scan_ops[];
extern const ptq_op ptq_softmax_ops[];
extern const ptq_op ptq_unary_ops[];

extern const ptq_op ptq_integer_pair, ptq_integer_global_average_pool, ptq_integer_requantize;

#endif
