#include "data/images/input.h"

#include "data/cast.h"

#include <math.h>
#include <string.h>

enum { LEVELS = 256 };

static size_t fixed(int64_t length)
{
    return (size_t)PTQ_MAX(length, 0);
}

static bool find_axes(const ptq_shape *shape, ptq_image_form *form)
{
    const int64_t *dims = shape->dims + (shape->rank == 4); /* without the batch */
    const bool last = dims[0] != 3 && (dims[2] == 3 || (dims[2] == 1 && dims[0] != 1));

    if (shape->rank == 3 && dims[0] != 3 && dims[2] != 3) {
        *form = (ptq_image_form){.height_axis = 1, .has_batch = true, .channels = 1};
        return true;
    }
    /* Where a model leaves the channels open, it is an export of PyTorch's for colour. */
    const int64_t channels = last ? dims[2] : dims[0] < 0 ? 3 : dims[0];
    *form = (ptq_image_form){.height_axis = shape->rank - 2 - last,
                             .has_batch = shape->rank == 4,
                             .channels_last = last,
                             .channels = (size_t)channels};
    return channels == 1 || channels == 3;
}

bool ptq_image_form_of(const ptq_value *input, ptq_image_form *form)
{
    const ptq_shape *shape = &input->shape;

    if (!input->has_shape || shape->rank < 3 || shape->rank > 4 || !ptq_dtype_size(input->type) ||
        !find_axes(shape, form))
        return false;
    form->batch = form->has_batch ? PTQ_MAX(fixed(shape->dims[0]), 1) : 1;
    form->size = (ptq_image_size){fixed(shape->dims[form->height_axis]),
                                  fixed(shape->dims[form->height_axis + 1])};
    return true;
}

bool ptq_image_port_find(const ptq_values *inputs, ptq_image_port *port)
{
    for (port->input = 0; port->input < inputs->count; port->input++)
        if (ptq_image_form_of(inputs->items[port->input], &port->form) &&
            (inputs->items[port->input]->shape.rank == 4 || port->form.channels == 3))
            return true;
    return false;
}

ptq_image_batch ptq_image_port_batch(const ptq_image_port *port, const ptq_tensor *inputs)
{
    const int64_t *dims = inputs[port->input].shape.dims;
    const int axis = port->form.height_axis;

    return (ptq_image_batch){port->form.has_batch ? (size_t)dims[0] : 1,
                             {(size_t)dims[axis], (size_t)dims[axis + 1]}};
}

static ptq_image_size size_in(const ptq_tuple *sides)
{
    return (ptq_image_size){(size_t)ptq_tuple_at(sides, 0, 0), (size_t)ptq_tuple_at(sides, 1, 0)};
}

/* A side is 0 where all of it is kept. */
static ptq_image_size crop_of(const ptq_image_input *input)
{
    return input->options.crop.count ? size_in(&input->options.crop) : input->form.size;
}

static ptq_image_size letterbox_of(const ptq_image_input *input)
{
    return input->options.resize.count ? size_in(&input->options.resize) : input->form.size;
}

static ptq_status check_letterbox(const ptq_image_input *input, ptq_error *err)
{
    const ptq_image_size model = input->form.size, size = letterbox_of(input);

    if (input->options.crop.count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "images.letterbox keeps the whole image; leave out images.crop");
    if (!size.height || !size.width || (model.height && size.height != model.height) ||
        (model.width && size.width != model.width))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "images.letterbox pads to the size of input '%s', which is %s; give its "
                        "[height, width] in images.resize",
                        input->value->name, ptq_shape_print(&input->value->shape).text);
    return PTQ_OK;
}

