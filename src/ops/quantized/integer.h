/* What ConvInteger, MatMulInteger and their QLinear forms share, on the dense kernels.
 *
 * The input's zero point may change with every sample, as it does after DynamicQuantizeLinear. So
 * weights are packed for a zero point of 0, and each run puts its own into the bias. */
#ifndef PTQ_OPS_QUANTIZED_INTEGER_H
#define PTQ_OPS_QUANTIZED_INTEGER_H

#include "ops/dense/code_matrix.h"

/* An attribute that fusing gives a MatMulInteger in place of the Cast after it. */
#define PTQ_GIVES_FLOATS "ptq.gives_floats"

typedef enum ptq_side { PTQ_LEFT, PTQ_RIGHT } ptq_side;

const ptq_tensor *ptq_integer_codes(const ptq_call *call, ptq_side side);

/* A side's zero point, once its codes are made unsigned. */
int32_t ptq_integer_zero(const ptq_call *call, ptq_side side, size_t column);

/* For `pack`: whether the weights can be packed now, and a place for them in `call->packed`. */
bool ptq_integer_is_constant(const ptq_call *call);
ptq_status ptq_integer_absorb(ptq_call *call, ptq_code_matrix **matrix, ptq_error *err);

/* Checks the weights, and describes them to the packer. */
ptq_status ptq_integer_read(const ptq_call *call, size_t columns, ptq_arena *arena,
                            ptq_product *layer, ptq_error *err);

/* The output is made in parts of `height` rows. */
typedef struct ptq_integer_plan {
    ptq_rows rows; /* for the operator to fill in */
    size_t height, columns;
    size_t bias_at, scales_at; /* in the scratch */
} ptq_integer_plan;

/* Checks all that is not a shape, sets the output's type, and takes the start of the scratch. */
ptq_status ptq_integer_infer(ptq_call *call, size_t columns, size_t height, ptq_integer_plan *plan,
                             ptq_error *err);

void ptq_integer_multiply(const ptq_call *call, const ptq_integer_plan *plan,
                          const ptq_code_matrix *matrix, const uint8_t *input, size_t part);

#endif
