/* The block kernels on 32 registers of 16 lanes. */
#include "kernels/blocks.h"

#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 16, ROWS = 4, VECTORS = 4 };

typedef __m512 floats;
typedef int32_t ints __attribute__((vector_size(64)));
typedef int16_t shorts __attribute__((vector_size(64)));

INLINE ints splat_word(const int8_t *from)
{
    return (ints)_mm512_broadcastd_epi32(_mm_loadu_si32(from));
}

INLINE shorts pair_products(ints unsigned_bytes, ints signed_bytes)
{
    return (shorts)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

INLINE ints add_pairs(shorts values, int factor)
{
    return (ints)_mm512_madd_epi16((__m512i)values, _mm512_set1_epi16((int16_t)factor));
}

INLINE floats add_product(floats sum, floats a, floats b)
{
    return _mm512_fmadd_ps(a, b, sum);
}

INLINE floats less_product(floats sum, floats a, float b)
{
    return _mm512_fnmadd_ps(a, _mm512_set1_ps(b), sum);
}

#include "kernels/blocks_simd.h"

const ptq_block_kernels ptq_blocks_avx512 = {COLUMNS, ptq_avx2_round_blocks, multiply, expand};
