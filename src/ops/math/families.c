#include "ops/families.h"

#include "ops/math/families.h"

const ptq_op *const ptq_math_families[] = {
    ptq_arithmetic_ops,
    ptq_bitwise_ops,
    ptq_cast_ops,
    ptq_distinct_ops,
    ptq_logic_ops,
    ptq_normalization_ops,
    ptq_pool_ops,
    ptq_quantize_ops,
    ptq_reduce_ops,
    ptq_scan_ops,
    ptq_softmax_ops,
    ptq_unary_ops,
    NULL,
};
