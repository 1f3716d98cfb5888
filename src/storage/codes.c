#include "storage/codes.h"

#include "storage/grid.h"
#include "tensor/convert.h"

#include <float.h>
#include <math.h>

/* Neighbouring elements that share one scale (step 0), or take one each in turn (step 1). */
typedef struct chunk {
    size_t first, count;
    const float *scales;
    const int32_t *zeros;
    size_t step;
} chunk;

typedef struct conversion {
    const ptq_qtype *type;
    float *reals;
    void *codes;
} conversion;

typedef void (*chunk_converter)(const conversion *job, chunk part);

/* Every kind of type is a grid of blocks. */
static size_t block_length(const ptq_qtype *type, const ptq_shape *shape, int axis)
{
    if (type->kind == PTQ_PER_AXIS && axis == type->axis)
        return 1;
    if (type->kind == PTQ_PER_BLOCK && type->block[axis])
        return (size_t)type->block[axis];
    return (size_t)shape->dims[axis];
}

/* The first scale of a row, which is one position on all the axes before `axis`. */
static size_t first_scale(const ptq_qtype *type, const ptq_shape *shape, int axis, size_t row)
{
    size_t index = 0;
    size_t stride = ptq_divide_up((size_t)shape->dims[axis], block_length(type, shape, axis));

    while (axis-- > 0) {
        const size_t extent = (size_t)shape->dims[axis], block = block_length(type, shape, axis);

        index += row % extent / block * stride;
        stride *= ptq_divide_up(extent, block);
        row /= extent;
    }
    return index;
}

static void convert_chunks(const conversion *job, const ptq_shape *shape, chunk_converter convert)
{
    const ptq_qtype *type = job->type;
    const size_t count = ptq_shape_count(shape);
    int axis = shape->rank - 1; /* becomes the last one along which the scale changes */

    while (axis >= 0 && block_length(type, shape, axis) >= (size_t)shape->dims[axis])
        axis--;
    if (axis < 0) {
        convert(job, (chunk){0, count, type->scales, type->zeros, 0});
        return;
    }

    const size_t row_length = ptq_shape_span(shape, axis, shape->rank);
    const size_t shared =
        block_length(type, shape, axis) * ptq_shape_span(shape, axis + 1, shape->rank);
    const size_t length = shared == 1 ? row_length : shared;
    for (size_t row = 0; row < count / row_length; row++) {
        size_t index = first_scale(type, shape, axis, row);

        for (size_t at = 0; at < row_length; at += length, index++)
            convert(job, (chunk){row * row_length + at, PTQ_MIN(length, row_length - at),
                                 type->scales + index, type->zeros + index, shared == 1});
    }
}

/* Truncating the result gives the steps from the zero point. Unlike round(), this vectorizes. */
static inline double biased_steps(float real, float scale, double least, double most)
{
    const double below_half = 0.49999999999999994;
    double steps = (double)real / scale;

    steps += copysign(below_half, steps);
    steps = steps < least ? least : steps;
    steps = steps > most ? most : steps;
    return isnan(steps) ? 0 : steps;
}

static void quantize_any(const conversion *job, chunk part)
{
    const ptq_qtype *type = job->type;

    for (size_t i = 0; i < part.count; i++) {
        const int64_t zero = part.zeros[i * part.step];
        const double steps = biased_steps(job->reals[part.first + i], part.scales[i * part.step],
                                          (double)(type->min - zero), (double)(type->max - zero));

        ptq_element_set_int(job->codes, type->storage, part.first + i, (int64_t)steps + zero);
    }
}

/* Inlined for each constant `step`. */
static inline void quantize_bytes_by(const conversion *job, chunk part, size_t step)
{
    const float *reals = job->reals + part.first;
    uint8_t *restrict codes = (uint8_t *)job->codes + part.first;
    const double min = (double)job->type->min, max = (double)job->type->max;

    for (size_t i = 0; i < part.count; i++) {
        const int32_t zero = part.zeros[i * step];
        const double steps = biased_steps(reals[i], part.scales[i * step], min - zero, max - zero);

        codes[i] = (uint8_t)((int32_t)steps + zero);
    }
}

