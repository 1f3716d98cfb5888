/* The dense kernels on 32 registers of 4 lanes. */
#include "kernels/dense.h"

#include "kernels/neon/float_lanes.h"

enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

/* Each lets NaN through. */
INLINE floats smaller(floats a, floats b)
{
    return vminq_f32(a, b);
}

INLINE floats larger(floats a, floats b)
{
    return vmaxq_f32(a, b);
}

INLINE floats add_product(floats sum, floats a, floats b)
{
    return vfmaq_f32(sum, a, b);
}

/* Keeps the compiler from putting a sum off, and running out of registers meanwhile. */
INLINE floats pinned(floats sum)
{
    __asm__ volatile("" : "+w"(sum));
    return sum;
}

#include "kernels/dense_simd.h"

/* At most 20 sums, which leaves room for the weights and for inputs that are on their way. */
static void gemm_f32(const ptq_gemm_block *block)
{
    if (block->columns > 3 * LANES)
        gemm_tiles(block, 5, 4);
    else if (block->columns > 2 * LANES)
        gemm_tiles(block, 6, 3);
    else if (block->columns > LANES)
        gemm_tiles(block, 8, 2);
    else
        gemm_tiles(block, 8, 1);
}

const ptq_dense_kernels ptq_dense_neon = {
    .gemm_f32 = {.lanes = LANES, .columns = MOST_VECTORS * LANES, .steps = 256, .run = gemm_f32},
    .depthwise_f32 = depthwise_f32,
    .depthwise_line = depthwise_line,
    .winograd = winograd,
    .try_steps = try_steps,
};
