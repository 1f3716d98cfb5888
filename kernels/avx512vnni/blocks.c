#include "kernels/blocks.h"
#include "kernels/avx512/code_lanes.h"

enum { ROWS = 5, VECTORS = 4, RUN = PTQ_LONGEST_BLOCK, CENTRE = 0 };

typedef ints partials;

INLINE partials add_products(partials sums, words weights, words inputs)
{
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)inputs);
}

INLINE ints widen(partials sums)
{
    return sums;
}

#define add_byte_products(sums, weights, inputs, bits) add_products(sums, weights, inputs)

#include "kernels/blocks_simd.h"

const ptq_block_kernels ptq_blocks_avx512_vnni = {COLUMNS, ptq_avx2_round_blocks, multiply,
                                                  multiply_floats, expand};
