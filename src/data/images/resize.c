/* A filter that widens as the image shrinks, so that no pixel is skipped. As in Pillow, it runs
 * along the rows first, in fixed point, and each pass rounds to bytes. */
#include "data/images/image.h"

#include <math.h>
#include <string.h>

/* A byte times a weight, which may pass 1, fits in 31 bits. */
enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1) };

/* The source pixels that make one pixel of the result, along one axis. */
typedef struct span {
    size_t first, count;
    int32_t *weights;
} span;

static double filter_at(ptq_image_filter filter, double distance)
{
    const double x = fabs(distance);

    if (filter == PTQ_FILTER_BILINEAR)
        return fmax(1 - x, 0);
    if (x < 1) /* Catmull-Rom */
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

static ptq_status weigh(span *out, double centre, double stretch, size_t length,
                        ptq_image_filter filter, ptq_arena *arena, ptq_error *err)
{
    const double reach = (filter == PTQ_FILTER_BICUBIC ? 2 : 1) * stretch;
    double total = 0;

    out->first = (size_t)fmax(centre - reach + 0.5, 0);
    out->count = (size_t)fmin(centre + reach + 0.5, (double)length) - out->first;
    PTQ_NEW(out->weights, arena, out->count, err);

    const double start = (double)out->first + 0.5 - centre;
    for (size_t i = 0; i < out->count; i++)
        total += filter_at(filter, (start + (double)i) / stretch);
    for (size_t i = 0; i < out->count; i++)
        out->weights[i] = (int32_t)lround(filter_at(filter, (start + (double)i) / stretch) / total *
                                          (1 << WEIGHT_BITS));
    return PTQ_OK;
}

/* As torchvision rounds a crop, and Ultralytics a border. */
double ptq_image_offset(size_t length, size_t kept)
{
    const double half = ((double)kept - (double)length) / 2;

    return half < 0 ? nearbyint(half) : floor(half);
}

/* For the `kept` pixels in the middle of an axis whose `length` becomes `resized`. */
static ptq_status plan_axis(size_t length, size_t resized, size_t kept, ptq_image_filter filter,
                            ptq_arena *arena, span **spans, ptq_error *err)
{
    const double scale = (double)length / (double)resized;
    const double margin = -ptq_image_offset(resized, kept);

    PTQ_NEW(*spans, arena, kept, err);
    for (size_t i = 0; i < kept; i++)
        PTQ_TRY(weigh(&(*spans)[i], (margin + (double)i + 0.5) * scale, fmax(scale, 1), length,
                      filter, arena, err));
    return PTQ_OK;
}

static uint8_t to_byte(int32_t sum)
{
    return (uint8_t)PTQ_MIN(PTQ_MAX(sum + HALF, 0) >> WEIGHT_BITS, UINT8_MAX);
}

static inline void resize_row(uint8_t *to, const uint8_t *row, const span *columns, size_t width,
                              size_t channels)
{
    for (const span *column = columns; column < columns + width; column++) {
        const uint8_t *from = row + column->first * channels;
        int32_t sums[3] = {0};

        for (size_t i = 0; i < column->count; i++)
            for (size_t channel = 0; channel < channels; channel++)
                sums[channel] += from[i * channels + channel] * column->weights[i];
        for (size_t channel = 0; channel < channels; channel++)
            *to++ = to_byte(sums[channel]);
    }
}

static void blend_rows(uint8_t *to, const uint8_t *rows, const span *row, size_t size,
                       int32_t *restrict sums)
{
    for (size_t at = 0; at < size; at++)
        sums[at] = 0;
    for (size_t i = 0; i < row->count; i++)
        for (size_t at = 0; at < size; at++)
            sums[at] += rows[i * size + at] * row->weights[i];
    for (size_t at = 0; at < size; at++)
        to[at] = to_byte(sums[at]);
}

ptq_status ptq_image_resize(ptq_image *image, ptq_image_size size, ptq_image_size crop,
                            ptq_image_filter filter, ptq_arena *arena, ptq_error *err)
{
    const ptq_image source = *image;
    const size_t channels = source.channels, row_size = crop.width * channels;
    span *rows, *columns;
    ptq_image narrowed;
    int32_t *sums;

    PTQ_TRY(ptq_image_alloc(image, crop, channels, arena, err));
    PTQ_TRY(plan_axis(source.size.height, size.height, crop.height, filter, arena, &rows, err));
    PTQ_TRY(plan_axis(source.size.width, size.width, crop.width, filter, arena, &columns, err));
    PTQ_NEW(sums, arena, row_size, err);

    const size_t top = rows[0].first,
                 end = rows[crop.height - 1].first + rows[crop.height - 1].count;
    PTQ_TRY(
        ptq_image_alloc(&narrowed, (ptq_image_size){end - top, crop.width}, channels, arena, err));
    for (size_t y = top; y < end; y++) {
        const uint8_t *from = source.pixels + y * source.size.width * channels;
        uint8_t *to = narrowed.pixels + (y - top) * row_size;

        /* With a constant for the channels, the compiler keeps the sums in registers. */
        if (channels == 3)
            resize_row(to, from, columns, crop.width, 3);
        else
            resize_row(to, from, columns, crop.width, 1);
    }
    for (size_t y = 0; y < crop.height; y++)
        blend_rows(image->pixels + y * row_size, narrowed.pixels + (rows[y].first - top) * row_size,
                   &rows[y], row_size, sums);
    return PTQ_OK;
}

ptq_status ptq_image_pad(ptq_image *image, ptq_image_size size, uint8_t level, ptq_arena *arena,
                         ptq_error *err)
{
    const ptq_image source = *image;
    const size_t top = (size_t)ptq_image_offset(source.size.height, size.height);
    const size_t left = (size_t)ptq_image_offset(source.size.width, size.width);
    const size_t channels = source.channels, row_size = source.size.width * channels;

    PTQ_TRY(ptq_image_alloc(image, size, channels, arena, err));
    memset(image->pixels, level, size.height * size.width * channels);
    for (size_t y = 0; y < source.size.height; y++)
        memcpy(image->pixels + ((top + y) * size.width + left) * channels,
               source.pixels + y * row_size, row_size);
    return PTQ_OK;
}
