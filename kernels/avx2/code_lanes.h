/* The operations of kernels/code_lanes.h on 8 lanes. */
#ifndef PTQ_KERNELS_AVX2_CODE_LANES_H
#define PTQ_KERNELS_AVX2_CODE_LANES_H

enum { LANES = 8 };

#include "kernels/code_lanes.h"

#include <immintrin.h>

INLINE __m256i first_lanes(size_t count)
{
    return (__m256i)((ints){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE words load_words(const void *from, size_t count)
{
    return count == LANES ? (words)load_bytes(from)
                          : (words)_mm256_maskload_epi32(from, first_lanes(count));
}

INLINE void store_words(void *to, words values, size_t count)
{
    if (count == LANES)
        memcpy(to, &values, sizeof values);
    else
        _mm256_maskstore_epi32(to, first_lanes(count), (__m256i)values);
}

INLINE ints load_codes(const uint8_t *from, size_t count)
{
    uint8_t few[LANES] = {0};

    if (count < LANES)
        copy_few(few, from, count);
    return (ints)_mm256_cvtepu8_epi32(
        _mm_loadl_epi64((const __m128i *)(count < LANES ? few : from)));
}

INLINE void copy_bytes(uint8_t *to, const uint8_t *from, size_t count)
{
    copy_few(to, from, count);
}

INLINE words load_nibbles(const uint8_t *from)
{
    const __m128i values = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    const words twice = (words)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
    const words halves = twice >> (words){0, 0, 0, 0, 4, 4, 4, 4} & 0x0f0f0f0f;

    return (words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(values), (__m256i)halves);
}

INLINE floats smaller(floats a, floats b)
{
    return _mm256_min_ps(a, b);
}

INLINE floats larger(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

INLINE bytes smaller_bytes(bytes a, bytes b)
{
    return (bytes)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

INLINE bytes larger_bytes(bytes a, bytes b)
{
    return (bytes)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE ints nearest_up_to(floats values, floats max)
{
    return (ints)_mm256_cvtps_epi32(smaller(max, values));
}

INLINE bytes narrow(const ints four[4], int32_t zero)
{
    const __m256i zeros = _mm256_set1_epi16((int16_t)zero);
    const __m256i low = _mm256_packs_epi32((__m256i)four[0], (__m256i)four[1]);
    const __m256i high = _mm256_packs_epi32((__m256i)four[2], (__m256i)four[3]);
    const __m256i codes =
        _mm256_packus_epi16(_mm256_adds_epi16(low, zeros), _mm256_adds_epi16(high, zeros));

    return (bytes)_mm256_permutevar8x32_epi32(codes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* A shuffle looks up 16 entries, and gives 0 where the index has its top bit set. Saturation sets
 * that bit for every code outside the current row of the table. */
INLINE bytes look_up_bytes(const uint8_t table[256], bytes codes)
{
    __m256i found = _mm256_setzero_si256();

    for (size_t row = 0; row < 256; row += 16, codes -= 16)
        found |= _mm256_shuffle_epi8(
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table + row))),
            _mm256_adds_epu8((__m256i)codes, _mm256_set1_epi8(0x70)));
    return (bytes)found;
}

/* Unpacking works within halves, so each half first gets the bytes that will end up in it. */
INLINE void zip_bytes(__m256i out[2], bytes a, bytes b)
{
    const __m256i order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
    const __m256i first = _mm256_permutevar8x32_epi32((__m256i)a, order);
    const __m256i second = _mm256_permutevar8x32_epi32((__m256i)b, order);

    out[0] = _mm256_unpacklo_epi8(first, second);
    out[1] = _mm256_unpackhi_epi8(first, second);
}

INLINE void zip_four(words out[4], const bytes in[4])
{
    __m256i low[2], high[2];

    zip_bytes(low, in[0], in[1]);
    zip_bytes(high, in[2], in[3]);
    UNROLLED
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm256_unpacklo_epi16(low[i], high[i]);
        out[2 * i + 1] = (words)_mm256_unpackhi_epi16(low[i], high[i]);
    }
}

INLINE void zip_two(words out[4], const bytes in[2])
{
    __m256i pairs[2];

    zip_bytes(pairs, in[0], in[1]);
    UNROLLED
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm256_unpacklo_epi8(pairs[i], _mm256_setzero_si256());
        out[2 * i + 1] = (words)_mm256_unpackhi_epi8(pairs[i], _mm256_setzero_si256());
    }
}

#endif
