#include "kernels/statistics.h"

#include <immintrin.h>

enum { LANES = 8 };

/* Few enough rows that they stay in the first cache while their columns are walked. */
enum { ROW_BLOCK = 8 };

static inline void add_block(ptq_column_totals totals, const float *x, size_t rows, size_t width)
{
    for (size_t i = 0; i + LANES <= width; i += LANES) {
        __m256 min = _mm256_loadu_ps(totals.min + i), max = _mm256_loadu_ps(totals.max + i);
        __m256 sum = _mm256_loadu_ps(totals.sum + i), squares = _mm256_loadu_ps(totals.squares + i);

        for (size_t row = 0; row < rows; row++) {
            const __m256 value = _mm256_loadu_ps(x + row * width + i);

            min = _mm256_min_ps(value, min);
            max = _mm256_max_ps(value, max);
            sum = _mm256_add_ps(sum, value);
            squares = _mm256_add_ps(squares, _mm256_mul_ps(value, value));
        }
        _mm256_storeu_ps(totals.min + i, min);
        _mm256_storeu_ps(totals.max + i, max);
        _mm256_storeu_ps(totals.sum + i, sum);
        _mm256_storeu_ps(totals.squares + i, squares);
    }
}

static void add_rows(ptq_column_totals totals, const float *x, size_t rows, size_t width)
{
    size_t row = 0;

    for (; row + ROW_BLOCK <= rows; row += ROW_BLOCK)
        add_block(totals, x + row * width, ROW_BLOCK, width);
    if (row < rows)
        add_block(totals, x + row * width, rows - row, width);
    if (width % LANES)
        ptq_add_columns(totals, x, rows, width, width - width % LANES);
}

static inline unsigned outside(__m256 least, __m256 most, __m256 low, __m256 high)
{
    return (unsigned)_mm256_movemask_ps(
        _mm256_or_ps(_mm256_cmp_ps(least, low, _CMP_LT_OQ), _mm256_cmp_ps(most, high, _CMP_GT_OQ)));
}

static size_t find_outside(const float *x, size_t count, float low, float high)
{
    enum { STRIDE = 8 * LANES };
    const __m256 lows = _mm256_set1_ps(low), highs = _mm256_set1_ps(high);
    size_t i = 0;

    for (; i + STRIDE <= count; i += STRIDE) {
        __m256 least = lows, most = highs;

        for (size_t k = 0; k < STRIDE; k += LANES) {
            least = _mm256_min_ps(_mm256_loadu_ps(x + i + k), least);
            most = _mm256_max_ps(_mm256_loadu_ps(x + i + k), most);
        }
        if (outside(least, most, lows, highs))
            break;
    }
    for (; i + LANES <= count; i += LANES) {
        const __m256 value = _mm256_loadu_ps(x + i);
        const unsigned found = outside(value, value, lows, highs);

        if (found)
            return i + (size_t)__builtin_ctz(found);
    }
    return i + ptq_statistics_scalar.find_outside(x + i, count - i, low, high);
}

/* Writes four lanes, of which those in `mask` come first. Returns the place after them. */
static inline int32_t *append_lanes(int32_t *to, __m128i lanes, unsigned mask)
{
    static const int32_t orders[16][4] = {
        {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3},
    };
    const __m128i order = _mm_loadu_si128((const __m128i *)orders[mask]);

    _mm_storeu_ps((float *)to, _mm_permutevar_ps(_mm_castsi128_ps(lanes), order));
    return to + __builtin_popcount(mask);
}

static size_t list_bins(const float *x, size_t count, float low, float high, int32_t *bins)
{
    const __m256 lows = _mm256_set1_ps(low), highs = _mm256_set1_ps(high);
    const __m256i first = _mm256_set1_epi32(PTQ_FIRST_BIN),
                  last = _mm256_set1_epi32(PTQ_HISTOGRAM_BINS - 1);
    const __m256i side = _mm256_set1_epi32(PTQ_HISTOGRAM_BINS);
    int32_t *next = bins;
    size_t i = 0;

    for (; i + LANES <= count; i += LANES) {
        const __m256 value = _mm256_loadu_ps(x + i);
        const __m256i bits = _mm256_castps_si256(value);
        const __m256i top = _mm256_srli_epi32(_mm256_slli_epi32(bits, 1), PTQ_BIN_SHIFT + 1);
        const __m256i bin = _mm256_min_epi32(_mm256_sub_epi32(top, first), last);
        const __m256i sided =
            _mm256_add_epi32(bin, _mm256_and_si256(_mm256_srai_epi32(bits, 31), side));
        const __m256 within = _mm256_and_ps(_mm256_cmp_ps(value, lows, _CMP_GE_OQ),
                                            _mm256_cmp_ps(value, highs, _CMP_LE_OQ));
        const unsigned listed =
            (unsigned)_mm256_movemask_ps(_mm256_andnot_ps(_mm256_castsi256_ps(bin), within));

        next = append_lanes(next, _mm256_castsi256_si128(sided), listed % 16);
        next = append_lanes(next, _mm256_extracti128_si256(sided, 1), listed / 16);
    }
    return (size_t)(next - bins) +
           ptq_statistics_scalar.list_bins(x + i, count - i, low, high, next);
}

const ptq_statistics_kernels ptq_statistics_avx2 = {add_rows, find_outside, list_bins};
