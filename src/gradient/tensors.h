/* The arithmetic on whole tensors that the rules share. */
#ifndef PTQ_GRADIENT_TENSORS_H
#define PTQ_GRADIENT_TENSORS_H

#include "gradient/rule.h"
#include "ops/math/broadcast.h"
#include "ops/math/common.h"
#include "tensor/strided.h"

/* Copies into `arena` only where it must. A tensor without data just gets the tag. */
ptq_status ptq_change_layout(ptq_tensor *tensor, ptq_layout layout, ptq_arena *arena,
                             ptq_error *err);

/* `to` may be `from`. */
void ptq_scale_floats(const ptq_kernels *kernels, float *to, const float *from, size_t count,
                      float factor);

/* Fills `out` by a loop over operands that broadcast to it. The list ends with NULL or at
 * PTQ_MAX_OPERANDS, and the loop's job is the vector kernels. */
void ptq_map_spans(const ptq_kernels *kernels, const ptq_tensor *out,
                   const ptq_tensor *const operands[PTQ_MAX_OPERANDS], ptq_span_loop *loop);

/* Loops for that: of two operands, and for the last the first where the other two are equal. */
ptq_span_loop ptq_span_product, ptq_span_quotient, ptq_span_where_equal;

/* Sets `to` to the sums of `terms` over the axes along which it broadcasts to them. */
void ptq_sum_onto(const ptq_kernels *kernels, const ptq_tensor *to, const ptq_tensor *terms);

/* The body of a ptq_span_loop on floats: `g`, `a` and `b` are the three operands' elements. */
#define PTQ_EACH_TERM(expression)                                        \
    const float *const gs = in[0], *const as = in[1], *const bs = in[2]; \
    (void)job;                                                           \
    for (size_t i = 0; i < count; i++) {                                 \
        const float g = gs[i], a = as[i], b = bs[i];                     \
        (void)g, (void)a, (void)b;                                       \
        ((float *)out)[i] = (expression);                                \
    }

#endif
