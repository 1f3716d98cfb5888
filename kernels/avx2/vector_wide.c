#include "kernels/avx2/vector_lanes.h"
#include "kernels/vector.h"

INLINE __m256 load_ints(const int32_t *x, size_t left)
{
    return _mm256_cvtepi32_ps(_mm256_castps_si256(load_floats((const float *)x, left)));
}

INLINE __m256 scales_at(const ptq_wide_coding *c, size_t i, size_t left)
{
    return c->step ? load_floats(c->scales + i, left) : splat(*c->scales);
}

INLINE __m256 zeros_at(const ptq_wide_coding *c, size_t i, size_t left)
{
    return c->step ? load_ints(c->zeros + i, left) : splat((float)*c->zeros);
}

static void quantize_wide(int32_t *y, const float *x, size_t count, const ptq_wide_coding *coding)
{
    const ptq_wide_coding c = *coding;

    for (size_t i = 0; i < count; i += LANES) {
        const size_t left = count - i;
        const __m256 steps = load_floats(x + i, left) / scales_at(&c, i, left);
        const __m256 code =
            _mm256_round_ps(steps, _MM_FROUND_TO_NEAREST_INT) + zeros_at(&c, i, left);
        const __m256 held =
            _mm256_min_ps(_mm256_max_ps(code, splat(c.codes.min)), splat(c.codes.max));

        store_floats((float *)y + i, _mm256_castsi256_ps(_mm256_cvtps_epi32(held)), left);
    }
}

static void dequantize_wide(float *y, const int32_t *x, size_t count, const ptq_wide_coding *coding)
{
    const ptq_wide_coding c = *coding;

    for (size_t i = 0; i < count; i += LANES) {
        const size_t left = count - i;
        const __m256 steps = load_ints(x + i, left) - zeros_at(&c, i, left);

        store_floats(y + i, steps * scales_at(&c, i, left), left);
    }
}

void ptq_avx2_enter_wide(ptq_vector_kernels *kernels)
{
    kernels->quantize_wide = quantize_wide;
    kernels->dequantize_wide = dequantize_wide;
}
