/* Operators that stand for a whole part of a transformer. */
#ifndef PTQ_OPS_TRANSFORMER_FAMILIES_H
#define PTQ_OPS_TRANSFORMER_FAMILIES_H

#include "ops/op.h"

extern const ptq_op ptq_attention_ops[], ptq_einsum_ops[], ptq_fused_attention_ops[],
    ptq_fused_row_ops[], ptq_rotary_ops[];

#endif
