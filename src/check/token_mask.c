#include "check/token_mask.h"

#include "check/kinds/output_source.h"

#include <math.h>

static size_t count_equal(const ptq_tensor *tensor, double value)
{
    size_t count = 0;

    for (size_t i = 0, all = ptq_tensor_count(tensor); i < all; i++)
        count += ptq_tensor_real(tensor, i) == value;
    return count;
}

static void add_axis(ptq_token_mask *mask, const ptq_shape *shape, int axis)
{
    mask->strides[mask->axis_count++] = ptq_shape_span(shape, axis + 1, shape->rank);
}

/* Leaves the mask without axes where the shape has none for its tokens. */
static void find_axes(ptq_token_mask *mask, const ptq_shape *shape, bool last_too)
{
    const int64_t batch = mask->entries->shape.dims[0], length = mask->entries->shape.dims[1];

    mask->length = (size_t)length;
    mask->item_size = ptq_shape_count(shape) / (size_t)batch;
    /* The batch may share its axis with the tokens, or with the attention heads. */
    if (shape->dims[0] == batch * length && length > 1)
        add_axis(mask, shape, 0);
    else if (shape->dims[0] % batch != 0 || (shape->rank < 3 && shape->dims[0] != batch))
        return;
    for (int axis = 1; axis < shape->rank - !last_too; axis++)
        if (shape->dims[axis] == length)
            add_axis(mask, shape, axis);
}

/* A mask of bits goes before token ids from which the model makes its own. With two that fit, as an
 * encoder's and a decoder's may, the tensor could be either's, and all of it counts. */
static ptq_token_mask find(const ptq_padding *padding, const ptq_tensor *inputs,
                           const ptq_shape *shape, bool last_too)
{
    ptq_token_mask of_ids_or_bits[2] = {{0}};
    size_t counts[2] = {0};

    for (size_t i = 0; i < padding->count && shape->rank && ptq_shape_count(shape); i++) {
        const ptq_tensor *entries = &inputs[padding->items[i].index];
        ptq_token_mask mask = {entries, .padded = padding->items[i].inverted};

        if (entries->shape.rank != 2 || !ptq_tensor_count(entries))
            continue;
        find_axes(&mask, shape, last_too);
        if (!mask.axis_count)
            continue;
        const bool bits =
            count_equal(entries, 0) + count_equal(entries, 1) == ptq_tensor_count(entries);
        of_ids_or_bits[bits] = mask;
        counts[bits]++;
    }
    const ptq_token_mask *found = &of_ids_or_bits[counts[1] > 0];
    return counts[counts[1] > 0] == 1 && count_equal(found->entries, found->padded)
               ? *found
               : (ptq_token_mask){0};
}

ptq_token_mask ptq_token_mask_inside(const ptq_padding *padding, const ptq_tensor *inputs,
                                     const ptq_tensor *tensor)
{
    ptq_shape in_memory = tensor->shape;

    for (int axis = 1; tensor->layout == PTQ_CHANNELS_LAST && axis < in_memory.rank; axis++)
        in_memory.dims[axis] = tensor->shape.dims[axis + 1 < in_memory.rank ? axis + 1 : 1];
    return find(padding, inputs, &in_memory, true);
}

ptq_token_mask ptq_token_mask_of_output(const ptq_padding *padding, const ptq_tensor *inputs,
                                        const ptq_value *output, const ptq_shape *shape)
{
    if (!padding->count || !shape->rank)
        return (ptq_token_mask){0};

    const size_t channels = ptq_output_source_of(output).channels;
    return find(padding, inputs, shape,
                channels && channels != (size_t)shape->dims[shape->rank - 1]);
}

bool ptq_is_padded(const ptq_token_mask *mask, size_t index)
{
    for (size_t i = 0; i < mask->axis_count; i++) {
        const size_t token = index / mask->strides[i] % mask->length;

        if (ptq_tensor_real(mask->entries, index / mask->item_size * mask->length + token) ==
            mask->padded)
            return true;
    }
    return false;
}

size_t ptq_token_mask_run(const ptq_token_mask *mask, size_t count)
{
    return mask->axis_count ? mask->strides[mask->axis_count - 1] : count;
}

ptq_status ptq_blank_padding(const ptq_token_mask *mask, ptq_tensor *tensor, ptq_arena *arena,
                             ptq_error *err)
{
    const size_t count = ptq_tensor_count(tensor), run = ptq_token_mask_run(mask, count);
    float *values;

    if (!mask->axis_count)
        return PTQ_OK;
    PTQ_TRY_MEMORY(values = ptq_arena_copy(arena, tensor->data, ptq_tensor_bytes(tensor)), err);
    for (size_t first = 0; first < count; first += run) {
        const size_t end = ptq_is_padded(mask, first) ? first + run : first;

        for (size_t i = first; i < end; i++)
            values[i] = NAN;
    }
    tensor->data = values;
    return PTQ_OK;
}