static ptq_status check_sizes(const ptq_image_input *input, ptq_error *err)
{
    const ptq_image_size model = input->form.size, crop = crop_of(input);
    const ptq_image_size resize = size_in(&input->options.resize);
    const bool short_of_height = resize.height < crop.height, narrow = resize.width < crop.width;

    if ((model.height && crop.height != model.height) || (model.width && crop.width != model.width))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "images.crop is [%zu, %zu], but input '%s' is %s; give the input's height "
                        "and width, or leave it out",
                        crop.height, crop.width, input->value->name,
                        ptq_shape_print(&input->value->shape).text);
    if (input->options.resize.count == 1 ? short_of_height && narrow
                                         : resize.height && (short_of_height || narrow))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "images.resize gives [%zu, %zu], too small to crop [%zu, %zu] from for "
                        "input '%s', which is %s; give at least that, as [height, width]",
                        resize.height, resize.width, crop.height, crop.width, input->value->name,
                        ptq_shape_print(&input->value->shape).text);
    return PTQ_OK;
}

static ptq_status make_levels(ptq_image_input *input, ptq_arena *arena, ptq_error *err)
{
    const ptq_image_options *options = &input->options;
    const ptq_value *value = input->value;
    ptq_tensor reals = {.type = PTQ_F32, .shape = {2, {(int64_t)input->form.channels, LEVELS}}};

    if (PTQ_MAX(options->mean.count, options->std.count) > input->form.channels)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "input '%s' is %s, with one channel; give images.mean and images.std one "
                        "number each",
                        value->name, ptq_shape_print(&value->shape).text);
    PTQ_TRY(ptq_tensor_alloc(&reals, arena, err));
    /* In float32, step by step, as NumPy and torchvision compute it. */
    for (size_t i = 0; i < input->form.channels * LEVELS; i++)
        ((float *)reals.data)[i] = ((float)(i % LEVELS) / (float)options->divide -
                                    (float)ptq_tuple_at(&options->mean, i / LEVELS, 0)) /
                                   (float)ptq_tuple_at(&options->std, i / LEVELS, 1);

    const ptq_status status = ptq_cast(&reals, value->type, arena, &input->levels, err);
    if (status != PTQ_ERR_DATA)
        return status;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "input '%s' takes %s, which cannot hold (pixel / divide - mean) / std; set "
                    "those keys of images to give its own values, such as mean: 128 for int8",
                    value->name, ptq_dtypes[value->type].name);
}

ptq_status ptq_image_input_plan(const ptq_value *value, const ptq_image_options *options,
                                ptq_arena *arena, ptq_image_input *input, ptq_error *err)
{
    *input = (ptq_image_input){.value = value, .options = *options};
    if (!ptq_image_form_of(value, &input->form))
        return ptq_fail(
            err, PTQ_ERR_DATA,
            "input '%s' is %s, which is no image with 1 or 3 channels; save the samples "
            "as NumPy arrays",
            value->name, ptq_shape_print(&value->shape).text);
    PTQ_TRY((options->letterbox ? check_letterbox : check_sizes)(input, err));
    return make_levels(input, arena, err);
}

static ptq_image_size resized_size(const ptq_image_input *input, ptq_image_size own)
{
    const ptq_image_size asked = size_in(&input->options.resize), crop = crop_of(input);
    const bool has_options = input->options.resize.count || input->options.crop.count;
    ptq_image_size size = own;

    if (input->options.resize.count == 2)
        return asked;
    if (!has_options && crop.height && crop.width)
        return crop;
    if (input->options.resize.count)
        size = ptq_image_size_scaled(own, asked.height, PTQ_MIN(own.height, own.width));
    else if (!has_options && (crop.height || crop.width))
        size = ptq_image_size_scaled(own, crop.height + crop.width,
                                     crop.height ? own.height : own.width);
    if (size.height < crop.height)
        size = ptq_image_size_scaled(own, crop.height, own.height);
    return size.width < crop.width ? ptq_image_size_scaled(own, crop.width, own.width) : size;
}

/* With Ultralytics' arithmetic, in which a half rounds to even. */
static ptq_image_size fitted_into(ptq_image_size own, ptq_image_size frame)
{
    const double height = (double)own.height, width = (double)own.width;
    const double ratio = fmin((double)frame.height / height, (double)frame.width / width);

    return (ptq_image_size){(size_t)fmax(nearbyint(height * ratio), 1),
                            (size_t)fmax(nearbyint(width * ratio), 1)};
}

