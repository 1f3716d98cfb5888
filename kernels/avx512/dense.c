/* The dense kernels on 32 registers of 16 lanes. */
#include "kernels/dense.h"

#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 16, MOST_ROWS = 8, MOST_VECTORS = 4 };

typedef __m512 floats;
typedef uint32_t ints __attribute__((vector_size(64)));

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

INLINE ints load_codes(const uint8_t *from)
{
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_epi8(from));
}

/* The low nibbles of half a vector of bytes, and then the high ones, as int8. */
INLINE floats load_nibbles(const uint8_t *from)
{
    const __m128i values = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    const __m512i twice = _mm512_broadcast_i64x4(_mm256_loadu_si256((const __m256i_u *)from));
    const __m512i halves = _mm512_mask_srli_epi32(twice, 0xff00, twice, 4);

    return (floats)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(values),
                                       halves & _mm512_set1_epi8(15));
}

INLINE void store_codes(uint8_t *to, ints codes, size_t lanes)
{
    _mm_mask_storeu_epi8(to, first_lanes(lanes), _mm512_cvtepi32_epi8((__m512i)codes));
}

INLINE void store_four_as_codes(uint8_t *to, const ints four[4], int32_t zero)
{
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m512i zeros = _mm512_set1_epi16((int16_t)zero);
    const __m512i low = _mm512_packs_epi32((__m512i)four[0], (__m512i)four[1]);
    const __m512i high = _mm512_packs_epi32((__m512i)four[2], (__m512i)four[3]);
    const __m512i codes =
        _mm512_packus_epi16(_mm512_add_epi16(low, zeros), _mm512_add_epi16(high, zeros));

    _mm512_storeu_si512(to, _mm512_permutexvar_epi32(order, codes));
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

INLINE ints nearest(floats value)
{
    return (ints)_mm512_cvtps_epi32(value);
}

INLINE floats to_floats(ints value)
{
    return _mm512_cvtepi32_ps((__m512i)value);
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

INLINE floats add_code_products(floats sum, floats codes, floats weights)
{
    const __m512i pairs = _mm512_maddubs_epi16((__m512i)codes, (__m512i)weights);

    return (floats)((ints)sum + (ints)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}

#include "kernels/dense_simd.h"

/* At most 24 sums, which leaves room for the weights, an input and the integer form's two more. */
INLINE void gemm(const ptq_gemm_block *block, weight_type type)
{
    if (block->columns > 3 * LANES)
        gemm_tiles(block, 6, 4, type);
    else if (block->columns > 2 * LANES)
        gemm_tiles(block, 8, 3, type);
    else if (block->columns > LANES)
        gemm_tiles(block, 8, 2, type);
    else
        gemm_tiles(block, 8, 1, type);
}

static void gemm_f32_8x16(const ptq_gemm_block *block)
{
    gemm_tiles(block, 8, 1, FLOAT32);
}

static void gemm_f32_8x32(const ptq_gemm_block *block)
{
    gemm_tiles(block, 8, 2, FLOAT32);
}

static void gemm_f32_8x48(const ptq_gemm_block *block)
{
    gemm_tiles(block, 8, 3, FLOAT32);
}

static void gemm_f32_6x64(const ptq_gemm_block *block)
{
    gemm_tiles(block, 6, 4, FLOAT32);
}

/* A function for each width, since registers are poorly shared out in one large one. */
static void gemm_f32(const ptq_gemm_block *block)
{
    static void (*const by_vectors[])(const ptq_gemm_block *) = {gemm_f32_8x16, gemm_f32_8x32, gemm_f32_8x48, gemm_f32_6x64};

    by_vectors[(block->columns - 1) / LANES](block);
}

static void gemm_u8s8(const ptq_gemm_block *block)
{
    gemm(block, INT8);
}

static void gemm_u8s4(const ptq_gemm_block *block)
{
    gemm(block, INT4);
}

const ptq_dense_kernels ptq_dense_avx512 = {
    .gemm_f32 = {.lanes = LANES, .columns = MOST_VECTORS * LANES, .steps = 512, .run = gemm_f32},
    .gemm_u8s8 = {.lanes = LANES, .columns = MOST_VECTORS * LANES, .steps = 512, .run = gemm_u8s8},
    .gemm_u8s4 = {.nibbles = true,
                  .lanes = LANES,
                  .columns = MOST_VECTORS * LANES,
                  .steps = 512,
                  .run = gemm_u8s4},
    .depthwise_f32 = depthwise_f32,
    .depthwise_line = depthwise_line,
    .winograd = winograd,
    .depthwise_i32 = depthwise_i32,
    .scale_to_u8 = scale_to_u8,
    .scale_to_f32 = scale_to_f32,
    .centre_u8 = centre_u8,
};
