/* The dense kernels on 16 registers of 8 lanes. */
#include "kernels/dense.h"

#include <immintrin.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 8, MOST_ROWS = 8, MOST_VECTORS = 2 };

typedef __m256 floats;
typedef uint32_t ints __attribute__((vector_size(32)));

INLINE __m256i first_lanes(size_t lanes)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)lanes),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE floats load(const void *from, size_t lanes)
{
    return lanes == LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(lanes));
}

INLINE void store(void *to, floats value, size_t lanes)
{
    if (lanes == LANES)
        _mm256_storeu_ps(to, value);
    else
        _mm256_maskstore_ps(to, first_lanes(lanes), value);
}

INLINE ints load_codes(const uint8_t *from)
{
    return (ints)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

/* The low nibbles of half a vector of bytes, and then the high ones, as int8. */
INLINE floats load_nibbles(const uint8_t *from)
{
    const __m128i values = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)from));
    const __m256i halves = _mm256_srlv_epi32(twice, _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4));

    return (floats)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(values),
                                       halves & _mm256_set1_epi8(15));
}

INLINE void store_codes(uint8_t *to, ints codes, size_t lanes)
{
    const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)codes),
                                          _mm256_extracti128_si256((__m256i)codes, 1));
    const int64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(words, words));

    memcpy(to, &bytes, lanes);
}

INLINE void store_four_as_codes(uint8_t *to, const ints four[4], int32_t zero)
{
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    const __m256i zeros = _mm256_set1_epi16((int16_t)zero);
    const __m256i low = _mm256_packs_epi32((__m256i)four[0], (__m256i)four[1]);
    const __m256i high = _mm256_packs_epi32((__m256i)four[2], (__m256i)four[3]);
    const __m256i codes =
        _mm256_packus_epi16(_mm256_add_epi16(low, zeros), _mm256_add_epi16(high, zeros));

    _mm256_storeu_si256((__m256i_u *)to, _mm256_permutevar8x32_epi32(codes, order));
}

INLINE floats splat(float value)
{
    return _mm256_set1_ps(value);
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

INLINE ints nearest(floats value)
{
    return (ints)_mm256_cvtps_epi32(value);
}

INLINE floats to_floats(ints value)
{
    return _mm256_cvtepi32_ps((__m256i)value);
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

INLINE floats add_code_products(floats sum, floats codes, floats weights)
{
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)codes, (__m256i)weights);

    return (floats)((ints)sum + (ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

#include "kernels/dense_simd.h"

static void gemm_f32(const ptq_gemm_block *block)
{
    if (block->columns > LANES)
        gemm_tiles(block, 6, 2, FLOAT32);
    else
        gemm_tiles(block, 8, 1, FLOAT32);
}

/* A row fewer, since the products and the ones that widen them take a register each. */
static void gemm_u8s8(const ptq_gemm_block *block)
{
    if (block->columns > LANES)
        gemm_tiles(block, 5, 2, INT8);
    else
        gemm_tiles(block, 8, 1, INT8);
}

static void gemm_u8s4(const ptq_gemm_block *block)
{
    if (block->columns > LANES)
        gemm_tiles(block, 5, 2, INT4);
    else
        gemm_tiles(block, 8, 1, INT4);
}

const ptq_dense_kernels ptq_dense_avx2 = {
    .gemm_f32 = {.lanes = LANES, .columns = MOST_VECTORS * LANES, .steps = 256, .run = gemm_f32},
    .gemm_u8s8 = {.lanes = LANES, .columns = MOST_VECTORS * LANES, .steps = 256, .run = gemm_u8s8},
    .gemm_u8s4 = {.nibbles = true,
                  .lanes = LANES,
                  .columns = MOST_VECTORS * LANES,
                  .steps = 256,
                  .run = gemm_u8s4},
    .depthwise_f32 = depthwise_f32,
    .depthwise_line = depthwise_line,
    .winograd = winograd,
    .depthwise_i32 = depthwise_i32,
    .scale_to_u8 = scale_to_u8,
    .scale_to_f32 = scale_to_f32,
    .centre_u8 = centre_u8,
};