ptq_image_geometry ptq_image_input_geometry(const ptq_image_input *input, ptq_image_size own)
{
    if (input->options.letterbox)
        return (ptq_image_geometry){own, fitted_into(own, letterbox_of(input)),
                                    letterbox_of(input)};

    const ptq_image_size size = resized_size(input, own), crop = crop_of(input);
    return (ptq_image_geometry){
        own, size, {crop.height ? crop.height : size.height, crop.width ? crop.width : size.width}};
}

static ptq_status prepare(const ptq_image_input *input, ptq_bytes file, ptq_arena *arena,
                          ptq_image *image, ptq_error *err)
{
    PTQ_TRY(ptq_image_decode(file, arena, image, err));
    if (input->form.channels == 1 || input->options.channels >= PTQ_CHANNELS_GREY)
        ptq_image_make_grey(image);

    const ptq_image_options *options = &input->options;
    const ptq_image_geometry sizes = ptq_image_input_geometry(input, image->size);
    if (!options->letterbox)
        return ptq_image_resize(image, sizes.resized, sizes.fed, options->filter, arena, err);
    PTQ_TRY(ptq_image_resize(image, sizes.resized, sizes.resized, options->filter, arena, err));
    return ptq_image_pad(image, sizes.fed, (uint8_t)options->pad, arena, err);
}

static ptq_shape shape_for(const ptq_image_input *input, ptq_image_size size)
{
    const ptq_image_form *form = &input->form;
    ptq_shape shape = input->value->shape;

    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = (int64_t)(axis == 0 && form->has_batch ? form->batch : form->channels);
    shape.dims[form->height_axis] = (int64_t)size.height;
    shape.dims[form->height_axis + 1] = (int64_t)size.width;
    return shape;
}

static inline void look_up(const ptq_image_input *input, const ptq_image *image, uint8_t *item,
                           size_t element)
{
    const size_t count = image->size.height * image->size.width, channels = input->form.channels;
    const bool last = input->form.channels_last,
               reversed = input->options.channels == PTQ_CHANNELS_BGR;
    const size_t from_step = image->channels, to_step = (last ? channels : 1) * element;

    for (size_t channel = 0; channel < channels; channel++) {
        const uint8_t *levels = (const uint8_t *)input->levels.data + channel * LEVELS * element;
        const uint8_t *from = image->pixels + (reversed ? 2 - channel : channel) % image->channels;
        uint8_t *to = item + channel * (last ? 1 : count) * element;

        for (size_t i = 0; i < count; i++)
            memcpy(to + i * to_step, levels + from[i * from_step] * element, element);
    }
}

static ptq_status place(const ptq_image_input *input, const ptq_image *image, size_t slot,
                        ptq_arena *arena, ptq_tensor *tensor, ptq_error *err)
{
    const ptq_shape shape = shape_for(input, image->size);
    const size_t element = ptq_dtype_size(input->value->type);

    if (!slot) {
        *tensor = (ptq_tensor){.type = input->value->type, .shape = shape};
        PTQ_TRY(ptq_tensor_alloc(tensor, arena, err));
    }
    if (!ptq_shape_equal(&shape, &tensor->shape))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it gives the shape %s, but the first image of its batch gives %s; set "
                        "images.crop",
                        ptq_shape_print(&shape).text, ptq_shape_print(&tensor->shape).text);

    uint8_t *item = (uint8_t *)tensor->data + ptq_tensor_bytes(tensor) / input->form.batch * slot;
    /* With a constant size, each copy is one instruction. */
    if (element == sizeof(float))
        look_up(input, image, item, sizeof(float));
    else
        look_up(input, image, item, element);
    return PTQ_OK;
}

ptq_status ptq_image_input_fill(const ptq_image_input *input, ptq_bytes file, size_t slot,
                                ptq_arena *arena, ptq_tensor *tensor, ptq_error *err)
{
    ptq_arena work = {0};
    ptq_image image;
    ptq_status status = prepare(input, file, &work, &image, err);

    if (!status)
        status = place(input, &image, slot, arena, tensor, err);
    ptq_arena_free(&work);
    return status;
}
