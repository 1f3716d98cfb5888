/* From an image file to a model's input. */
#ifndef PTQ_DATA_IMAGES_INPUT_H
#define PTQ_DATA_IMAGES_INPUT_H

#include "data/images/image.h"
#include "graph/graph.h"

/* How an input holds images. */
typedef struct ptq_image_form {
    int height_axis; /* the width's is the next */
    bool has_batch, channels_last;
    size_t batch, channels;
    ptq_image_size size; /* a side is 0 where it is dynamic */
} ptq_image_form;

/* False for an input that cannot take images. */
bool ptq_image_form_of(const ptq_value *input, ptq_image_form *form);

/* The input through which a model sees images, whatever feeds it. */
typedef struct ptq_image_port {
    size_t input;
    ptq_image_form form;
} ptq_image_port;

/* False where it has none. Three axes count only with three colours, since most are a sequence. */
bool ptq_image_port_find(const ptq_values *inputs, ptq_image_port *port);

typedef struct ptq_image_batch {
    size_t images;
    ptq_image_size size;
} ptq_image_batch;

/* `inputs` are those of one run. */
ptq_image_batch ptq_image_port_batch(const ptq_image_port *port, const ptq_tensor *inputs);

typedef struct ptq_image_input {
    const ptq_value *value;
    ptq_image_form form;
    ptq_image_options options;
    ptq_tensor
        levels; /* of the input's type: what each of the 256 levels of each channel becomes */
} ptq_image_input;

/* Fails where the options and the model's input do not go together. */
ptq_status ptq_image_input_plan(const ptq_value *value, const ptq_image_options *options,
                                ptq_arena *arena, ptq_image_input *input, ptq_error *err);

/* An upright image's sizes on its way into the model. The last is a crop or a letterbox. */
typedef struct ptq_image_geometry {
    ptq_image_size own, resized, fed;
} ptq_image_geometry;

ptq_image_geometry ptq_image_input_geometry(const ptq_image_input *input, ptq_image_size own);

/* Makes the image item `slot` of the batch in `tensor`, which slot 0 shapes and allocates. */
ptq_status ptq_image_input_fill(const ptq_image_input *input, ptq_bytes file, size_t slot,
                                ptq_arena *arena, ptq_tensor *tensor, ptq_error *err);

#endif
