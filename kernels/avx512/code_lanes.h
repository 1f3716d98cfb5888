/* The operations of kernels/code_lanes.h on 16 lanes. */
#ifndef PTQ_KERNELS_AVX512_CODE_LANES_H
#define PTQ_KERNELS_AVX512_CODE_LANES_H

enum { LANES = 16 };

#include "kernels/code_lanes.h"

#include <immintrin.h>

INLINE __mmask16 first_lanes(size_t count)
{
    return (__mmask16)((1U << count) - 1);
}

INLINE words load_words(const void *from, size_t count)
{
    return (words)_mm512_maskz_loadu_epi32(first_lanes(count), from);
}

INLINE void store_words(void *to, words values, size_t count)
{
    _mm512_mask_storeu_epi32(to, first_lanes(count), (__m512i)values);
}

INLINE ints load_codes(const uint8_t *from, size_t count)
{
    return (ints)_mm512_cvtepu8_epi32(count == LANES
                                          ? _mm_loadu_si128((const void *)from)
                                          : _mm_maskz_loadu_epi8(first_lanes(count), from));
}

/* With the narrowest register that will do, which crosses the fewest cache lines. */
INLINE void copy_bytes(uint8_t *to, const uint8_t *from, size_t count)
{
    const uint64_t mask = UINT64_MAX >> (BYTES - count);

    if (count <= sizeof(__m128i))
        _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm_loadu_si128((const void *)from));
    else if (count <= sizeof(__m256i))
        _mm256_mask_storeu_epi8(to, (__mmask32)mask, _mm256_loadu_si256((const void *)from));
    else
        _mm512_mask_storeu_epi8(to, mask, _mm512_loadu_si512(from));
}

INLINE words load_nibbles(const uint8_t *from)
{
    const __m128i values = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    const __m512i twice = _mm512_broadcast_i64x4(_mm256_loadu_si256((const void *)from));
    const words halves = (words)_mm512_mask_srli_epi32(twice, 0xff00, twice, 4) & 0x0f0f0f0f;

    return (words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(values), (__m512i)halves);
}

INLINE floats smaller(floats a, floats b)
{
    return _mm512_min_ps(a, b);
}

INLINE floats larger(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

INLINE bytes smaller_bytes(bytes a, bytes b)
{
    return (bytes)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

INLINE bytes larger_bytes(bytes a, bytes b)
{
    return (bytes)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE ints nearest_up_to(floats values, floats max)
{
    return (ints)_mm512_cvtps_epi32(smaller(max, values));
}

/* Packing and unpacking work within quarters. This swaps each word's quarter and place in it. */
INLINE __m512i across_quarters(__m512i values)
{
    const ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};

    return _mm512_permutexvar_epi32((__m512i)order, values);
}

INLINE bytes narrow(const ints four[4], int32_t zero)
{
    const __m512i zeros = _mm512_set1_epi16((int16_t)zero);
    const __m512i low = _mm512_packs_epi32((__m512i)four[0], (__m512i)four[1]);
    const __m512i high = _mm512_packs_epi32((__m512i)four[2], (__m512i)four[3]);

    return (bytes)across_quarters(
        _mm512_packus_epi16(_mm512_adds_epi16(low, zeros), _mm512_adds_epi16(high, zeros)));
}

/* The table is 128 pairs of entries, of which a permutation picks among 64. */
INLINE __m512i look_up_shorts(const uint8_t table[256], __m512i codes)
{
    const __m512i pair = _mm512_srli_epi16(codes, 1);
    const __m512i low =
        _mm512_permutex2var_epi16(_mm512_loadu_si512(table), pair, _mm512_loadu_si512(table + 64));
    const __m512i high = _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 128), pair,
                                                   _mm512_loadu_si512(table + 192));
    const __m512i found =
        _mm512_mask_blend_epi16(_mm512_movepi16_mask(_mm512_slli_epi16(codes, 8)), low, high);

    return _mm512_srlv_epi16(found, _mm512_slli_epi16(codes, 3) & _mm512_set1_epi16(8));
}

INLINE bytes look_up_bytes(const uint8_t table[256], bytes codes)
{
    const __m512i even = look_up_shorts(table, (__m512i)codes);
    const __m512i odd = look_up_shorts(table, _mm512_srli_epi16((__m512i)codes, 8));

    return (bytes)((even & _mm512_set1_epi16(UINT8_MAX)) | _mm512_slli_epi16(odd, 8));
}

INLINE void zip_bytes(__m512i out[2], bytes a, bytes b)
{
    const __m512i first = across_quarters((__m512i)a), second = across_quarters((__m512i)b);

    out[0] = _mm512_unpacklo_epi8(first, second);
    out[1] = _mm512_unpackhi_epi8(first, second);
}

INLINE void zip_four(words out[4], const bytes in[4])
{
    __m512i low[2], high[2];

    zip_bytes(low, in[0], in[1]);
    zip_bytes(high, in[2], in[3]);
    UNROLLED
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm512_unpacklo_epi16(low[i], high[i]);
        out[2 * i + 1] = (words)_mm512_unpackhi_epi16(low[i], high[i]);
    }
}

INLINE void zip_two(words out[4], const bytes in[2])
{
    __m512i pairs[2];

    zip_bytes(pairs, in[0], in[1]);
    UNROLLED
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm512_unpacklo_epi8(pairs[i], _mm512_setzero_si512());
        out[2 * i + 1] = (words)_mm512_unpackhi_epi8(pairs[i], _mm512_setzero_si512());
    }
}

#endif
