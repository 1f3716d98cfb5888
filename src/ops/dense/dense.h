/* The operators that multiply by weights. */
#ifndef PTQ_OPS_DENSE_DENSE_H
#define PTQ_OPS_DENSE_DENSE_H

#include "ops/op.h"

extern const ptq_op ptq_conv_ops[], ptq_conv_transpose_ops[], ptq_lstm_ops[], ptq_product_ops[];

#endif
