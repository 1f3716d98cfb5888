#include "data/images/image.h"

#include "base/limits.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

/* libjpeg reports a failure by calling a function that must not return. */
typedef struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    ptq_status status;
    ptq_error *err;
} decoder;

static void on_error(j_common_ptr jpeg)
{
    decoder *self = jpeg->client_data;
    char cause[JMSG_LENGTH_MAX];

    jpeg->err->format_message(jpeg, cause);
    self->status =
        jpeg->err->msg_code == JERR_OUT_OF_MEMORY
            ? ptq_no_memory(self->err)
            : ptq_fail(self->err, PTQ_ERR_DATA,
                       "it is damaged or truncated (%s); copy it again, or remove it", cause);
    longjmp(self->escape, 1);
}

/* Cameras write files with small faults, which every viewer shows. But where a file is cut off,
 * libjpeg would only warn, and fill the rest with grey. */
static void on_message(j_common_ptr jpeg, int level)
{
    if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    decoder *self = jpeg->client_data;

    if (self->jpeg.input_scan_number <= PTQ_MOST_JPEG_SCANS)
        return;
    self->status = ptq_fail(self->err, PTQ_ERR_DATA, "it has more than %d scans; save it again",
                            PTQ_MOST_JPEG_SCANS);
    longjmp(self->escape, 1);
}

static int find_orientation(const struct jpeg_decompress_struct *jpeg)
{
    static const char heading[] = "Exif\0";

    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length >= sizeof heading &&
            memcmp(marker->data, heading, sizeof heading) == 0)
            return ptq_exif_orientation(
                (ptq_bytes){marker->data + sizeof heading, marker->data_length - sizeof heading});
    return 1;
}

/* In place. Files hold 255 for no ink, as Photoshop's always have. */
static void inks_to_rgb(ptq_image *image)
{
    for (size_t i = 0; i < image->size.height * image->size.width; i++) {
        const uint8_t *inks = image->pixels + 4 * i;
        const unsigned light = inks[3];

        for (size_t channel = 0; channel < 3; channel++)
            image->pixels[3 * i + channel] = (uint8_t)((inks[channel] * light + 127) / 255);
    }
    image->channels = 3;
}

static ptq_status decode(decoder *self, ptq_bytes file, ptq_arena *arena, ptq_image *image,
                         int *orientation)
{
    struct jpeg_decompress_struct *jpeg = &self->jpeg;

    if (setjmp(self->escape))
        return self->status;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &self->progress;
    jpeg_mem_src(jpeg, file.data, file.size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    *orientation = find_orientation(jpeg);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        ERREXIT(jpeg, JERR_BAD_J_COLORSPACE);
    PTQ_TRY(ptq_image_alloc(image, (ptq_image_size){jpeg->image_height, jpeg->image_width},
                            (size_t)jpeg->num_components, arena, self->err));
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = image->pixels + jpeg->output_scanline * image->size.width * image->channels;

        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (jpeg->out_color_space == JCS_CMYK)
        inks_to_rgb(image);
    return PTQ_OK;
}

ptq_status ptq_jpeg_decode(ptq_bytes file, ptq_arena *arena, ptq_image *image, int *orientation,
                           ptq_error *err)
{
    decoder self = {.progress.progress_monitor = on_progress, .err = err};

    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;

    const ptq_status status = decode(&self, file, arena, image, orientation);
    jpeg_destroy_decompress(&self.jpeg);
    return status;
}

typedef struct encoder {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    uint8_t *data;
    unsigned long size;
} encoder;

static void on_encoder_error(j_common_ptr jpeg)
{
    longjmp(((encoder *)jpeg->client_data)->escape, 1);
}

/* Only an allocation can fail. */
static bool encode(encoder *self, const ptq_image *image)
{
    enum { QUALITY = 80 };
    struct jpeg_compress_struct *jpeg = &self->jpeg;

    if (setjmp(self->escape))
        return false;
    jpeg_create_compress(jpeg);
    jpeg_mem_dest(jpeg, &self->data, &self->size);
    jpeg->image_width = (JDIMENSION)image->size.width;
    jpeg->image_height = (JDIMENSION)image->size.height;
    jpeg->input_components = (int)image->channels;
    jpeg->in_color_space = image->channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, QUALITY, TRUE);
    jpeg_start_compress(jpeg, TRUE);
    while (jpeg->next_scanline < jpeg->image_height) {
        JSAMPROW row = image->pixels + jpeg->next_scanline * image->size.width * image->channels;

        jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
    return true;
}

ptq_status ptq_jpeg_encode(const ptq_image *image, ptq_arena *arena, ptq_bytes *file,
                           ptq_error *err)
{
    /* Room for the worst case, as libjpeg-turbo reckons it, so that the library adds none. */
    encoder self = {
        .size =
            3 * ptq_round_up(image->size.width, 16) * ptq_round_up(image->size.height, 16) + 2048};

    PTQ_NEW(self.data, arena, self.size, err);
    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_encoder_error;

    const bool whole = encode(&self, image);
    jpeg_destroy_compress(&self.jpeg);
    *file = (ptq_bytes){self.data, self.size};
    return whole ? PTQ_OK : ptq_no_memory(err);
}
