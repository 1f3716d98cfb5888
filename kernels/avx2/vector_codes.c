#include "kernels/avx2/vector_lanes.h"
#include "kernels/vector.h"

#include <string.h>

enum { BYTES = 32, PARTS = BYTES / LANES };

/* Up to eight bytes, in the low half. */
INLINE __m128i load_bytes(const uint8_t *x, size_t left)
{
    uint64_t bytes = 0;

    if (left >= LANES)
        return _mm_loadl_epi64((const __m128i *)x);
    for (size_t i = 0; i < left; i++)
        bytes |= (uint64_t)x[i] << 8 * i;
    return _mm_cvtsi64_si128((int64_t)bytes);
}

INLINE void store_bytes(uint8_t *y, __m128i values, size_t left)
{
    const uint64_t bytes = (uint64_t)_mm_cvtsi128_si64(values);

    if (left >= LANES)
        memcpy(y, &bytes, LANES);
    else
        for (size_t i = 0; i < left; i++)
            y[i] = (uint8_t)(bytes >> 8 * i);
}

INLINE __m256i load_codes(const uint8_t *x, size_t left)
{
    return _mm256_cvtepu8_epi32(load_bytes(x, left));
}

INLINE __m256 steps_from(__m256i codes, int32_t zero)
{
    return _mm256_cvtepi32_ps(_mm256_sub_epi32(codes, _mm256_set1_epi32(zero)));
}

/* Ties go to even, and NaN to `min`. */
INLINE __m256i round_within(__m256 x, float min, float max)
{
    return _mm256_cvtps_epi32(_mm256_min_ps(_mm256_max_ps(x, splat(min)), splat(max)));
}

INLINE __m128i narrow(__m256i codes)
{
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));

    return _mm_packus_epi16(words, words);
}

/* Gives the eight codes from `at` on, of which `left` are wanted. */
typedef __m256i code_source(const void *job, size_t at, size_t left);

INLINE void store_codes(uint8_t *y, size_t count, uint8_t flip, code_source *source,
                        const void *job)
{
    size_t i = 0;

    for (; i + BYTES <= count; i += BYTES) {
        const __m256i low =
            _mm256_packs_epi32(source(job, i, LANES), source(job, i + LANES, LANES));
        const __m256i high = _mm256_packs_epi32(source(job, i + 2 * LANES, LANES),
                                                source(job, i + 3 * LANES, LANES));
        const __m256i bytes = _mm256_permutevar8x32_epi32(
            _mm256_packus_epi16(low, high), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));

        _mm256_storeu_si256((__m256i *)(y + i), bytes ^ _mm256_set1_epi8((char)flip));
    }
    for (; i < count; i += LANES)
        store_bytes(y + i, narrow(source(job, i, count - i)) ^ _mm_set1_epi8((char)flip),
                    count - i);
}

typedef struct quantize_job {
    const float *x;
    ptq_coding coding;
} quantize_job;

INLINE __m256i quantized(const void *job, size_t at, size_t left)
{
    const quantize_job *j = job;
    const ptq_coding c = j->coding;
    const __m256 steps = load_floats(j->x + at, left) / c.scale;

    return _mm256_add_epi32(round_within(steps, c.min - c.zero, c.max - c.zero),
                            _mm256_set1_epi32(c.zero));
}

static void quantize(uint8_t *y, const float *x, size_t count, const ptq_coding *coding)
{
    store_codes(y, count, coding->flip, quantized, &(quantize_job){x, *coding});
}

static void dequantize(float *y, const uint8_t *x, size_t count, const ptq_coding *coding)
{
    const ptq_coding c = *coding;

    for (size_t i = 0; i < count; i += LANES) {
        const __m256i codes = load_codes(x + i, count - i) ^ _mm256_set1_epi32(c.flip);

        store_floats(y + i, steps_from(codes, c.zero) * c.scale, count - i);
    }
}

/* A shuffle looks up 16 entries, and gives 0 where the index has its top bit set. Saturation sets
 * that bit for every code outside the current row of the table. */
static void look_up(uint8_t *y, const uint8_t *x, size_t count, const uint8_t table[256])
{
    size_t i = 0;

    for (; i + BYTES <= count; i += BYTES) {
        __m256i codes = _mm256_loadu_si256((const __m256i *)(x + i));
        __m256i found = _mm256_setzero_si256();

        for (size_t row = 0; row < 16; row++) {
            const __m256i entries =
                _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + row));

            found |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(codes, _mm256_set1_epi8(0x70)));
            codes = _mm256_sub_epi8(codes, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((__m256i *)(y + i), found);
    }
    for (; i < count; i++)
        y[i] = table[x[i]];
}

typedef struct add_job {
    const uint8_t *a, *b;
    ptq_code_sum sum;
} add_job;

INLINE __m256i added(const void *job, size_t at, size_t left)
{
    const add_job *j = job;
    const __m256 a = _mm256_cvtepi32_ps(load_codes(j->a + at, left));
    const __m256 b = _mm256_cvtepi32_ps(load_codes(j->b + at, left));
    const __m256 rest = _mm256_fmadd_ps(b, splat(j->sum.b_factor), splat(j->sum.offset));

    return round_within(_mm256_fmadd_ps(a, splat(j->sum.a_factor), rest), j->sum.codes.min,
                        j->sum.codes.max);
}

