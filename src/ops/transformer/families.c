#include "ops/families.h"

#include "ops/transformer/families.h"

const ptq_op *const ptq_transformer_families[] = {
    ptq_attention_ops, ptq_einsum_ops, ptq_fused_attention_ops,
    ptq_fused_row_ops, ptq_rotary_ops, NULL,
};
