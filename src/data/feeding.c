#include "data/feeding.h"

#include "data/cast.h"

/* Whether the shapes have one rank, and agree from axis `first` on. */
static bool fits_from(const ptq_shape *shape, const ptq_value *input, int first)
{
    if (!input->has_shape)
        return true;
    if (shape->rank != input->shape.rank)
        return false;
    for (int axis = first; axis < shape->rank; axis++)
        if (input->shape.dims[axis] >= 0 && input->shape.dims[axis] != shape->dims[axis])
            return false;
    return true;
}

static ptq_shape without_axis(const ptq_shape *shape, int dropped)
{
    ptq_shape rest = {0};

    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != dropped)
            rest.dims[rest.rank++] = shape->dims[axis];
    return rest;
}

/* `shape` must have room for it. */
static ptq_shape with_axis(const ptq_shape *shape, int added, int64_t size)
{
    ptq_shape wider = {.rank = shape->rank + 1};

    for (int axis = 0; axis < wider.rank; axis++)
        wider.dims[axis] = axis == added ? size : shape->dims[axis - (axis > added)];
    return wider;
}

/* False when no cut gives what the input takes. */
static bool find_cut(const ptq_shape *shape, const ptq_value *input, ptq_samples_cut *cut)
{
    const ptq_shape row = without_axis(shape, 0);

    if (fits_from(shape, input, 1)) {
        *cut = shape->rank ? PTQ_CUT_BATCHES : PTQ_CUT_NONE;
        return true;
    }
    *cut = PTQ_CUT_ROWS;
    return shape->rank && fits_from(&row, input, 0);
}

static bool fits_moved(const ptq_shape *shape, int from, int to, const ptq_value *input)
{
    const ptq_shape rest = without_axis(shape, from);
    const ptq_shape moved = with_axis(&rest, to, shape->dims[from]);
    ptq_samples_cut cut;

    return find_cut(&moved, input, &cut);
}

static bool fits_widened(const ptq_shape *shape, int added, const ptq_value *input)
{
    if (shape->rank + 1 != input->shape.rank || added > shape->rank)
        return false;
    const ptq_shape wider = with_axis(shape, added, 1);
    return fits_from(&wider, input, 1);
}

static const char *shape_remedy(const ptq_shape *shape, const ptq_value *input)
{
    const int last = shape->rank - 1;
    const int channels = shape->rank > input->shape.rank ? 2 : 1;

    if (channels < last && fits_moved(shape, last, channels, input))
        return channels == 1 ? "it is channels-last and the model is channels-first, so save "
                               "numpy.moveaxis(array, -1, 1)"
                             : "it is channels-last and the model is channels-first, so save "
                               "numpy.moveaxis(array, -1, 2)";
    if (channels < last && fits_moved(shape, channels, last, input))
        return channels == 1 ? "it is channels-first and the model is channels-last, so save "
                               "numpy.moveaxis(array, 1, -1)"
                             : "it is channels-first and the model is channels-last, so save "
                               "numpy.moveaxis(array, 2, -1)";
    if (fits_widened(shape, 0, input))
        return "it lacks the batch axis, so save array[None]";
    if (fits_widened(shape, 1, input))
        return "it lacks the channel axis, so save array[:, None]";
    if (fits_widened(shape, shape->rank, input))
        return "it lacks the channel axis, so save array[..., None]";
    return "save samples of the input's shape, joined along axis 0 or stacked on a new one";
}

static ptq_status check_fit(const ptq_array *array, const ptq_value *input, ptq_samples_cut *cut,
                            ptq_error *err)
{
    const ptq_npy_header *header = &array->header;

    if (array->problem)
        return ptq_fail(err, PTQ_ERR_DATA, "%s", array->problem);
    if (!find_cut(&header->shape, input, cut))
        return ptq_fail(err, PTQ_ERR_DATA, "its shape %s does not fit input '%s', which is %s; %s",
                        ptq_shape_print(&header->shape).text, input->name,
                        ptq_shape_print(&input->shape).text, shape_remedy(&header->shape, input));
    if (!ptq_cast_allowed(header->type, input->type))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is %s, but input '%s' takes %s, and floats are never rounded to fit; "
                        "save it as %s",
                        ptq_dtypes[header->type].name, input->name, ptq_dtypes[input->type].name,
                        ptq_dtypes[input->type].name);
    return PTQ_OK;
}

/* The only array that fits. With none, the one most likely meant, for its fault to be told. */
static ptq_status guess_array(const ptq_arrays *arrays, const ptq_value *input,
                              const ptq_array **found, ptq_error *err)
{
    const ptq_array *fitting = NULL, *largest = arrays->items;

    for (size_t i = 0; i < arrays->count; i++) {
        const ptq_array *array = &arrays->items[i];
        ptq_samples_cut cut;

        if (array->size > largest->size)
            largest = array;
        if (check_fit(array, input, &cut, err) != PTQ_OK)
            continue;
        if (fitting)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%s: arrays '%s' and '%s' both fit input '%s'; give the right one the "
                            "input's name",
                            array->path, fitting->name, array->name, input->name);
        fitting = array;
    }
    *found = fitting ? fitting : largest;
    return PTQ_OK;
}

