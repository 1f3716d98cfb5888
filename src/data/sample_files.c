#include "data/sample_files.h"

#include "data/folder.h"

#include <stdlib.h>

static ptq_status find_files(ptq_samples *samples, ptq_error *err)
{
    ptq_sample_files *arrays = samples->state;
    ptq_folder folder;

    PTQ_TRY(ptq_folder_list(samples->name, false, &samples->arena, &folder, err));
    for (size_t i = 0; i < folder.files.count; i++) {
        const char *path = folder.files.items[i];

        if (ptq_is_array_path(path) || !ptq_is_folder(samples->name))
            PTQ_PUSH(arrays->files, &samples->arena, err, (ptq_sample_file){.path = path});
    }
    if (!arrays->files.count)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: this folder has no .npy or .npz files; check the path", samples->name);
    return PTQ_OK;
}

static ptq_status bind_file(ptq_samples *samples, const ptq_samples_spec *spec,
                            ptq_sample_file *file, ptq_error *err)
{
    const bool whole_if_fits = spec->whole_if_fits && ptq_files_of(samples)->count == 1;
    ptq_arena listing = {0};
    ptq_arrays arrays;
    ptq_status status = ptq_arrays_list(file->path, &listing, &arrays, err);

    if (!status)
        status = ptq_feeds_bind(&arrays, &spec->graph->inputs, whole_if_fits, &samples->arena,
                                &file->feeding, err);
    ptq_arena_free(&listing);
    return status;
}

static void take_samples(ptq_samples *samples, size_t limit, ptq_sample_file *file)
{
    file->first = samples->count;
    file->used = PTQ_MIN(file->feeding.count, limit - samples->count);
    samples->count += file->used;
    if (samples->count < limit)
        samples->left_over += file->feeding.left_over;
}

/* Makes the file's rows readable, as far as the last that `share` needs. */
static ptq_status unpack_file(ptq_samples *samples, ptq_sample_file *file, ptq_error *err)
{
    ptq_sample_files *arrays = samples->state;
    const size_t end = PTQ_MIN(file->first + file->used, samples->share.end);

    if (end <= PTQ_MAX(file->first, samples->share.first))
        return PTQ_OK;
    for (size_t i = 0; i < samples->inputs->count; i++) {
        ptq_feed *feed = &file->feeding.feeds[i];
        const size_t rows =
            feed->step ? feed->step * (end - file->first) : ptq_rows_count(&feed->array);

        /* The checksum covers a whole array, which is too much to read for a part of it. */
        if (file->first >= samples->share.first && end - file->first == file->feeding.count)
            PTQ_TRY(ptq_array_verify(&feed->array, err));
        PTQ_TRY(ptq_rows_prepare(&feed->array, rows, &arrays->scratch, err));
    }
    return PTQ_OK;
}

static ptq_status too_few_rows(const ptq_feeding *feeding, const ptq_values *inputs, ptq_error *err)
{
    const ptq_feed *feed = feeding->primary;
    const ptq_value *input = inputs->items[feed - feeding->feeds];

    ptq_error_set(err,
                  "its shape %s has too few rows for one sample of input '%s', which is %s; "
                  "save at least %zu",
                  ptq_shape_print(&feed->array.header.shape).text, input->name,
                  ptq_shape_print(&input->shape).text, feed->step);
    return ptq_array_locate(&feed->array, PTQ_ERR_DATA, err);
}

static ptq_status open_files(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    ptq_sample_files *arrays;

    PTQ_NEW(arrays, &samples->arena, 1, err);
    samples->state = arrays;
    arrays->stream_per_file = spec->stream_per_file;
    arrays->scratch.pool = spec->pool;
    PTQ_TRY(find_files(samples, err));

    /* Every file is checked before any is unpacked, so that a mistake shows at once. */
    ptq_sample_file *files = arrays->files.items;
    for (size_t i = 0; i < arrays->files.count; i++) {
        PTQ_TRY(bind_file(samples, spec, &files[i], err));
        take_samples(samples, spec->limit ? spec->limit : SIZE_MAX, &files[i]);
    }
    if (!samples->count)
        return too_few_rows(&files[0].feeding, samples->inputs, err);
    samples->cut = files[0].feeding.primary->cut;
    return PTQ_OK;
}

static ptq_status unpack_files(ptq_samples *samples, ptq_error *err)
{
    ptq_sample_files *arrays = samples->state;

    for (size_t i = 0; i < arrays->files.count; i++)
        PTQ_TRY(unpack_file(samples, &arrays->files.items[i], err));
    return PTQ_OK;
}

static int by_sample(const void *key, const void *item)
{
    const size_t index = *(const size_t *)key;
    const ptq_sample_file *file = item;

    return index < file->first ? -1 : index >= file->first + file->used;
}

static const ptq_sample_file *file_of(const ptq_samples *samples, size_t index)
{
    const ptq_file_list *files = ptq_files_of(samples);

    return bsearch(&index, files->items, files->count, sizeof *files->items, by_sample);
}

static ptq_sample_place place_in_file(const ptq_samples *samples, size_t index)
{
    const ptq_sample_file *file = file_of(samples, index);
    const size_t step = file->feeding.primary->step;

    return ptq_place_of_rows(file->path, (index - file->first) * step,
                             file->feeding.count > 1 ? step : 0);
}

static const char *path_of_sample(const ptq_samples *samples, size_t index)
{
    return file_of(samples, index)->path;
}

static bool starts_stream(const ptq_samples *samples, size_t index)
{
    const ptq_sample_files *arrays = samples->state;

    return arrays->stream_per_file && file_of(samples, index)->first == index;
}

static ptq_status read_sample(const ptq_samples *samples, size_t index, ptq_arena *arena,
                              ptq_tensor *inputs, ptq_error *err)
{
    const ptq_sample_file *file = file_of(samples, index);

    for (size_t i = 0; i < samples->inputs->count; i++) {
        const ptq_feed *feed = &file->feeding.feeds[i];

        inputs[i] =
            (ptq_tensor){.type = samples->inputs->items[i]->type, .shape = ptq_feed_shape(feed)};
        PTQ_TRY_AT(
            ptq_rows_read(&feed->array, (index - file->first) * feed->step, arena, &inputs[i], err),
            err, "sample %zu (%s)", index, place_in_file(samples, index).text);
    }
    return PTQ_OK;
}

static void close_files(ptq_samples *samples)
{
    ptq_sample_files *arrays = samples->state;

    if (arrays)
        ptq_scratch_close(&arrays->scratch);
}

const ptq_sample_source ptq_numpy_source = {
    .takes_file = ptq_is_array_path,
    .open = open_files,
    .prepare = unpack_files,
    .read = read_sample,
    .file = path_of_sample,
    .place = place_in_file,
    .starts_stream = starts_stream,
    .labels = ptq_files_labels,
    .close = close_files,
};
