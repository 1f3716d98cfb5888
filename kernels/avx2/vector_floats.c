#include "kernels/avx2/vector_lanes.h"
#include "kernels/vector.h"

#include <stdbool.h>

typedef __m256 floats;
typedef uint32_t bits __attribute__((vector_size(32)));

INLINE floats smaller(floats a, floats b)
{
    return _mm256_min_ps(a, b);
}

INLINE floats larger(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

INLINE floats multiply_then_add(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats square_root(floats x)
{
    return _mm256_sqrt_ps(x);
}

INLINE floats if_below(floats x, floats limit, floats below, floats otherwise)
{
    return _mm256_blendv_ps(otherwise, below, _mm256_cmp_ps(x, limit, _CMP_LT_OQ));
}

INLINE bool any_above(floats x, floats limit)
{
    return _mm256_movemask_ps(_mm256_cmp_ps(x, limit, _CMP_GT_OQ));
}

INLINE float largest_lane(floats x)
{
    x = larger(x, _mm256_permute2f128_ps(x, x, 1));
    x = larger(x, _mm256_permute_ps(x, _MM_SHUFFLE(1, 0, 3, 2)));
    return larger(x, _mm256_movehdup_ps(x))[0];
}

INLINE float sum_of_lanes(floats x)
{
    x += _mm256_permute2f128_ps(x, x, 1);
    x += _mm256_permute_ps(x, _MM_SHUFFLE(1, 0, 3, 2));
    return x[0] + x[1];
}

#include "kernels/functions_simd.h"
#include "kernels/step_errors_simd.h"

INLINE __m256 binary_lanes(__m256 a, __m256 b, ptq_binary kind)
{
    switch (kind) {
    case PTQ_BINARY_ADD:
        return a + b;
    case PTQ_BINARY_SUB:
        return a - b;
    case PTQ_BINARY_MUL:
        return a * b;
    case PTQ_BINARY_DIV:
        return a / b;
    case PTQ_BINARY_MIN:
        return _mm256_blendv_ps(_mm256_min_ps(a, b), a, _mm256_cmp_ps(a, a, _CMP_UNORD_Q));
    case PTQ_BINARY_MAX:
        return _mm256_blendv_ps(_mm256_max_ps(a, b), a, _mm256_cmp_ps(a, a, _CMP_UNORD_Q));
    default:
        return if_below(a, splat(0), a * b, a);
    }
}

INLINE void binary_step(float *y, const float *a, const float *b, size_t left, ptq_binary kind,
                        ptq_bounds bounds)
{
    const __m256 result = binary_lanes(load_floats(a, left), load_floats(b, left), kind);

    store_floats(y, clamp(result, splat(bounds.min), splat(bounds.max)), left);
}

static void binary(float *y, const float *a, const float *b, size_t count, ptq_binary wanted,
                   ptq_bounds bounds)
{
    const size_t whole = count - count % LANES;
    const bool clamps = bounds.min > -INFINITY || bounds.max < INFINITY;

#pragma GCC unroll 32
    for (ptq_binary kind = 0; kind < PTQ_BINARY_COUNT; kind++) {
        if (kind != wanted)
            continue;
#pragma GCC unroll 4
        for (size_t i = 0; !clamps && i < whole; i += LANES)
            store_floats(y + i,
                         binary_lanes(load_floats(a + i, LANES), load_floats(b + i, LANES), kind),
                         LANES);
#pragma GCC unroll 4
        for (size_t i = 0; clamps && i < whole; i += LANES)
            binary_step(y + i, a + i, b + i, LANES, kind, bounds);
        if (whole < count)
            binary_step(y + whole, a + whole, b + whole, count % LANES, kind, bounds);
    }
}

static void multiply_add(float *y, const float *x, const float *factors, const float *offsets,
                         size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        const size_t left = count - i;
        const __m256 product = load_floats(x + i, left) * load_floats(factors + i, left);

        store_floats(y + i, product + load_floats(offsets + i, left), left);
    }
}

static ptq_bounds extremes(const float *x, size_t count)
{
    __m256 min[2] = {splat(INFINITY), splat(INFINITY)}, max[2] = {-min[0], -min[1]};
    ptq_bounds found = {INFINITY, -INFINITY};
    size_t i = 0;

    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        for (size_t half = 0; half < 2; half++) {
            min[half] = _mm256_min_ps(_mm256_loadu_ps(x + i + half * LANES), min[half]);
            max[half] = _mm256_max_ps(_mm256_loadu_ps(x + i + half * LANES), max[half]);
        }
    }
    const __m256 least = _mm256_min_ps(min[0], min[1]), most = _mm256_max_ps(max[0], max[1]);
    for (int lane = 0; i && lane < LANES; lane++) {
        found.min = least[lane] < found.min ? least[lane] : found.min;
        found.max = most[lane] > found.max ? most[lane] : found.max;
    }
    for (; i < count; i++) {
        found.min = x[i] < found.min ? x[i] : found.min;
        found.max = x[i] > found.max ? x[i] : found.max;
    }
    return found;
}

