#include "data/sample_files.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static bool is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* Hidden files include the "._name.npy" that macOS leaves beside each copy. */
static bool is_sample_name(const char *name)
{
    const char *dot = strrchr(name, '.');

    return name[0] != '.' && dot && (strcasecmp(dot, ".npy") == 0 || strcasecmp(dot, ".npz") == 0);
}

static ptq_status add_files(ptq_samples *samples, DIR *folder, ptq_error *err)
{
    const char *slash = samples->path[strlen(samples->path) - 1] == '/' ? "" : "/";

    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        if (!is_sample_name(entry->d_name))
            continue;
        const char *path =
            ptq_arena_printf(&samples->arena, "%s%s%s", samples->path, slash, entry->d_name);
        PTQ_TRY_MEMORY(path, err);
        if (!is_folder(path))
            PTQ_PUSH(samples->files, &samples->arena, err, (ptq_sample_file){.path = path});
    }
    return PTQ_OK;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const ptq_sample_file *)a)->path, ((const ptq_sample_file *)b)->path);
}

static ptq_status find_files(ptq_samples *samples, ptq_error *err)
{
    if (!is_folder(samples->path)) {
        PTQ_PUSH(samples->files, &samples->arena, err, (ptq_sample_file){.path = samples->path});
        return PTQ_OK;
    }
    DIR *folder = opendir(samples->path);
    if (!folder)
        return ptq_fail(err, PTQ_ERR_DATA, "%s: cannot list it: %s; check its permissions",
                        samples->path, strerror(errno));
    const ptq_status status = add_files(samples, folder, err);
    closedir(folder);
    PTQ_TRY(status);
    if (!samples->files.count)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: this folder has no .npy or .npz files; save the samples there with "
                        "NumPy, or check the path",
                        samples->path);
    qsort(samples->files.items, samples->files.count, sizeof *samples->files.items, by_path);
    return PTQ_OK;
}

static ptq_status bind_file(ptq_samples *samples, const ptq_samples_spec *spec,
                            ptq_sample_file *file, ptq_error *err)
{
    const bool whole_if_fits = spec->whole_if_fits && samples->files.count == 1;
    ptq_arena listing = {0};
    ptq_arrays arrays;
    ptq_status status = ptq_arrays_list(file->path, &listing, &arrays, err);

    if (!status)
        status = ptq_feeds_bind(&arrays, &spec->graph->inputs, whole_if_fits, &samples->arena,
                                &file->feeding, err);
    ptq_arena_free(&listing);
    return status;
}

static ptq_status take_samples(ptq_samples *samples, size_t limit, ptq_sample_file *file,
                               ptq_error *err)
{
    file->first = samples->count;
    file->used = PTQ_MIN(file->feeding.count, limit - samples->count);
    samples->count += file->used;
    if (samples->count < limit)
        samples->left_over += file->feeding.left_over;
    for (size_t i = 0; file->used && i < samples->inputs->count; i++) {
        ptq_feed *feed = &file->feeding.feeds[i];
        const size_t rows = feed->step ? feed->step * file->used : ptq_rows_count(&feed->array);

        PTQ_TRY(ptq_rows_prepare(&feed->array, rows, &samples->scratch, err));
    }
    return PTQ_OK;
}

static ptq_status too_few_rows(const ptq_feeding *feeding, const ptq_values *inputs, ptq_error *err)
{
    const ptq_feed *feed = feeding->pacer;
    const ptq_value *input = inputs->items[feed - feeding->feeds];

    ptq_error_set(err,
                  "its shape %s has too few rows for one sample of input '%s', which is %s; "
                  "save at least %zu",
                  ptq_shape_print(&feed->array.header.shape).text, input->name,
                  ptq_shape_print(&input->shape).text, feed->step);
    return ptq_array_blame(&feed->array, PTQ_ERR_DATA, err);
}

static ptq_status index_samples(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const ptq_values *inputs = &spec->graph->inputs;

    if (!inputs->count)
        return ptq_fail(err, PTQ_ERR_MODEL, "%s: the model has no inputs to give it to",
                        spec->path);
    samples->inputs = &spec->graph->inputs;
    samples->path = ptq_arena_printf(&samples->arena, "%s", spec->path);
    PTQ_TRY_MEMORY(samples->path, err);
    PTQ_TRY(find_files(samples, err));

    /* Every file is checked before any is unpacked, so that a mistake shows at once. */
    ptq_sample_file *files = samples->files.items;
    for (size_t i = 0; i < samples->files.count; i++)
        PTQ_TRY(bind_file(samples, spec, &files[i], err));
    for (size_t i = 0; i < samples->files.count; i++)
        PTQ_TRY(take_samples(samples, spec->limit ? spec->limit : SIZE_MAX, &files[i], err));
    return samples->count ? PTQ_OK : too_few_rows(&files[0].feeding, inputs, err);
}

ptq_status ptq_samples_open(const ptq_samples_spec *spec, ptq_samples **samples, ptq_error *err)
{
    ptq_samples *opened = calloc(1, sizeof *opened);

    PTQ_TRY_MEMORY(opened, err);
    const ptq_status status = index_samples(opened, spec, err);
    if (status)
        ptq_samples_close(opened);
    else
        *samples = opened;
    return status;
}

void ptq_samples_close(ptq_samples *samples)
{
    if (!samples)
        return;
    ptq_scratch_close(&samples->scratch);
    ptq_arena_free(&samples->arena);
    free(samples);
}

size_t ptq_samples_count(const ptq_samples *samples)
{
    return samples->count;
}

size_t ptq_samples_left_over(const ptq_samples *samples)
{
    return samples->left_over;
}

ptq_samples_cut ptq_samples_cut_of(const ptq_samples *samples)
{
    return samples->files.items[0].feeding.pacer->cut;
}

static int by_sample(const void *key, const void *item)
{
    const size_t index = *(const size_t *)key;
    const ptq_sample_file *file = item;

    return index < file->first ? -1 : index >= file->first + file->used;
}

ptq_status ptq_samples_read(const ptq_samples *samples, size_t index, ptq_arena *arena,
                            ptq_tensor *inputs, ptq_error *err)
{
    const ptq_sample_file *file =
        bsearch(&index, samples->files.items, samples->files.count, sizeof *file, by_sample);

    if (!file)
        return ptq_fail(err, PTQ_ERR_USAGE, "%s: it has no sample %zu", samples->path, index);
    for (size_t i = 0; i < samples->inputs->count; i++) {
        const ptq_feed *feed = &file->feeding.feeds[i];

        inputs[i] =
            (ptq_tensor){.type = samples->inputs->items[i]->type, .shape = ptq_feed_shape(feed)};
        PTQ_TRY(ptq_rows_read(&feed->array, (index - file->first) * feed->step, arena, &inputs[i],
                              err));
    }
    return PTQ_OK;
}

ptq_status ptq_samples_read_sound(const ptq_samples *samples, size_t index, ptq_arena *arena,
                                  ptq_tensor *inputs, ptq_error *err)
{
    PTQ_TRY(ptq_samples_read(samples, index, arena, inputs, err));
    for (size_t i = 0; i < samples->inputs->count; i++)
        if (!ptq_tensor_is_below(&inputs[i], 0x1p64F))
            return ptq_fail(
                err, PTQ_ERR_DATA, "sample %zu %s in input '%s'; remove or mend it", index,
                ptq_tensor_is_below(&inputs[i], INFINITY) ? "overflows, with values above 1e19"
                                                          : "has NaN or infinity",
                samples->inputs->items[i]->name);
    return PTQ_OK;
}
