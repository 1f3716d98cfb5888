/* The dense kernels on 16 registers of 8 lanes. */
#include "kernels/dense.h"

#include "kernels/avx2/vector_lanes.h"

enum { MOST_ROWS = 8, MOST_VECTORS = 2 };

typedef __m256 floats;

INLINE floats load(const void *from, size_t lanes)
{
    return load_floats(from, lanes);
}

INLINE void store(void *to, floats value, size_t lanes)
{
    store_floats(to, value, lanes);
}

/* Each gives `b` where either is NaN. */
INLINE floats smaller(floats a, floats b)
{
    return _mm256_min_ps(a, b);
}

INLINE floats larger(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

INLINE floats add_product(floats sum, floats a, floats b)
{
    return _mm256_fmadd_ps(a, b, sum);
}

/* Keeps the compiler from putting a sum off, and running out of registers meanwhile. */
INLINE floats pinned(floats sum)
{
    __asm__ volatile("" : "+v"(sum));
    return sum;
}

#include "kernels/dense_simd.h"

static void gemm_f32(const ptq_gemm_block *block)
{
    if (block->columns > LANES)
        gemm_tiles(block, 6, 2);
    else
        gemm_tiles(block, 8, 1);
}

const ptq_dense_kernels ptq_dense_avx2 = {
    .gemm_f32 = {.lanes = LANES, .columns = MOST_VECTORS * LANES, .steps = 1024, .run = gemm_f32},
    .depthwise_f32 = depthwise_f32,
    .depthwise_line = depthwise_line,
    .winograd = winograd,
    .try_steps = try_steps,
};
