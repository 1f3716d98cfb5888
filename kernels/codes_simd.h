/* The vector loops over codes, written once for any vector width. The file that includes this has
 * included its code_lanes.h. */
#ifndef PTQ_KERNELS_CODES_SIMD_H
#define PTQ_KERNELS_CODES_SIMD_H

#include "kernels/vector.h"

INLINE size_t lanes_left(size_t at, size_t count)
{
    return count - at < LANES ? count - at : LANES;
}

INLINE floats steps_from(ints codes, int32_t zero)
{
    return to_floats(codes - zero);
}

/* Gives `lanes` codes from `at` on, less the zero point. They may still lie outside their range. */
typedef ints code_source(const void *job, size_t at, size_t lanes);

INLINE bytes to_codes(const ints four[4], ptq_coding c)
{
    return smaller_bytes(larger_bytes(narrow(four, c.zero), splat_byte(c.min)), splat_byte(c.max)) ^
           c.flip;
}

INLINE void store_codes(uint8_t *y, size_t count, ptq_coding coding, code_source *source,
                        const void *job)
{
    ints four[4] = {{0}};
    bytes codes;
    size_t i = 0;

    for (; i + BYTES <= count; i += BYTES) {
        ints whole[4];

        UNROLLED
        for (size_t v = 0; v < 4; v++)
            whole[v] = source(job, i + v * LANES, LANES);

        const bytes narrowed = to_codes(whole, coding);
        memcpy(y + i, &narrowed, BYTES);
    }
    if (i == count)
        return;
    ROLLED
    for (size_t at = i; at < count; at += LANES)
        four[(at - i) / LANES] = source(job, at, lanes_left(at, count));
    codes = to_codes(four, coding);
    copy_bytes(y + i, (const uint8_t *)&codes, count - i);
}

INLINE ints nearest_code(floats steps)
{
    return nearest_up_to(steps, splat(INT16_MAX));
}

/* The bounds are whole, and with the zero point within uint8. */
INLINE ptq_coding coding_within(ptq_bounds steps, int32_t zero)
{
    return (ptq_coding){.zero = zero,
                        .min = (uint8_t)((int32_t)steps.min + zero),
                        .max = (uint8_t)((int32_t)steps.max + zero)};
}

typedef struct quantize_job {
    const float *x;
    float scale, inverse;
} quantize_job;

INLINE ints divided(const void *job, size_t at, size_t lanes)
{
    const quantize_job *j = job;

    return nearest_code((floats)load_words(j->x + at, lanes) / j->scale);
}

/* Markstein's correction makes a product with the inverse the correctly rounded quotient. What
 * overflows becomes NaN, and so the least code: hence the limit above alone. */
INLINE ints corrected(const void *job, size_t at, size_t lanes)
{
    const quantize_job *j = job;
    const floats x = smaller(splat(j->scale * 1024), (floats)load_words(j->x + at, lanes));
    const floats near = x * j->inverse;

    return nearest_code(
        multiply_add(multiply_add(near, splat(-j->scale), x), splat(j->inverse), near));
}

INLINE ints multiplied_by_inverse(const void *job, size_t at, size_t lanes)
{
    const quantize_job *j = job;

    return nearest_code((floats)load_words(j->x + at, lanes) * j->inverse);
}

static void quantize(uint8_t *y, const float *x, size_t count, const ptq_coding *coding)
{
    const quantize_job job = {x, coding->scale, 1 / coding->scale};

    if (job.scale > 0x1p-60F && job.scale < 0x1p60F)
        store_codes(y, count, *coding, corrected, &job);
    else
        store_codes(y, count, *coding, divided, &job);
}

static void quantize_by(uint8_t *y, const float *x, size_t count, float inverse,
                        const ptq_coding *coding)
{
    store_codes(y, count, *coding, multiplied_by_inverse, &(quantize_job){x, .inverse = inverse});
}

INLINE void dequantize_lanes(float *y, const uint8_t *x, size_t lanes, ptq_coding c)
{
    store_words(y, (words)(steps_from(load_codes(x, lanes) ^ c.flip, c.zero) * c.scale), lanes);
}

static void dequantize(float *y, const uint8_t *x, size_t count, const ptq_coding *coding)
{
    const ptq_coding c = *coding;
    size_t i = 0;

    for (; i + LANES <= count; i += LANES)
        dequantize_lanes(y + i, x + i, LANES, c);
    if (i < count)
        dequantize_lanes(y + i, x + i, count - i, c);
}

static void look_up(uint8_t *y, const uint8_t *x, size_t count, const uint8_t table[restrict 256])
{
    size_t i = 0;

    for (; i + BYTES <= count; i += BYTES) {
        const bytes found = look_up_bytes(table, load_bytes(x + i));

        memcpy(y + i, &found, BYTES);
    }
    for (; i < count; i++)
        y[i] = table[x[i]];
}

typedef struct add_job {
    const uint8_t *a, *b;
    ptq_code_sum sum;
} add_job;

