#include "data/images/image.h"

#include "base/limits.h"

#include <string.h>

ptq_status ptq_image_alloc(ptq_image *image, ptq_image_size size, size_t channels, ptq_arena *arena,
                           ptq_error *err)
{
    size_t count;

    if (!ptq_size_mul(size.height, size.width, &count) || count > PTQ_MOST_IMAGE_PIXELS)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%zu by %zu pixels are more than the limit of %d; use a smaller image",
                        size.width, size.height, PTQ_MOST_IMAGE_PIXELS);
    *image = (ptq_image){.size = size, .channels = channels};
    PTQ_NEW(image->pixels, arena, count * channels, err);
    return PTQ_OK;
}

ptq_image_size ptq_image_size_scaled(ptq_image_size size, size_t to, size_t from)
{
    return (ptq_image_size){PTQ_MAX(size.height * to / from, 1),
                            PTQ_MAX(size.width * to / from, 1)};
}

static bool starts_with(ptq_bytes file, const char *magic)
{
    return file.size >= strlen(magic) && memcmp(file.data, magic, strlen(magic)) == 0;
}

static bool is_png(ptq_bytes file)
{
    return starts_with(file, "\x89PNG");
}

ptq_status ptq_image_identify(ptq_bytes file, ptq_error *err)
{
    if (is_png(file) || starts_with(file, "\xff\xd8\xff"))
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA, "it is not a JPEG or PNG image; convert or remove it");
}

/* Orientations 1 to 4 mirror the stored image, and 5 to 8 also swap its axes. */
static ptq_status turn_upright(ptq_image *image, int orientation, ptq_arena *arena, ptq_error *err)
{
    const ptq_image stored = *image;
    const size_t height = stored.size.height, width = stored.size.width;
    const bool swaps = orientation >= 5;
    const bool mirrors_x = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool mirrors_y =
        orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    const uint8_t *from = stored.pixels;

    PTQ_TRY(ptq_image_alloc(image, swaps ? (ptq_image_size){width, height} : stored.size,
                            stored.channels, arena, err));
    for (size_t row = 0; row < height; row++)
        for (size_t column = 0; column < width; column++) {
            const size_t y = mirrors_y ? height - 1 - row : row;
            const size_t x = mirrors_x ? width - 1 - column : column;
            uint8_t *to =
                image->pixels + (swaps ? x * height + y : y * width + x) * stored.channels;

            for (size_t channel = 0; channel < stored.channels; channel++)
                to[channel] = *from++;
        }
    return PTQ_OK;
}

ptq_status ptq_image_decode(ptq_bytes file, ptq_arena *arena, ptq_image *image, ptq_error *err)
{
    int orientation = 1;

    PTQ_TRY(ptq_image_identify(file, err));
    PTQ_TRY(
        (is_png(file) ? ptq_png_decode : ptq_jpeg_decode)(file, arena, image, &orientation, err));
    return orientation == 1 ? PTQ_OK : turn_upright(image, orientation, arena, err);
}

void ptq_image_make_grey(ptq_image *image)
{
    const size_t count = image->channels == 3 ? image->size.height * image->size.width : 0;

    /* The luma of ITU-R BT.601, in 16 bits. */
    for (size_t i = 0; i < count; i++) {
        const uint8_t *rgb = image->pixels + 3 * i;

        image->pixels[i] =
            (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16);
    }
    image->channels = 1;
}
