/* What turns a layer's sums into its output, with the target's rounding. The kernels hand over
 * plain int32 sums, with the bias and the zero points already in them. */
#ifndef PTQ_OPS_DENSE_FINISH_H
#define PTQ_OPS_DENSE_FINISH_H

#include "ops/op.h"

typedef struct ptq_finish {
    bool integer; /* the kernels clamp float sums themselves */
    /* For a float32 product, by column. */
    void (*kernel)(const ptq_scale_block *block);
    const float *scales;
    /* For any other. With neither, the sums themselves are the output. */
    ptq_scaler *scaler;
    const ptq_factor *factors;
    ptq_encoding output;
    float min, max;
    size_t out_size; /* of an element */
} ptq_finish;

/* Column `c` of `columns` is output channel `c % channels`. */
ptq_status ptq_finish_create(const ptq_call *call, size_t channels, size_t columns,
                             ptq_arena *arena, ptq_finish *finish, ptq_error *err);

/* The int32 sums of some neighbouring columns. Strides are in elements. */
typedef struct ptq_sums {
    const int32_t *values;
    size_t rows, first_column, columns, stride;
} ptq_sums;

/* `out` is the place of the first sum's result. */
void ptq_requantize(const ptq_finish *finish, ptq_sums sums, void *out, size_t out_stride);

/* The node's fused clamp, for float results that no kernel has clamped. */
void ptq_clamp_output(const ptq_call *call);

#endif
