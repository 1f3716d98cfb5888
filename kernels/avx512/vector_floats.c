/* The float loops that arithmetic limits. The others wait for memory, and stay on AVX2. */
#include "kernels/vector.h"

#include <immintrin.h>
#include <stdbool.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 16 };

typedef __m512 floats;
typedef uint32_t bits __attribute__((vector_size(64)));

#define splat _mm512_set1_ps
#define smaller _mm512_min_ps
#define larger _mm512_max_ps
#define multiply_then_add _mm512_fmadd_ps
#define square_root _mm512_sqrt_ps
#define largest_lane _mm512_reduce_max_ps
#define sum_of_lanes _mm512_reduce_add_ps

INLINE floats load_floats(const float *x, size_t left)
{
    return left >= LANES ? _mm512_loadu_ps(x) : _mm512_maskz_loadu_ps((1U << left) - 1, x);
}

INLINE void store_floats(float *y, floats values, size_t left)
{
    if (left >= LANES)
        _mm512_storeu_ps(y, values);
    else
        _mm512_mask_storeu_ps(y, (1U << left) - 1, values);
}

INLINE floats if_below(floats x, floats limit, floats below, floats otherwise)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, limit, _CMP_LT_OQ), otherwise, below);
}

INLINE bool any_above(floats x, floats limit)
{
    return _mm512_cmp_ps_mask(x, limit, _CMP_GT_OQ);
}

#include "kernels/functions_simd.h"
#include "kernels/step_errors_simd.h"

void ptq_avx512_enter_floats(ptq_vector_kernels *kernels)
{
    kernels->unary = unary;
    kernels->softmax = softmax;
    kernels->step_errors = step_errors;
}
