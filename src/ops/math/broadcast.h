/* Runs a loop over contiguous arrays on operands of any broadcast and layout. */
#ifndef PTQ_OPS_MATH_BROADCAST_H
#define PTQ_OPS_MATH_BROADCAST_H

#include "ops/op.h"

enum {
    PTQ_MAX_OPERANDS = 3,
    PTQ_BROADCAST_BUFFER = 8192, /* bytes for each operand: all stay in the first-level cache */
    PTQ_BROADCAST_SCRATCH = PTQ_MAX_OPERANDS * PTQ_BROADCAST_BUFFER,
};

typedef void ptq_span_loop(const void *job, void *out, const void *const *in, size_t count);

/* Gives output 0 its type, the shape that all inputs broadcast to and the layout of the largest,
 * and asks for PTQ_BROADCAST_SCRATCH bytes. */
ptq_status ptq_broadcast_infer(ptq_call *call, ptq_dtype type, ptq_error *err);

/* Refuses an input that does not stretch to `shape`, or has elements of less than a byte. */
ptq_status ptq_expect_broadcast(const ptq_call *call, size_t slot, const ptq_shape *shape,
                                ptq_error *err);

/* Refuses inputs from `first` on whose types differ. */
ptq_status ptq_expect_one_type(const ptq_call *call, size_t first, ptq_error *err);

/* Fills output 0, which may also be an operand. Uses the start of the call's scratch. */
void ptq_broadcast_run(const ptq_call *call, const ptq_tensor *const *operands, int count,
                       ptq_span_loop *loop, const void *job);

/* Output 0 becomes `a` and `b` under a float32 kernel, or x * factors + offsets. */
void ptq_broadcast_binary(const ptq_call *call, const ptq_tensor *a, const ptq_tensor *b,
                          ptq_binary kind, ptq_bounds clamp);
void ptq_broadcast_multiply_add(const ptq_call *call, const ptq_tensor *x,
                                const ptq_tensor *factors, const ptq_tensor *offsets);

/* Whether `in` keeps one value along the axis that varies fastest in `out`. */
bool ptq_broadcast_repeats(const ptq_tensor *in, const ptq_tensor *out);

#endif