INLINE ints added(const void *job, size_t at, size_t lanes)
{
    const add_job *j = job;
    const floats a = to_floats(load_codes(j->a + at, lanes));
    const floats b = to_floats(load_codes(j->b + at, lanes));
    const floats rest = multiply_add(b, splat(j->sum.b_factor), splat(j->sum.offset));

    return nearest_code(multiply_add(a, splat(j->sum.a_factor), rest));
}

static void add_codes(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                      const ptq_code_sum *sum)
{
    store_codes(y, count, coding_within(sum->codes, 0), added, &(add_job){a, b, *sum});
}

typedef struct fixed_job {
    const uint8_t *a, *b;
    ptq_fixed_sum sum;
} fixed_job;

INLINE ints added_fixed(const void *job, size_t at, size_t lanes)
{
    const fixed_job *j = job;
    const ptq_fixed_sum s = j->sum;

    return (load_codes(j->a + at, lanes) * s.a_factor + load_codes(j->b + at, lanes) * s.b_factor +
            s.offset) >>
           s.shift;
}

static void add_codes_fixed(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                            const ptq_fixed_sum *sum)
{
    store_codes(y, count, (ptq_coding){0, sum->codes.zero, sum->codes.min, sum->codes.max, 0},
                added_fixed, &(fixed_job){a, b, *sum});
}

typedef struct multiply_job {
    const uint8_t *a, *b;
    ptq_code_product product;
} multiply_job;

INLINE ints multiplied(const void *job, size_t at, size_t lanes)
{
    const multiply_job *j = job;
    const ptq_code_product p = j->product;
    const floats exact = steps_from(load_codes(j->a + at, lanes), p.a_zero) *
                         steps_from(load_codes(j->b + at, lanes), p.b_zero);

    return nearest_code(exact * p.factor + p.offset);
}

static void multiply_codes(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                           const ptq_code_product *product)
{
    store_codes(y, count, coding_within(product->codes, product->zero), multiplied,
                &(multiply_job){a, b, *product});
}

INLINE void sum_lanes(uint32_t *sums, const uint8_t *x, size_t pixels, size_t channels,
                      size_t vectors, size_t lanes)
{
    words totals[4] = {{0}};

    for (size_t pixel = 0; pixel < pixels; pixel++)
        for (size_t v = 0; v < vectors; v++)
            totals[v] += (words)load_codes(x + pixel * channels + v * LANES, lanes);
    for (size_t v = 0; v < vectors; v++)
        store_words(sums + v * LANES, totals[v], lanes);
}

static void sum_codes(uint32_t *sums, const uint8_t *x, size_t pixels, size_t channels)
{
    size_t c = 0;

    for (; c + BYTES <= channels; c += BYTES)
        sum_lanes(sums + c, x + c, pixels, channels, 4, LANES);
    for (; c < channels; c += LANES)
        sum_lanes(sums + c, x + c, pixels, channels, 1, lanes_left(c, channels));
}

/* The last vector overlaps the one before it. */
static void max_pool_codes(uint8_t *y, const ptq_taps *taps, uint8_t flip)
{
    const ptq_taps t = *taps;

    if (t.channels < BYTES) {
        ptq_scalar_max_pool_codes(y, taps, flip);
        return;
    }
    for (size_t done = 0; done < t.channels; done += BYTES) {
        const size_t at = done + BYTES <= t.channels ? done : t.channels - BYTES;
        bytes most = {0};

        for (size_t tap = 0; tap < t.count; tap++)
            most = larger_bytes(most, load_bytes((const uint8_t *)t.pixels[tap] + at) ^ flip);
        most ^= flip;
        memcpy(y + at, &most, BYTES);
    }
}

typedef struct average_job {
    ptq_taps taps;
    float divisor;
    ptq_coding in, out;
} average_job;

INLINE ints averaged(const void *job, size_t at, size_t lanes)
{
    const average_job *j = job;
    floats sum = {0};

    for (size_t tap = 0; tap < j->taps.count; tap++) {
        const uint8_t *x = j->taps.pixels[tap];

        sum += steps_from(load_codes(x + at, lanes), j->in.zero) * j->in.scale;
    }
    return nearest_code(sum / j->divisor / j->out.scale + (float)j->out.zero);
}

static void average_pool_codes(uint8_t *y, const ptq_taps *taps, float divisor,
                               const ptq_coding *in, const ptq_coding *out)
{
    store_codes(y, taps->channels, (ptq_coding){.min = out->min, .max = out->max}, averaged,
                &(average_job){*taps, divisor, *in, *out});
}

INLINE void enter_codes(ptq_vector_kernels *kernels)
{
    kernels->quantize = quantize;
    kernels->quantize_by = quantize_by;
    kernels->dequantize = dequantize;
    kernels->look_up = look_up;
    kernels->add_codes = add_codes;
    kernels->add_codes_fixed = add_codes_fixed;
    kernels->multiply_codes = multiply_codes;
    kernels->sum_codes = sum_codes;
    kernels->max_pool_codes = max_pool_codes;
    kernels->average_pool_codes = average_pool_codes;
}

#endif