INLINE double total_of(const __m256d parts[4])
{
    const __m256d sum = (parts[0] + parts[1]) + (parts[2] + parts[3]);

    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

static ptq_moments moments(const float *x, size_t count)
{
    __m256d sums[4] = {{0}}, squares[4] = {{0}};
    size_t i = 0;

    for (; i + 16 <= count; i += 16) {
        for (size_t part = 0; part < 4; part++) {
            const __m256d wide = _mm256_cvtps_pd(_mm_loadu_ps(x + i + 4 * part));

            sums[part] += wide;
            squares[part] = _mm256_fmadd_pd(wide, wide, squares[part]);
        }
    }
    ptq_moments total = {total_of(sums), total_of(squares)};
    for (; i < count; i++) {
        total.sum += x[i];
        total.squares += (double)x[i] * x[i];
    }
    return total;
}

static void accumulate(double *sums, double *squares, const float *x, size_t count)
{
    size_t i = 0;

    for (; i + 4 <= count; i += 4) {
        const __m256d wide = _mm256_cvtps_pd(_mm_loadu_ps(x + i));

        _mm256_storeu_pd(sums + i, _mm256_loadu_pd(sums + i) + wide);
        if (squares)
            _mm256_storeu_pd(squares + i, _mm256_loadu_pd(squares + i) + wide * wide);
    }
    for (; i < count; i++) {
        sums[i] += x[i];
        if (squares)
            squares[i] += (double)x[i] * x[i];
    }
}

/* The largest of the taps, or their mean, in `vectors` vectors of channels from `first` on. */
INLINE void pool_step(float *y, ptq_taps taps, size_t first, size_t vectors, size_t left,
                      const float *divisor)
{
    __m256 pooled[4];

    for (size_t v = 0; v < vectors; v++)
        pooled[v] = splat(divisor ? 0 : -INFINITY);
    for (size_t tap = 0; tap < taps.count; tap++) {
        for (size_t v = 0; v < vectors; v++) {
            const __m256 x = load_floats((const float *)taps.pixels[tap] + first + v * LANES, left);

            pooled[v] = divisor ? _mm256_add_ps(x, pooled[v]) : _mm256_max_ps(x, pooled[v]);
        }
    }
    for (size_t v = 0; v < vectors; v++) {
        if (divisor)
            pooled[v] /= *divisor;
        store_floats(y + first + v * LANES, pooled[v], left);
    }
}

INLINE void pool(float *y, ptq_taps taps, const float *divisor)
{
    size_t c = 0;

    for (; c + 4 * LANES <= taps.channels; c += 4 * LANES)
        pool_step(y, taps, c, 4, LANES, divisor);
    for (; c < taps.channels; c += LANES)
        pool_step(y, taps, c, 1, taps.channels - c, divisor);
}

static void max_pool(float *y, const ptq_taps *taps)
{
    pool(y, *taps, NULL);
}

static void average_pool(float *y, const ptq_taps *taps, float divisor)
{
    pool(y, *taps, &divisor);
}

void ptq_avx2_enter_floats(ptq_vector_kernels *kernels)
{
    kernels->unary = unary;
    kernels->softmax = softmax;
    kernels->step_errors = step_errors;
    kernels->binary = binary;
    kernels->multiply_add = multiply_add;
    kernels->extremes = extremes;
    kernels->moments = moments;
    kernels->accumulate = accumulate;
    kernels->max_pool = max_pool;
    kernels->average_pool = average_pool;
}
