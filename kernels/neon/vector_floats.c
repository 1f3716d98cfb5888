/* The float loops that arithmetic limits. The others are plain C, which the compiler vectorizes. */
#include "kernels/vector.h"

#include "kernels/neon/float_lanes.h"

#include <stdbool.h>

typedef uint32x4_t bits;

#define load_floats load
#define store_floats store
#define square_root vsqrtq_f32
#define largest_lane vmaxvq_f32
#define sum_of_lanes vaddvq_f32

INLINE floats if_below(floats x, floats limit, floats below, floats otherwise)
{
    return vbslq_f32(vcltq_f32(x, limit), below, otherwise);
}

INLINE floats smaller(floats a, floats b)
{
    return if_below(a, b, a, b);
}

INLINE floats larger(floats a, floats b)
{
    return if_below(b, a, a, b);
}

INLINE floats multiply_then_add(floats a, floats b, floats c)
{
    return vfmaq_f32(c, a, b);
}

INLINE bool any_above(floats x, floats limit)
{
    return vmaxvq_u32(vcgtq_f32(x, limit));
}

#include "kernels/functions_simd.h"
#include "kernels/step_errors_simd.h"

void ptq_neon_enter_floats(ptq_vector_kernels *kernels)
{
    kernels->unary = unary;
    kernels->softmax = softmax;
    kernels->step_errors = step_errors;
}
