/* The product of two float matrices that are not packed beforehand, on the layers' own kernels.
 * BLAS runs at half their speed on a CPU that is newer than the library. */
#ifndef PTQ_OPS_DENSE_STRIDED_PRODUCT_H
#define PTQ_OPS_DENSE_STRIDED_PRODUCT_H

#include "base/error.h"
#include "kernels/kernels.h"

/* Rows of floats, `stride` apart, that stand for a matrix or for its transpose. */
typedef struct ptq_operand {
    const float *data;
    size_t stride;
    bool transposed;
} ptq_operand;

static inline ptq_operand ptq_rows_at(const float *data, size_t stride)
{
    return (ptq_operand){data, stride, false};
}

static inline ptq_operand ptq_columns_at(const float *data, size_t stride)
{
    return (ptq_operand){data, stride, true};
}

typedef enum ptq_accumulation { PTQ_OVERWRITE, PTQ_ADD_TO, PTQ_SUBTRACT_FROM } ptq_accumulation;

/* out (rows x columns) = left (rows x depth) · right (depth x columns) */
typedef struct ptq_strided_product {
    size_t rows, columns, depth;
    ptq_operand left, right;
    float *out;
    size_t out_stride; /* 0 for `columns` */
    ptq_accumulation accumulation;
    bool lower_only; /* what lies above the diagonal may be left as it is */
} ptq_strided_product;

/* Each sum adds its terms in the order of the depth. */
ptq_status ptq_multiply_strided(const ptq_kernels *kernels, ptq_strided_product product,
                                ptq_error *err);

#endif