static void quantize_bytes(const conversion *job, chunk part)
{
    if (part.step)
        quantize_bytes_by(job, part, 1);
    else
        quantize_bytes_by(job, part, 0);
}

void ptq_quantize_tensor(const ptq_tensor *reals, const ptq_qtype *type, const ptq_tensor *codes)
{
    const conversion job = {type, reals->data, codes->data};
    const unsigned bits = ptq_dtypes[type->storage].bits;
    const size_t count = ptq_tensor_count(reals);

    if (!count)
        return;
    if (bits == 4)
        ((uint8_t *)codes->data)[(count - 1) / 2] = 0; /* an odd count leaves a spare nibble */
    convert_chunks(&job, &reals->shape, bits == 8 ? quantize_bytes : quantize_any);
}

static void dequantize_any(const conversion *job, chunk part)
{
    for (size_t i = 0; i < part.count; i++) {
        const int64_t code = ptq_element_int(job->codes, job->type->storage, part.first + i);

        job->reals[part.first + i] =
            (float)(code - part.zeros[i * part.step]) * part.scales[i * part.step];
    }
}

static inline void dequantize_bytes_by(const conversion *job, chunk part, size_t step)
{
    const uint8_t *codes = (const uint8_t *)job->codes + part.first;
    float *restrict reals = job->reals + part.first;
    const int32_t sign = job->type->storage == PTQ_I8 ? 0x80 : 0;

    for (size_t i = 0; i < part.count; i++)
        reals[i] = (float)((codes[i] ^ sign) - sign - part.zeros[i * step]) * part.scales[i * step];
}

static void dequantize_bytes(const conversion *job, chunk part)
{
    if (part.step)
        dequantize_bytes_by(job, part, 1);
    else
        dequantize_bytes_by(job, part, 0);
}

void ptq_dequantize_tensor(const ptq_tensor *codes, const ptq_qtype *type, const ptq_tensor *reals)
{
    const conversion job = {type, reals->data, codes->data};

    if (ptq_tensor_count(codes))
        convert_chunks(&job, &codes->shape,
                       ptq_dtypes[type->storage].bits == 8 ? dequantize_bytes : dequantize_any);
}

/* Works from the end of the range that loses less to rounding. */
static double zero_point(double min, double max, double scale, double low, double high)
{
    const bool from_low = fabs(low) + fabs(min / scale) < fabs(high) + fabs(max / scale);

    return fmin(fmax(round(from_low ? low - min / scale : high - max / scale), low), high);
}

void ptq_round_to_steps(float *to, const float *from, size_t count, float scale, float least,
                        float most)
{
    const float per_scale = 1 / scale;

    for (size_t i = 0; i < count; i++) {
        const float steps = from[i] * per_scale, above = PTQ_MAX(steps, least);

        to[i] = ptq_round_small(PTQ_MIN(above, most)) * scale;
    }
}

void ptq_fake_quantize_values(float *to, const float *from, size_t count, const ptq_qtype *type)
{
    ptq_round_to_steps(to, from, count, type->scales[0], (float)(type->min - type->zeros[0]),
                       (float)(type->max - type->zeros[0]));
}

void ptq_qtype_fit(ptq_qtype *type, size_t index, double min, double max, bool symmetric)
{
    const double least_width = 1e-6;
    /* Zero points are held as int32, so uint32 uses its lower half. */
    const double low = (double)type->min, high = (double)PTQ_MIN(type->max, INT32_MAX);
    double scale, zero;

    min = fmax(fmin(min, 0), -FLT_MAX);
    max = fmin(fmax(max, 0), FLT_MAX);
    if (max - min <= least_width) {
        min = fmin(min, -least_width / 2);
        max = fmax(max, least_width / 2);
    }
    if (symmetric) {
        zero = ceil((low + high) / 2);
        scale = fmax(-min, max) / fmax(high - zero, 1);
    } else {
        scale = (max - min) / (high - low);
        zero = zero_point(min, max, scale, low, high);
    }
    type->scales[index] = (float)fmin(scale, FLT_MAX);
    type->zeros[index] = (int32_t)zero;
}
