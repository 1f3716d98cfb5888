/* Loads and stores that stop at an array's end. `left` is the count of elements before it. */
#ifndef PTQ_KERNELS_AVX2_VECTOR_LANES_H
#define PTQ_KERNELS_AVX2_VECTOR_LANES_H

#include <immintrin.h>
#include <stddef.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 8 };

INLINE __m256 splat(float value)
{
    return _mm256_set1_ps(value);
}

INLINE __m256i first_lanes(size_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* Lanes past the end are 0. */
INLINE __m256 load_floats(const float *x, size_t left)
{
    return left >= LANES ? _mm256_loadu_ps(x) : _mm256_maskload_ps(x, first_lanes(left));
}

/* A masked store takes AMD's cores several times as long as this. */
INLINE void store_first(float *y, __m256 values, size_t count)
{
    __m128 rest = _mm256_castps256_ps128(values);

    if (count & 4) {
        _mm_storeu_ps(y, rest);
        rest = _mm256_extractf128_ps(values, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(y + (count & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(y + (count & 6), rest);
}

INLINE void store_floats(float *y, __m256 values, size_t left)
{
    if (left >= LANES)
        _mm256_storeu_ps(y, values);
    else
        store_first(y, values, left);
}

#endif
