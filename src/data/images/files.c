#include "data/images/files.h"

#include "base/files/mapping.h"
#include "data/file_labels.h"

#include <stdio.h>

/* Leaves the images in the list, and a note on the rest. */
static ptq_status skip_other_files(ptq_samples *samples, ptq_folder *folder, ptq_error *err)
{
    const size_t all = folder->files.count;
    const char *stray = NULL;

    folder->files.count = 0;
    for (size_t i = 0; i < all; i++) {
        const char *path = folder->files.items[i];

        if (ptq_is_image_path(path))
            folder->files.items[folder->files.count++] = path;
        else if (!stray)
            stray = path + folder->prefix;
    }
    if (!folder->files.count)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: this folder has no .npy or .npz files, and no JPEG or PNG images or "
                        "WAV or FLAC sound%s%s; "
                        "save the samples there, or check the path",
                        samples->name, stray ? ", only files such as " : "", stray ? stray : "");
    if (!stray)
        return PTQ_OK;
    samples->note = all - folder->files.count == 1
                        ? ptq_arena_printf(&samples->arena,
                                           "skipped %s in %s, which is not a JPEG or PNG image",
                                           stray, samples->name)
                        : ptq_arena_printf(&samples->arena,
                                           "skipped %zu files in %s that are not JPEG or PNG "
                                           "images, such as %s",
                                           all - folder->files.count, samples->name, stray);
    return samples->note ? PTQ_OK : ptq_no_memory(err);
}

static ptq_status count_samples(ptq_samples *samples, size_t limit, ptq_error *err)
{
    ptq_image_files *images = samples->state;
    const size_t all = images->folder.files.count, batch = images->input.form.batch;
    const bool limited = limit && limit < all / batch;

    if (all < batch)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it has %zu of the %zu images that one batch of input '%s' takes; add "
                        "more",
                        samples->name, all, batch, images->input.value->name);
    samples->count = limited ? limit : all / batch;
    samples->left_over = limited ? 0 : all % batch;
    samples->cut = images->input.form.has_batch ? PTQ_CUT_BATCHES : PTQ_CUT_ROWS;
    /* Subfolders are usually classes, of which the first images would hold only the first. */
    images->spread = limited && images->folder.subfolders.count > 1 ? all : samples->count * batch;
    return PTQ_OK;
}

static ptq_status open_images(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const ptq_image_options defaults = {.divide = 1};
    ptq_image_files *images;

    PTQ_NEW(images, &samples->arena, 1, err);
    samples->state = images;
    PTQ_TRY(ptq_folder_list(samples->name, true, &samples->arena, &images->folder, err));
    PTQ_TRY(skip_other_files(samples, &images->folder, err));
    if (samples->inputs->count > 1)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: images feed one input, but the model has %zu; save an .npz with an "
                        "array named after each, such as '%s'",
                        samples->name, samples->inputs->count, samples->inputs->items[1]->name);
    PTQ_TRY_AT(ptq_image_input_plan(samples->inputs->items[0],
                                    spec->images ? spec->images : &defaults, &samples->arena,
                                    &images->input, err),
               err, "%s", samples->name);
    return count_samples(samples, spec->limit, err);
}

size_t ptq_image_of_row(const ptq_samples *samples, size_t row)
{
    const ptq_image_files *images = samples->state;

    return row * images->spread / (samples->count * images->input.form.batch);
}

const char *ptq_image_path_of_row(const ptq_samples *samples, size_t row)
{
    const ptq_image_files *images = samples->state;

    return images->folder.files.items[ptq_image_of_row(samples, row)];
}

ptq_status ptq_image_geometry_of_row(const ptq_samples *samples, size_t row,
                                     ptq_image_geometry *geometry, ptq_error *err)
{
    const ptq_image_files *images = samples->state;
    const char *path = ptq_image_path_of_row(samples, row);
    ptq_arena work = {0};
    ptq_image image;
    ptq_bytes file;

    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    const ptq_status status = ptq_image_decode(file, &work, &image, err);
    ptq_file_unmap(&file);
    ptq_arena_free(&work);
    PTQ_TRY_AT(status, err, "%s", path);
    *geometry = ptq_image_input_geometry(&images->input, image.size);
    return PTQ_OK;
}

/* With NULL for `tensor`, only checks that the files are images. */
static ptq_status read_rows(const ptq_samples *samples, ptq_sample_range range, ptq_arena *arena,
                            ptq_tensor *tensor, ptq_error *err)
{
    const ptq_image_files *images = samples->state;
    const size_t batch = images->input.form.batch;

    for (size_t row = range.first * batch; row < range.end * batch; row++) {
        const char *path = ptq_image_path_of_row(samples, row);
        ptq_bytes file;

        PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
        const ptq_status status =
            tensor ? ptq_image_input_fill(&images->input, file, row % batch, arena, tensor, err)
                   : ptq_image_identify(file, err);
        ptq_file_unmap(&file);
        PTQ_TRY_AT(status, err, "%s", path);
    }
    return PTQ_OK;
}

static ptq_status identify_images(ptq_samples *samples, ptq_error *err)
{
    return read_rows(samples, samples->share, NULL, NULL, err);
}

static ptq_status read_images(const ptq_samples *samples, size_t index, ptq_arena *arena,
                              ptq_tensor *inputs, ptq_error *err)
{
    return read_rows(samples, (ptq_sample_range){index, index + 1}, arena, inputs, err);
}

static const char *path_of_sample(const ptq_samples *samples, size_t index)
{
    const ptq_image_files *images = samples->state;

    return images->folder.files.items[ptq_image_of_row(samples, index * images->input.form.batch)];
}

static ptq_sample_place place_of_images(const ptq_samples *samples, size_t index)
{
    const ptq_image_files *images = samples->state;
    const size_t batch = images->input.form.batch;
    ptq_sample_place place;

    snprintf(place.text, sizeof place.text, "%s%s%s", ptq_image_path_of_row(samples, index * batch),
             batch > 1 ? " to " : "",
             batch > 1 ? ptq_image_path_of_row(samples, (index + 1) * batch - 1) : "");
    return place;
}

static ptq_status label_images(const ptq_samples *samples, const char *name, const char *path,
                               ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    const ptq_image_files *images = samples->state;
    const ptq_labelled_files files = {samples, &images->folder, "image", images->input.form.batch,
                                      ptq_image_of_row};

    return ptq_label_files(&files, name, path, arena, labels, err);
}

const ptq_sample_source ptq_image_source = {
    .takes_file = ptq_is_image_path,
    .open = open_images,
    .prepare = identify_images,
    .read = read_images,
    .file = path_of_sample,
    .place = place_of_images,
    .labels = label_images,
};
