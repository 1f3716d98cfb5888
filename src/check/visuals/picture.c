#include "check/visuals/picture.h"

#include "base/base64.h"

#include <math.h>

/* These bound the page's size. */
enum { LONGEST_SIDE = 384, LONGEST_MASK_SIDE = 160, MOST_BOXES = 200 };

static ptq_image_size shrunk(ptq_image_size size, size_t longest)
{
    const size_t own = PTQ_MAX(size.height, size.width);

    return own <= longest ? size : ptq_image_size_scaled(size, longest, own);
}

static ptq_status restore_pixels(const ptq_picture_source *source, ptq_arena *arena,
                                 ptq_image *image, ptq_error *err)
{
    const ptq_image_form *form = &source->port->form;
    const ptq_image_options *options = source->options;
    const ptq_image_size size = ptq_image_port_batch(source->port, source->inputs).size;
    const size_t pixels = size.height * size.width, channels = form->channels;
    float low = INFINITY, high = -INFINITY;
    ptq_tensor batch;

    PTQ_TRY(ptq_tensor_load(&source->inputs[source->port->input], PTQ_F32, arena, &batch, err));
    PTQ_TRY(ptq_image_alloc(image, size, channels, arena, err));

    const float *values = (const float *)batch.data + source->image * pixels * channels;
    for (size_t i = 0; !options && i < pixels * channels; i++) {
        low = PTQ_MIN(low, values[i]);
        high = PTQ_MAX(high, values[i]);
    }
    for (size_t c = 0; c < channels; c++) {
        const size_t to = options && options->channels == PTQ_CHANNELS_BGR ? channels - 1 - c : c;
        const double gain = options ? ptq_tuple_at(&options->std, c, 1) * options->divide
                                    : UINT8_MAX / ((double)high - low);
        const double shift =
            options ? ptq_tuple_at(&options->mean, c, 0) * options->divide : -low * gain;

        for (size_t i = 0; i < pixels; i++) {
            const double value = values[form->channels_last ? i * channels + c : c * pixels + i];

            image->pixels[i * channels + to] =
                (uint8_t)fmin(fmax(value * gain + shift + 0.5, 0), UINT8_MAX);
        }
    }
    return PTQ_OK;
}

static ptq_status add_boxes(const ptq_matching *matching, bool with_partners, ptq_arena *arena,
                            ptq_picture *picture, ptq_error *err)
{
    for (ptq_which_model model = 0; model < PTQ_BOTH_MODELS; model++) {
        const bool is_float = model == PTQ_FLOAT_MODEL;
        const ptq_detections *found = is_float ? &matching->of_float : &matching->of_quantized;
        const ptq_detection **partners =
            is_float ? matching->float_partners : matching->quantized_partners;

        for (size_t i = 0; i < found->count && picture->boxes.count < MOST_BOXES; i++)
            if ((partners[i] != NULL) == with_partners)
                PTQ_PUSH(picture->boxes, arena, err,
                         (ptq_drawn_box){found->items[i].box, found->items[i].score, is_float,
                                         with_partners, found->items[i].category});
    }
    return PTQ_OK;
}

static ptq_status add_mask(const ptq_overlay *overlay, ptq_arena *arena, ptq_picture *picture,
                           ptq_error *err)
{
    const ptq_image_size own = overlay->mask_size, size = shrunk(own, LONGEST_MASK_SIDE);
    char *digits;

    PTQ_NEW(digits, arena, size.height * size.width + 1, err);
    for (size_t y = 0; y < own.height; y++)
        for (size_t x = 0; x < own.width; x++) {
            char *to =
                &digits[y * size.height / own.height * size.width + x * size.width / own.width];

            *to = (char)PTQ_MAX(*to, '0' + overlay->mask[y * own.width + x]);
        }
    picture->mask = digits;
    picture->mask_width = size.width;
    return PTQ_OK;
}

ptq_status ptq_picture_draw(const ptq_picture_source *source, const ptq_overlay *overlay,
                            ptq_arena *scratch, ptq_arena *arena, ptq_picture *picture,
                            ptq_error *err)
{
    ptq_image image;
    ptq_bytes jpeg;

    PTQ_TRY(restore_pixels(source, scratch, &image, err));
    *picture = (ptq_picture){.width = image.size.width,
                             .height = image.size.height,
                             .found = overlay->found,
                             .lost = overlay->lost,
                             .added = overlay->added,
                             .iou = overlay->iou};

    const ptq_image_size size = shrunk(image.size, LONGEST_SIDE);
    PTQ_TRY(ptq_image_resize(&image, size, size, PTQ_FILTER_BILINEAR, scratch, err));
    PTQ_TRY(ptq_jpeg_encode(&image, scratch, &jpeg, err));
    PTQ_TRY_MEMORY(picture->jpeg = ptq_base64_encode(jpeg, arena), err);
    if (overlay->mask)
        return add_mask(overlay, arena, picture, err);
    /* Where there are too many, those that differ go first. */
    PTQ_TRY(add_boxes(&overlay->boxes, false, arena, picture, err));
    return add_boxes(&overlay->boxes, true, arena, picture, err);
}