static void add_codes(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                      const ptq_code_sum *sum)
{
    store_codes(y, count, 0, added, &(add_job){a, b, *sum});
}

typedef struct fixed_job {
    const uint8_t *a, *b;
    ptq_fixed_sum sum;
} fixed_job;

INLINE __m256i added_fixed(const void *job, size_t at, size_t left)
{
    typedef int32_t ints __attribute__((vector_size(BYTES)));
    const fixed_job *j = job;
    const ptq_fixed_sum s = j->sum;
    const ints sum = (ints)load_codes(j->a + at, left) * s.a_factor +
                     (ints)load_codes(j->b + at, left) * s.b_factor + s.offset;
    const __m256i codes = (__m256i)((sum >> s.shift) + s.codes.zero);

    return _mm256_min_epi32(_mm256_max_epi32(codes, _mm256_set1_epi32(s.codes.min)),
                            _mm256_set1_epi32(s.codes.max));
}

static void add_codes_fixed(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                            const ptq_fixed_sum *sum)
{
    store_codes(y, count, 0, added_fixed, &(fixed_job){a, b, *sum});
}

typedef struct multiply_job {
    const uint8_t *a, *b;
    ptq_code_product product;
} multiply_job;

INLINE __m256i multiplied(const void *job, size_t at, size_t left)
{
    const multiply_job *j = job;
    const ptq_code_product p = j->product;
    const __m256 exact = steps_from(load_codes(j->a + at, left), p.a_zero) *
                         steps_from(load_codes(j->b + at, left), p.b_zero);

    return _mm256_add_epi32(round_within(exact * p.factor + p.offset, p.codes.min, p.codes.max),
                            _mm256_set1_epi32(p.zero));
}

static void multiply_codes(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                           const ptq_code_product *product)
{
    store_codes(y, count, 0, multiplied, &(multiply_job){a, b, *product});
}

INLINE void sum_step(uint32_t *sums, const uint8_t *x, size_t pixels, size_t channels,
                     size_t vectors, size_t left)
{
    __m256i totals[PARTS] = {{0}};

    for (size_t pixel = 0; pixel < pixels; pixel++)
        for (size_t v = 0; v < vectors; v++)
            totals[v] =
                _mm256_add_epi32(totals[v], load_codes(x + pixel * channels + v * LANES, left));
    for (size_t v = 0; v < vectors; v++)
        store_floats((float *)sums + v * LANES, _mm256_castsi256_ps(totals[v]), left);
}

static void sum_codes(uint32_t *sums, const uint8_t *x, size_t pixels, size_t channels)
{
    size_t c = 0;

    for (; c + BYTES <= channels; c += BYTES)
        sum_step(sums + c, x + c, pixels, channels, PARTS, LANES);
    for (; c < channels; c += LANES)
        sum_step(sums + c, x + c, pixels, channels, 1, channels - c);
}

static void max_pool_codes(uint8_t *y, const ptq_taps *taps, uint8_t flip)
{
    const ptq_taps t = *taps;
    const __m256i flips = _mm256_set1_epi8((char)flip);
    const __m128i few_flips = _mm256_castsi256_si128(flips);
    size_t c = 0;

    for (; c + BYTES <= t.channels; c += BYTES) {
        __m256i most = _mm256_setzero_si256();

        for (size_t tap = 0; tap < t.count; tap++) {
            const uint8_t *x = t.pixels[tap];

            most = _mm256_max_epu8(most, _mm256_loadu_si256((const __m256i *)(x + c)) ^ flips);
        }
        _mm256_storeu_si256((__m256i *)(y + c), most ^ flips);
    }
    for (; c < t.channels; c += LANES) {
        __m128i most = _mm_setzero_si128();

        for (size_t tap = 0; tap < t.count; tap++) {
            const uint8_t *x = t.pixels[tap];

            most = _mm_max_epu8(most, load_bytes(x + c, t.channels - c) ^ few_flips);
        }
        store_bytes(y + c, most ^ few_flips, t.channels - c);
    }
}

typedef struct average_job {
    ptq_taps taps;
    float divisor;
    ptq_coding in, out;
} average_job;

INLINE __m256i averaged(const void *job, size_t at, size_t left)
{
    const average_job *j = job;
    __m256 sum = _mm256_setzero_ps();

    for (size_t tap = 0; tap < j->taps.count; tap++) {
        const uint8_t *x = j->taps.pixels[tap];

        sum += steps_from(load_codes(x + at, left), j->in.zero) * j->in.scale;
    }
    return round_within(sum / j->divisor / j->out.scale + (float)j->out.zero, j->out.min,
                        j->out.max);
}

static void average_pool_codes(uint8_t *y, const ptq_taps *taps, float divisor,
                               const ptq_coding *in, const ptq_coding *out)
{
    store_codes(y, taps->channels, 0, averaged, &(average_job){*taps, divisor, *in, *out});
}

void ptq_avx2_enter_codes(ptq_vector_kernels *kernels)
{
    kernels->quantize = quantize;
    kernels->dequantize = dequantize;
    kernels->look_up = look_up;
    kernels->add_codes = add_codes;
    kernels->add_codes_fixed = add_codes_fixed;
    kernels->multiply_codes = multiply_codes;
    kernels->sum_codes = sum_codes;
    kernels->max_pool_codes = max_pool_codes;
    kernels->average_pool_codes = average_pool_codes;
}
