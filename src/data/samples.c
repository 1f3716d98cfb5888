#include "data/audio/files.h"
#include "data/constants.h"
#include "data/images/files.h"
#include "data/sample_files.h"
#include "data/text/files.h"
#include "formats/gguf/vocabulary.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* count * shard / shards, so that splits of different sizes fit together: 1/2 starts at 2/4. */
static size_t shard_start(size_t count, size_t shard, size_t shards)
{
    return count / shards * shard + count % shards * shard / shards;
}

ptq_samples_spec ptq_samples_spec_for(const ptq_options *options, const char *path,
                                      const ptq_graph *graph)
{
    return (ptq_samples_spec){.path = path,
                              .graph = graph,
                              .images = &options->images,
                              .audio = &options->audio,
                              .text = &options->text,
                              .checkpoint = options->model && (ptq_is_folder(options->model) ||
                                                               ptq_is_gguf_file(options->model))
                                                ? options->model
                                                : NULL,
                              .constants = &options->calibration.constants,
                              .stream_per_file = options->calibration.stream_per_file};
}

/* Arrays come before images, unless the settings speak of images. */
static ptq_status choose_source(const ptq_samples_spec *spec, ptq_arena *work,
                                const ptq_sample_source **source, ptq_error *err)
{
    bool takes_images = ptq_is_image_path(spec->path), takes_audio, takes_text;
    ptq_folder folder;

    if (ptq_path_has_extension(spec->path, ".gguf"))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: a GGUF file holds no samples; give an importance matrix as "
                        "calibration.statistics",
                        spec->path);
    PTQ_TRY(ptq_text_is_meant(spec, work, &takes_text, err));
    if (takes_text) {
        *source = &ptq_text_source;
        return PTQ_OK;
    }
    PTQ_TRY(ptq_audio_is_meant(spec, work, &takes_audio, err));
    if (takes_audio) {
        *source = &ptq_audio_source;
        return PTQ_OK;
    }
    if (ptq_is_folder(spec->path)) {
        PTQ_TRY(ptq_folder_list(spec->path, false, work, &folder, err));
        takes_images = !ptq_folder_count(&folder, ptq_is_array_path);
        if (!takes_images && spec->images && ptq_images_given(spec->images)) {
            PTQ_TRY(ptq_folder_list(spec->path, true, work, &folder, err));
            takes_images = ptq_folder_count(&folder, ptq_is_image_path);
        }
    }
    *source = takes_images ? &ptq_image_source : &ptq_numpy_source;
    return PTQ_OK;
}

ptq_status ptq_samples_list_files(const ptq_samples_spec *spec, ptq_arena *arena, ptq_paths *files,
                                  ptq_error *err)
{
    const ptq_sample_source *source;
    ptq_folder folder;

    if (!ptq_is_folder(spec->path))
        return PTQ_OK;
    PTQ_TRY(choose_source(spec, arena, &source, err));
    PTQ_TRY(ptq_folder_list(spec->path, source != &ptq_numpy_source, arena, &folder, err));
    for (size_t i = 0; i < folder.files.count; i++)
        if (source->takes_file(folder.files.items[i]))
            PTQ_PUSH(*files, arena, err, folder.files.items[i]);
    return PTQ_OK;
}

/* Leaves in `spec` a graph without the constant inputs, so that no source sees them. */
static ptq_status hide_constants(ptq_samples *samples, ptq_samples_spec *spec, ptq_error *err)
{
    ptq_graph *fed = ptq_arena_copy(&samples->arena, spec->graph, sizeof *fed);

    PTQ_TRY_MEMORY(fed, err);
    samples->constants = spec->constants;
    spec->graph = fed;
    return ptq_constants_bind(spec->constants, samples->all_inputs, &samples->arena, &fed->inputs,
                              err);
}

static ptq_status open_source(ptq_samples *samples, ptq_samples_spec *spec, ptq_error *err)
{
    const size_t shards = PTQ_MAX(spec->shards, 1);

    if (!spec->graph->inputs.count)
        return ptq_fail(err, PTQ_ERR_MODEL, "%s: the model has no inputs to give it to",
                        spec->path);
    samples->all_inputs = &spec->graph->inputs;
    if (spec->constants && spec->constants->count)
        PTQ_TRY(hide_constants(samples, spec, err));
    samples->inputs = &spec->graph->inputs;
    samples->name = ptq_arena_printf(&samples->arena, "%s", spec->path);
    PTQ_TRY_MEMORY(samples->name, err);
    PTQ_TRY(samples->source->open(samples, spec, err));
    samples->share = (ptq_sample_range){shard_start(samples->count, spec->shard, shards),
                                        shard_start(samples->count, spec->shard + 1, shards)};
    return samples->source->prepare ? samples->source->prepare(samples, err) : PTQ_OK;
}

