#include "ops/families.h"

#include "ops/dense/dense.h"

const ptq_op *const ptq_dense_families[] = {
    ptq_conv_ops, ptq_conv_transpose_ops, ptq_lstm_ops, ptq_product_ops, NULL,
};