static ptq_status find_array(const ptq_arrays *arrays, const ptq_values *inputs,
                             const ptq_value *input, const ptq_array **found, ptq_error *err)
{
    const ptq_array *first = arrays->items;

    *found = ptq_arrays_find(arrays, input->name);
    if (!*found)
        *found = ptq_arrays_find(arrays, input->alias);
    if (*found)
        return PTQ_OK;
    if (inputs->count == 1)
        return guess_array(arrays, input, found, err);
    if (!first->name)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it is one array, but the model has %zu inputs; save an .npz with an "
                        "array named after each, such as '%s', and list any that is a stream's "
                        "state in calibration.state",
                        first->path, inputs->count, input->name);
    return ptq_fail(
        err, PTQ_ERR_DATA,
        "%s: it has no array for input '%s' %s, only %s; name an array after each input, or, if "
        "this one takes an output of the previous sample, list it in calibration.state, or if it "
        "never changes, in calibration.constants",
        first->path, input->name, ptq_shape_print(&input->shape).text,
        ptq_arrays_print(arrays).text);
}

static ptq_status bind_input(const ptq_arrays *arrays, const ptq_values *inputs, size_t index,
                             ptq_arena *arena, ptq_feed *feed, ptq_error *err)
{
    const ptq_value *input = inputs->items[index];
    const ptq_array *array;

    if (input->type == PTQ_NO_TYPE)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "input '%s' is not a tensor of numbers, so no array can feed it",
                        input->name);
    PTQ_TRY(find_array(arrays, inputs, input, &array, err));
    PTQ_TRY(ptq_array_locate(array, check_fit(array, input, &feed->cut, err), err));
    feed->array = *array;
    if (array->name) {
        feed->array.name = ptq_arena_printf(arena, "%s", array->name);
        PTQ_TRY_MEMORY(feed->array.name, err);
    }
    return PTQ_OK;
}

/* 0 unless the feed is cut into batches of a size that the model sets. */
static size_t fixed_batch(const ptq_feed *feed, const ptq_value *input)
{
    const bool fixed = feed->cut == PTQ_CUT_BATCHES && input->has_shape && input->shape.dims[0] > 0;

    return fixed ? (size_t)input->shape.dims[0] : 0;
}

static size_t choose_step(const ptq_feed *feeds, const ptq_values *inputs, size_t index)
{
    const ptq_feed *feed = &feeds[index];
    size_t step = fixed_batch(feed, inputs->items[index]);

    if (feed->cut != PTQ_CUT_BATCHES)
        return feed->cut == PTQ_CUT_ROWS;
    /* A dynamic batch goes along with a fixed one that is cut from as many rows. */
    for (size_t i = 0; i < inputs->count && !step; i++)
        if (ptq_rows_count(&feeds[i].array) == ptq_rows_count(&feed->array))
            step = fixed_batch(&feeds[i], inputs->items[i]);
    return PTQ_MAX(step, 1);
}

static size_t sample_count(const ptq_feed *feed)
{
    return feed->step ? ptq_rows_count(&feed->array) / feed->step : 1;
}

static ptq_status cut_feeds(ptq_feeding *feeding, const ptq_values *inputs, ptq_error *err)
{
    const ptq_feed *primary = NULL;
    bool has_values = false;

    for (size_t i = 0; i < inputs->count; i++) {
        ptq_feed *feed = &feeding->feeds[i];

        feed->step = choose_step(feeding->feeds, inputs, i);
        if (!feed->step)
            continue;
        primary = primary ? primary : feed;
        has_values |= ptq_shape_count(&feed->array.header.shape) > 0;
        if (sample_count(feed) != sample_count(primary))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%s: array '%s' %s makes %zu samples, but array '%s' %s makes %zu; "
                            "give every input the same number",
                            feed->array.path, primary->array.name,
                            ptq_shape_print(&primary->array.header.shape).text,
                            sample_count(primary), feed->array.name,
                            ptq_shape_print(&feed->array.header.shape).text, sample_count(feed));
    }
    if (!primary)
        return PTQ_OK;
    /* Empty rows take no room in a file, so nothing else would bound their number. */
    if (!has_values && sample_count(primary) > 1) {
        ptq_error_set(err, "its shape %s holds no values; save real samples",
                      ptq_shape_print(&primary->array.header.shape).text);
        return ptq_array_locate(&primary->array, PTQ_ERR_DATA, err);
    }
    feeding->primary = primary;
    feeding->count = sample_count(primary);
    feeding->left_over = ptq_rows_count(&primary->array) - feeding->count * primary->step;
    return PTQ_OK;
}

ptq_status ptq_feeds_bind(const ptq_arrays *arrays, const ptq_values *inputs, bool whole_if_fits,
                          ptq_arena *arena, ptq_feeding *feeding, ptq_error *err)
{
    bool fits_whole = true, has_fixed_batch = false;
    ptq_feed *feeds;

    PTQ_NEW(feeds, arena, inputs->count, err);
    for (size_t i = 0; i < inputs->count; i++) {
        PTQ_TRY(bind_input(arrays, inputs, i, arena, &feeds[i], err));
        fits_whole &= fits_from(&feeds[i].array.header.shape, inputs->items[i], 0);
        has_fixed_batch |= fixed_batch(&feeds[i], inputs->items[i]) > 0;
    }
    *feeding = (ptq_feeding){.feeds = feeds, .primary = feeds, .count = 1};
    if (!fits_whole || !whole_if_fits) {
        const ptq_status status = cut_feeds(feeding, inputs, err);

        /* Beside exactly one fixed batch, a dynamic axis 0 of another length is not a batch. */
        if (!status || !fits_whole || !has_fixed_batch)
            return status;
    }
    for (size_t i = 0; i < inputs->count; i++) {
        feeds[i].cut = PTQ_CUT_NONE;
        feeds[i].step = 0;
    }
    return PTQ_OK;
}

ptq_shape ptq_feed_shape(const ptq_feed *feed)
{
    ptq_shape shape = feed->array.header.shape;

    if (feed->cut == PTQ_CUT_BATCHES)
        shape.dims[0] = (int64_t)feed->step;
    return feed->cut == PTQ_CUT_ROWS ? without_axis(&shape, 0) : shape;
}