ptq_status ptq_samples_open(const ptq_samples_spec *spec, ptq_samples **samples, ptq_error *err)
{
    ptq_samples *opened = calloc(1, sizeof *opened);

    PTQ_TRY_MEMORY(opened, err);
    opened->source = spec->source;

    ptq_samples_spec for_source = *spec;
    ptq_arena work = {0};
    ptq_status status = spec->source ? PTQ_OK : choose_source(spec, &work, &opened->source, err);
    ptq_arena_free(&work);
    if (!status)
        status = open_source(opened, &for_source, err);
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
    if (samples->source && samples->source->close)
        samples->source->close(samples);
    ptq_arena_free(&samples->arena);
    free(samples);
}

size_t ptq_samples_count(const ptq_samples *samples)
{
    return samples->count;
}

ptq_sample_range ptq_samples_share(const ptq_samples *samples)
{
    return samples->share;
}

size_t ptq_samples_left_over(const ptq_samples *samples)
{
    return samples->left_over;
}

const char *ptq_samples_note(const ptq_samples *samples)
{
    return samples->note;
}

bool ptq_samples_are_images(const ptq_samples *samples)
{
    return samples->source == &ptq_image_source;
}

bool ptq_samples_are_audio(const ptq_samples *samples)
{
    return samples->source == &ptq_audio_source;
}

bool ptq_samples_starts_stream(const ptq_samples *samples, size_t index)
{
    return !index ||
           (samples->source->starts_stream && samples->source->starts_stream(samples, index));
}

ptq_samples_cut ptq_samples_cut_of(const ptq_samples *samples)
{
    return samples->cut;
}

ptq_sample_place ptq_place_of_rows(const char *path, size_t first, size_t count)
{
    ptq_sample_place place;

    if (count > 1)
        snprintf(place.text, sizeof place.text, "%s, rows %zu to %zu", path, first,
                 first + count - 1);
    else if (count)
        snprintf(place.text, sizeof place.text, "%s, row %zu", path, first);
    else
        snprintf(place.text, sizeof place.text, "%s", path);
    return place;
}

ptq_sample_place ptq_samples_place(const ptq_samples *samples, size_t index)
{
    return samples->source->place(samples, index);
}

const char *ptq_samples_file(const ptq_samples *samples, size_t index)
{
    return samples->source->file ? samples->source->file(samples, index) : samples->name;
}

const char *ptq_samples_name(const ptq_samples *samples, size_t index, ptq_arena *arena)
{
    return ptq_arena_printf(arena, "%s", ptq_samples_place(samples, index).text);
}

static ptq_status read_with_constants(const ptq_samples *samples, size_t index, ptq_arena *arena,
                                      ptq_tensor *inputs, ptq_error *err)
{
    ptq_tensor *fed;

    PTQ_NEW(fed, arena, samples->inputs->count, err);
    PTQ_TRY(samples->source->read(samples, index, arena, fed, err));
    for (size_t i = 0, taken = 0; i < samples->all_inputs->count; i++) {
        const ptq_value *input = samples->all_inputs->items[i];
        const ptq_constant_input *constant = ptq_constant_of(samples->constants, input);

        if (constant)
            PTQ_TRY(ptq_constant_fill(constant, input, (ptq_fed){samples->inputs, fed}, arena,
                                      &inputs[i], err));
        else
            inputs[i] = fed[taken++];
    }
    return PTQ_OK;
}

ptq_status ptq_samples_read(const ptq_samples *samples, size_t index, ptq_arena *arena,
                            ptq_tensor *inputs, ptq_error *err)
{
    if (index < samples->share.first || index >= samples->share.end)
        return ptq_fail(err, PTQ_ERR_USAGE, "%s: it has no sample %zu", samples->name, index);
    return (samples->constants ? read_with_constants : samples->source->read)(samples, index, arena,
                                                                              inputs, err);
}

ptq_status ptq_samples_read_finite(const ptq_samples *samples, size_t index, ptq_arena *arena,
                                   ptq_tensor *inputs, ptq_error *err)
{
    PTQ_TRY(ptq_samples_read(samples, index, arena, inputs, err));
    for (size_t i = 0; i < samples->all_inputs->count; i++)
        if (!ptq_tensor_is_below(&inputs[i], 0x1p64F))
            return ptq_fail(
                err, PTQ_ERR_DATA, "sample %zu %s in input '%s' (%s); remove or mend it", index,
                ptq_tensor_is_below(&inputs[i], INFINITY) ? "overflows, with values above 1e19"
                                                          : "has NaN or infinity",
                samples->all_inputs->items[i]->name, ptq_samples_place(samples, index).text);
    return PTQ_OK;
}

ptq_status ptq_labels_read(const ptq_samples *samples, const char *name, const char *path,
                           ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    return samples->source->labels(samples, name, path, arena, labels, err);
}
