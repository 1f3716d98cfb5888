/* What turns a layer's sums into its output, with the target's rounding. The sums have the bias and
 * the zero points in them already. */
#ifndef PTQ_OPS_DENSE_FINISH_H
#define PTQ_OPS_DENSE_FINISH_H

#include "ops/op.h"

typedef struct ptq_finish {
    bool integer; /* the kernels clamp float sums themselves */
    const ptq_integer_kernels *kernels;
    /* For a float32 product, by column and with PTQ_SPARE_COLUMNS more. The kernels do that. */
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

/* What to ask of the kernels, where there is no scaler. */
static inline ptq_results ptq_finish_results(const ptq_finish *finish, size_t first_column,
                                             void *out, size_t stride)
{
    return (ptq_results){
        .kind = !finish->scales                     ? PTQ_AS_SUMS
                : finish->out_size == sizeof(float) ? PTQ_AS_FLOATS
                                                    : PTQ_AS_CODES,
        .scales = finish->scales ? finish->scales + first_column : NULL,
        .min = finish->min,
        .max = finish->max,
        .zero = finish->output.zero,
        .out = out,
        .stride = stride,
    };
}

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
