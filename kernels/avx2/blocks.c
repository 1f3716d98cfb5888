#include "kernels/avx2/code_lanes.h"

/* Eight pairs of products with nibbles fit in 16 bits. */
enum { ROWS = 4, VECTORS = 2, RUN = 32, CENTRE = 128 };

typedef shorts partials;

INLINE partials add_products(partials sums, words weights, words inputs)
{
    sums += (shorts)_mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs);
    /* Keeps the compiler from putting the sum off, and running out of registers meanwhile. */
    __asm__ volatile("" : "+v"(sums));
    return sums;
}

INLINE ints widen(partials sums)
{
    return (ints)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

/* At 8 bits the weights' signs move to the inputs, so that a pair of products fits in 16 bits. */
INLINE ints add_byte_products(ints sums, words weights, words inputs, int bits)
{
    if (bits == 8) {
        inputs = (words)_mm256_sign_epi8((__m256i)inputs, (__m256i)weights);
        weights = (words)_mm256_abs_epi8((__m256i)weights);
    }
    sums += widen((partials)_mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs));
    __asm__ volatile("" : "+v"(sums));
    return sums;
}

#include "kernels/blocks_simd.h"

/* Compared as integers, so that NaN is the largest and reaches the result. */
INLINE float largest_magnitude(const float *x, size_t length)
{
    __m256i most = _mm256_setzero_si256();

    for (size_t i = 0; i < length; i += LANES)
        most = _mm256_max_epi32(most, (__m256i)(load(x + i, 0) & INT32_MAX));

    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(most), _mm256_extracti128_si256(most, 1));
    four = _mm_max_epi32(four, _mm_shuffle_epi32(four, _MM_SHUFFLE(1, 0, 3, 2)));
    four = _mm_max_epi32(four, _mm_shuffle_epi32(four, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm_cvtss_f32(_mm_castsi128_ps(four));
}

INLINE __m128i sixteen_codes(const float *x, float factor)
{
    const __m256i halves = _mm256_packs_epi32(_mm256_cvtps_epi32((floats)load(x, 0) * factor),
                                              _mm256_cvtps_epi32((floats)load(x, 1) * factor));
    const __m128i codes =
        _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));

    return _mm_shuffle_epi32(codes, _MM_SHUFFLE(3, 1, 2, 0));
}

void ptq_avx2_round_blocks(ptq_block_input out, const float *x, size_t blocks,
                           ptq_block_format format)
{
    const __m128i evens_first = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);

    for (size_t b = 0; b < blocks; b++) {
        const float largest = largest_magnitude(x, format.length);
        const float factor = largest != 0 ? INT8_MAX / largest : 0;
        __m128i raised = _mm_setzero_si128(); /* the sum of the codes, each 128 higher */

        for (const float *end = x + format.length; x < end; x += 16, out.codes += 16) {
            const __m128i codes = sixteen_codes(x, factor);

            raised += _mm_sad_epu8(codes ^ _mm_set1_epi8(INT8_MIN), _mm_setzero_si128());
            _mm_storeu_si128((__m128i_u *)out.codes,
                             format.bits == 4 ? _mm_shuffle_epi8(codes, evens_first) : codes);
        }
        const int64_t sum = raised[0] + raised[1] + INT8_MIN * (int64_t)format.length;
        out.summaries[b] = (ptq_block_summary){largest / INT8_MAX, (float)sum};
    }
}

const ptq_block_kernels ptq_blocks_avx2 = {COLUMNS, ptq_avx2_round_blocks, multiply,
                                           multiply_floats, expand};
