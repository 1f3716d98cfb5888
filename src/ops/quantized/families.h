/* Operators that take codes as their file states them, with no conversions around them to fuse. */
#ifndef PTQ_OPS_QUANTIZED_FAMILIES_H
#define PTQ_OPS_QUANTIZED_FAMILIES_H

#include "ops/op.h"

extern const ptq_op ptq_block_gather_ops[], ptq_block_product_ops[], ptq_integer_conv_ops[],
    ptq_integer_product_ops[];

#endif
