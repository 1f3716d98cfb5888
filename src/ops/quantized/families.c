#include "ops/families.h"

#include "ops/quantized/families.h"

const ptq_op *const ptq_quantized_families[] = {
    ptq_block_gather_ops,
    ptq_block_product_ops,
    ptq_integer_conv_ops,
    ptq_integer_product_ops,
    NULL,
};
