/* The dense kernels on 32 registers of 16 lanes. */
#include "kernels/dense.h"

#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 16, MOST_ROWS = 8, MOST_VECTORS = 4 };

typedef __m512 floats;

INLINE __mmask16 first_lanes(size_t lanes)
{
    return (__mmask16)((1U << lanes) - 1);
}

INLINE floats load(const void *from, size_t lanes)
{
    return _mm512_maskz_loadu_ps(first_lanes(lanes), from);
}

INLINE void store(void *to, floats value, size_t lanes)
{
    _mm512_mask_storeu_ps(to, first_lanes(lanes), value);
}

INLINE floats splat(float value)
{
    return _mm512_set1_ps(value);
}

/* Each gives `b` where either is NaN. */
INLINE floats smaller(floats a, floats b)
{
    return _mm512_min_ps(a, b);
}

INLINE floats larger(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

INLINE floats add_product(floats sum, floats a, floats b)
{
    return _mm512_fmadd_ps(a, b, sum);
}

/* Keeps the compiler from putting a sum off, and running out of registers meanwhile. */
INLINE floats pinned(floats sum)
{
    __asm__ volatile("" : "+v"(sum));
    return sum;
}

#include "kernels/dense_simd.h"

static void gemm_f32_8x16(const ptq_gemm_block *block)
{
    gemm_tiles(block, 8, 1);
}

static void gemm_f32_8x32(const ptq_gemm_block *block)
{
    gemm_tiles(block, 8, 2);
}

static void gemm_f32_8x48(const ptq_gemm_block *block)
{
    gemm_tiles(block, 8, 3);
}

static void gemm_f32_6x64(const ptq_gemm_block *block)
{
    gemm_tiles(block, 6, 4);
}

/* A function for each width, since registers are poorly shared out in one large one. */
static void gemm_f32(const ptq_gemm_block *block)
{
    static void (*const by_vectors[])(const ptq_gemm_block *) = {gemm_f32_8x16, gemm_f32_8x32,
                                                                 gemm_f32_8x48, gemm_f32_6x64};

    by_vectors[(block->columns - 1) / LANES](block);
}

const ptq_dense_kernels ptq_dense_avx512 = {
    .gemm_f32 = {.lanes = LANES, .columns = MOST_VECTORS * LANES, .steps = 512, .run = gemm_f32},
    .depthwise_f32 = depthwise_f32,
    .depthwise_line = depthwise_line,
    .winograd = winograd,
    .try_steps = try_steps,
};
