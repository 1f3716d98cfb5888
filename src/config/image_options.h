/* How image files become a model's input. */
#ifndef PTQ_CONFIG_IMAGE_OPTIONS_H
#define PTQ_CONFIG_IMAGE_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One number for all axes or channels, or one for each. `count` is 0 when none was given. */
typedef struct ptq_tuple {
    size_t count;
    double items[3];
} ptq_tuple;

static inline double ptq_tuple_at(const ptq_tuple *numbers, size_t index, double fallback)
{
    return numbers->count ? numbers->items[numbers->count > 1 ? index : 0] : fallback;
}

typedef enum ptq_image_channels {
    PTQ_CHANNELS_RGB,
    PTQ_CHANNELS_BGR,
    PTQ_CHANNELS_GREY,
    PTQ_CHANNELS_GRAY, /* the same */
} ptq_image_channels;

typedef enum ptq_image_filter { PTQ_FILTER_BILINEAR, PTQ_FILTER_BICUBIC } ptq_image_filter;

typedef struct ptq_image_options {
    ptq_tuple resize, crop; /* height, then width */
    bool letterbox;
    int64_t pad; /* the level of the letterbox's border */
    ptq_image_filter filter;
    ptq_image_channels channels;
    double divide;
    ptq_tuple mean, std;
} ptq_image_options;

static inline bool ptq_images_normalized(const ptq_image_options *options)
{
    return options->divide != 1 || options->mean.count || options->std.count;
}

static inline bool ptq_images_given(const ptq_image_options *options)
{
    return options->resize.count || options->crop.count || options->letterbox || options->filter ||
           options->channels || ptq_images_normalized(options);
}

#endif
