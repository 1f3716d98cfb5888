/* Decoding, turning and resizing images, with the results that Pillow gives. */
#ifndef PTQ_DATA_IMAGES_IMAGE_H
#define PTQ_DATA_IMAGES_IMAGE_H

#include "base/arena.h"
#include "config/image_options.h"

typedef struct ptq_image_size {
    size_t height, width;
} ptq_image_size;

/* By to / from, rounding down as torchvision does. */
ptq_image_size ptq_image_size_scaled(ptq_image_size size, size_t to, size_t from);

/* A byte for each channel of each pixel, row by row: grey, or red, green and blue. */
typedef struct ptq_image {
    ptq_image_size size;
    size_t channels;
    uint8_t *pixels;
} ptq_image;

/* Refuses a size beyond the limit. */
ptq_status ptq_image_alloc(ptq_image *image, ptq_image_size size, size_t channels, ptq_arena *arena,
                           ptq_error *err);

/* Fails, saying what it is instead, unless the file starts as a JPEG or a PNG does. */
ptq_status ptq_image_identify(ptq_bytes file, ptq_error *err);

/* Gives the image upright, without its alpha channel. */
ptq_status ptq_image_decode(ptq_bytes file, ptq_arena *arena, ptq_image *image, ptq_error *err);

/* In place. */
void ptq_image_make_grey(ptq_image *image);

/* Resizes the image to `size` and keeps the centre of that, of `crop`, which is no larger. */
ptq_status ptq_image_resize(ptq_image *image, ptq_image_size size, ptq_image_size crop,
                            ptq_image_filter filter, ptq_arena *arena, ptq_error *err);

/* Puts the image in the middle of a grey one of `size`, which is no smaller. An odd pixel of the
 * border goes to the right or the bottom. */
ptq_status ptq_image_pad(ptq_image *image, ptq_image_size size, uint8_t level, ptq_arena *arena,
                         ptq_error *err);

/* Where a side of `length` starts once it is cropped or padded to `kept`: below 0 for a crop. */
double ptq_image_offset(size_t length, size_t kept);

/* At a quality for people to look at. */
ptq_status ptq_jpeg_encode(const ptq_image *image, ptq_arena *arena, ptq_bytes *file,
                           ptq_error *err);

/* The parts of ptq_image_decode. Each gives the image as stored, and its EXIF orientation. */
ptq_status ptq_jpeg_decode(ptq_bytes file, ptq_arena *arena, ptq_image *image, int *orientation,
                           ptq_error *err);
ptq_status ptq_png_decode(ptq_bytes file, ptq_arena *arena, ptq_image *image, int *orientation,
                          ptq_error *err);

/* From 1, upright, to 8; and 1 where `exif`, which starts at its TIFF header, has none. */
int ptq_exif_orientation(ptq_bytes exif);

#endif
