/* Stands in for the compiler's header: its intrinsics up to AVX2, and SIMDe's for the rest. */
#ifndef PTQ_TESTS_EMULATED_IMMINTRIN_H
#define PTQ_TESTS_EMULATED_IMMINTRIN_H

#include_next <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <math.h>
#include <string.h>

/* An empty asm statement would want a 64-byte register. The headers that need others are above. */
#define __asm__
#define volatile(...)

/* The rest is what SIMDe 0.7 lacks or misnames. */

#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

static inline void copy_masked(void *to, const void *from, uint64_t mask, size_t size)
{
    for (size_t at = 0; mask; mask >>= 1, at += size)
        if (mask & 1)
            memcpy((char *)to + at, (const char *)from + at, size);
}

#define STORE_MASKED(size, to, mask, values) \
    copy_masked(to, (__typeof__(values)[]){values}, mask, size)
#define LOAD_MASKED(type, size, mask, from)     \
    __extension__({                             \
        type loaded = {0};                      \
        copy_masked(&loaded, from, mask, size); \
        loaded;                                 \
    })

#define _mm_mask_storeu_epi8(...) STORE_MASKED(1, __VA_ARGS__)
#define _mm256_mask_storeu_epi8(...) STORE_MASKED(1, __VA_ARGS__)
#define _mm512_mask_storeu_epi8(...) STORE_MASKED(1, __VA_ARGS__)
#define _mm512_mask_storeu_epi32(...) STORE_MASKED(4, __VA_ARGS__)
#define _mm512_mask_storeu_ps(...) STORE_MASKED(4, __VA_ARGS__)
#define _mm_maskz_loadu_epi8(...) LOAD_MASKED(__m128i, 1, __VA_ARGS__)
#define _mm512_maskz_loadu_epi32(...) LOAD_MASKED(__m512i, 4, __VA_ARGS__)
#define _mm512_maskz_loadu_ps(...) LOAD_MASKED(__m512, 4, __VA_ARGS__)

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#define _mm512_mask_srli_epi32(others, mask, values, bits) \
    _mm512_mask_mov_epi32(others, mask, _mm512_srli_epi32(values, bits))

static inline __m512i widen_bytes(__m128i bytes)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_cvtepu8_epi32(bytes)),
                              _mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8)), 1);
}
#define _mm512_cvtepu8_epi32 widen_bytes

static inline __m512i round_lanes(__m512 values)
{
    __m256 halves[2];

    memcpy(halves, &values, sizeof values);
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_cvtps_epi32(halves[0])),
                              _mm256_cvtps_epi32(halves[1]), 1);
}
#define _mm512_cvtps_epi32 round_lanes

static inline float fold_lanes(__m512 values, int adds)
{
    float folded = values[0];

    for (int i = 1; i < 16; i++)
        folded = adds ? folded + values[i] : fmaxf(folded, values[i]);
    return folded;
}
#define _mm512_reduce_add_ps(values) fold_lanes(values, 1)
#define _mm512_reduce_max_ps(values) fold_lanes(values, 0)

#endif
