#include "data/audio/files.h"

#include "base/files/mapping.h"
#include "data/audio/decode.h"
#include "data/audio/waveform.h"
#include "data/file_labels.h"

#include <stdio.h>
#include <stdlib.h>

/* A decoded file. */
typedef struct clip {
    size_t file;     /* in the folder */
    uint64_t offset; /* in the scratch file */
    size_t frames;
    size_t first, windows; /* its first window's index among all, and how many it gives */
} clip;

typedef struct audio_files {
    ptq_folder folder; /* with the WAV and FLAC files as its only ones */
    ptq_waveform form;
    size_t rate;
    PTQ_LIST(clip) clips;
    size_t windows;
    ptq_scratch decoded;
} audio_files;

static bool is_other_audio_path(const char *path)
{
    static const char *const extensions[] = {".mp3", ".ogg", ".opus", ".m4a", ".aac",
                                             ".wma", ".aif", ".aiff", ".sph"};

    for (size_t i = 0; i < PTQ_COUNT(extensions); i++)
        if (ptq_path_has_extension(path, extensions[i]))
            return true;
    return false;
}

ptq_status ptq_audio_is_meant(const ptq_samples_spec *spec, ptq_arena *work, bool *is_meant,
                              ptq_error *err)
{
    const bool is_asked = spec->audio && ptq_audio_given(spec->audio);
    ptq_folder folder;

    *is_meant = false;
    PTQ_TRY(ptq_folder_list(spec->path, false, work, &folder, err));
    const size_t arrays = ptq_folder_count(&folder, ptq_is_array_path);
    if (arrays && !is_asked)
        return PTQ_OK;

    PTQ_TRY(ptq_folder_list(spec->path, true, work, &folder, err));
    const size_t sounds = ptq_folder_count(&folder, ptq_is_audio_path);
    const size_t images = ptq_folder_count(&folder, ptq_is_image_path);
    if (!sounds)
        *is_meant = !arrays && !images && ptq_folder_count(&folder, is_other_audio_path);
    else if (images && !is_asked)
        *is_meant = sounds > images && !(spec->images && ptq_images_given(spec->images));
    else
        *is_meant = true;
    return PTQ_OK;
}

static ptq_status add_note(ptq_samples *samples, const char *note, ptq_error *err)
{
    PTQ_TRY_MEMORY(note, err);
    samples->note =
        samples->note ? ptq_arena_printf(&samples->arena, "%s; %s", samples->note, note) : note;
    return samples->note ? PTQ_OK : ptq_no_memory(err);
}

/* Transcripts often lie beside sound, so only sound in other formats is worth a note. */
static ptq_status find_files(ptq_samples *samples, ptq_folder *folder, ptq_error *err)
{
    const char *other = NULL;
    size_t kept = 0, others = 0;

    PTQ_TRY(ptq_folder_list(samples->name, true, &samples->arena, folder, err));
    for (size_t i = 0; i < folder->files.count; i++) {
        const char *path = folder->files.items[i];

        if (ptq_is_audio_path(path))
            folder->files.items[kept++] = path;
        else if (is_other_audio_path(path) && !others++)
            other = path;
    }
    folder->files.count = kept;
    if (!kept)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: of sound, only WAV and FLAC files are read; convert it to one",
                        other ? other : samples->name);
    if (!others)
        return PTQ_OK;
    return add_note(
        samples,
        ptq_arena_printf(&samples->arena,
                         "skipped %s%s, since of sound only WAV and FLAC files are read", other,
                         others > 1 ? " and more like it" : ""),
        err);
}

static ptq_status plan_input(ptq_samples *samples, const ptq_samples_spec *spec,
                             const ptq_audio_options *options, ptq_error *err)
{
    const ptq_values *inputs = samples->inputs;
    ptq_waveform *form = &((audio_files *)samples->state)->form;

    if (inputs->count > 1)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "sound feeds one input, but %zu are left to feed, such as '%s' and '%s'; "
                        "list the others in calibration.state or calibration.constants, as "
                        "'quantize init MODEL' suggests",
                        inputs->count, inputs->items[0]->name, inputs->items[1]->name);
    PTQ_TRY(ptq_waveform_plan(inputs->items[0], options, form, err));
    if (spec->is_stream && form->batch > 1)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "input '%s' takes %zu streams at once, but sound files give one; export "
                        "the model with a batch of 1",
                        form->value->name, form->batch);
    if (spec->is_stream && !form->length)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "input '%s' is %s, so a whole file would be one step of the stream; set "
                        "audio.length",
                        form->value->name, ptq_shape_print(&form->value->shape).text);
    return PTQ_OK;
}

static ptq_status read_header(const char *path, ptq_audio_header *header, ptq_error *err)
{
    ptq_bytes file;

    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    const ptq_status status = ptq_audio_identify(file, header, err);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s", path);
    return PTQ_OK;
}

/* Every file is checked before any is decoded, so that a mistake shows at once. Settles the rate,
 * and gives about how many windows there are. */
static ptq_status read_headers(ptq_samples *samples, size_t given_rate, size_t *windows,
                               ptq_error *err)
{
    audio_files *audio = samples->state;
    const ptq_paths *files = &audio->folder.files;

    audio->rate = given_rate;
    for (size_t i = 0; i < files->count; i++) {
        ptq_audio_header header;

        PTQ_TRY(ptq_pool_poll(audio->decoded.pool, err));
        PTQ_TRY(read_header(files->items[i], &header, err));
        audio->rate = audio->rate ? audio->rate : header.rate;
        if (!given_rate && header.rate != audio->rate)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%s: its rate is %zu Hz, but that of %s is %zu Hz; set audio.rate to "
                            "the model's",
                            files->items[i], header.rate, files->items[0], audio->rate);
        *windows += ptq_waveform_windows(&audio->form, header.frames * audio->rate / header.rate);
    }
    if (given_rate)
        return PTQ_OK;
    return add_note(samples,
                    ptq_arena_printf(&samples->arena,
                                     "audio.rate is not set, so the model got %s at its own %zu Hz",
                                     samples->name, audio->rate),
                    err);
}

/* Adds at most `wanted` windows. */
static ptq_status decode_file(ptq_samples *samples, size_t index, size_t wanted, ptq_error *err)
{
    audio_files *audio = samples->state;
    const ptq_waveform *form = &audio->form;
    const char *path = audio->folder.files.items[index];
    const bool may_stop = form->length && wanted <= PTQ_MOST_AUDIO_FRAMES;
    /* With a second window, so that a sample has the same name under any limit. */
    const ptq_audio_request request = {audio->rate, form->channels,
                                       may_stop ? wanted * form->hop + form->length : SIZE_MAX};
    clip made = {index, audio->decoded.size, .first = audio->windows};
    ptq_bytes file;

    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    const ptq_status status = ptq_audio_decode(file, &request, &audio->decoded, &made.frames, err);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s", path);
    made.windows = PTQ_MIN(ptq_waveform_windows(form, made.frames), wanted);
    audio->windows += made.windows;
    PTQ_PUSH(audio->clips, &samples->arena, err, made);
    return PTQ_OK;
}

static ptq_status decode_files(ptq_samples *samples, size_t limit, size_t all_windows,
                               ptq_error *err)
{
    audio_files *audio = samples->state;
    const size_t all = audio->folder.files.count, batch = audio->form.batch;
    const size_t wanted = limit && limit < SIZE_MAX / batch ? limit * batch : SIZE_MAX;
    /* Subfolders are usually classes or speakers, of which the first files would hold only one. */
    const size_t taken = wanted < all_windows && audio->folder.subfolders.count > 1
                             ? PTQ_MIN(ptq_divide_up(wanted, all_windows / all), all)
                             : all;

    for (size_t i = 0; i < taken && audio->windows < wanted; i++)
        PTQ_TRY(decode_file(samples, i * all / taken, wanted - audio->windows, err));
    if (audio->windows < batch)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it has %zu of the %zu windows that one batch of input '%s' takes; add "
                        "more sound",
                        samples->name, audio->windows, batch, audio->form.value->name);
    samples->count = audio->windows / batch;
    samples->left_over = audio->windows % batch;
    samples->cut = audio->form.time_axis ? PTQ_CUT_BATCHES : PTQ_CUT_ROWS;
    return PTQ_OK;
}

static ptq_status open_audio(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const ptq_audio_options options = spec->audio ? *spec->audio : (ptq_audio_options){0};
    size_t windows = 0;
    audio_files *audio;

    PTQ_NEW(audio, &samples->arena, 1, err);
    samples->state = audio;
    audio->decoded.pool = spec->pool;
    PTQ_TRY(find_files(samples, &audio->folder, err));
    PTQ_TRY_AT(plan_input(samples, spec, &options, err), err, "%s", samples->name);
    PTQ_TRY(read_headers(samples, (size_t)options.rate, &windows, err));
    return decode_files(samples, spec->limit, windows, err);
}

static int by_window(const void *key, const void *item)
{
    const size_t window = *(const size_t *)key;
    const clip *one = item;

    return window < one->first ? -1 : window >= one->first + one->windows;
}

/* The frames of a file that a window holds. Silence follows them if they are too few. */
typedef struct excerpt {
    const clip *clip;
    size_t start, frames;
} excerpt;

static excerpt excerpt_of(const audio_files *audio, size_t window)
{
    const clip *found =
        bsearch(&window, audio->clips.items, audio->clips.count, sizeof *found, by_window);
    const size_t length = audio->form.length;

    return (excerpt){found, (window - found->first) * audio->form.hop,
                     length ? PTQ_MIN(length, found->frames) : found->frames};
}

static ptq_status read_audio(const ptq_samples *samples, size_t index, ptq_arena *arena,
                             ptq_tensor *inputs, ptq_error *err)
{
    const audio_files *audio = samples->state;
    const ptq_waveform *form = &audio->form;
    const size_t length = form->length ? form->length : excerpt_of(audio, index).frames;
    const size_t frame_size = form->channels * sizeof(float);
    float *windows = ptq_arena_alloc(arena, form->batch, length * frame_size);

    PTQ_TRY_MEMORY(windows, err);
    for (size_t row = 0; row < form->batch; row++) {
        const excerpt part = excerpt_of(audio, index * form->batch + row);
        float *window = windows + row * length * form->channels;

        PTQ_TRY(ptq_scratch_read(&audio->decoded, part.clip->offset + part.start * frame_size,
                                 window, part.frames * frame_size, err));
        if (form->normalize)
            ptq_waveform_normalize(window, part.frames * form->channels);
    }
    return ptq_waveform_fill(form, windows, length, arena, inputs, err);
}

static ptq_sample_place place_in_time(const ptq_samples *samples, size_t index)
{
    const audio_files *audio = samples->state;
    const excerpt first = excerpt_of(audio, index * audio->form.batch);
    const excerpt last = excerpt_of(audio, (index + 1) * audio->form.batch - 1);
    const char *const *paths = audio->folder.files.items;
    const bool in_one = first.clip == last.clip;
    ptq_sample_place place;

    if (in_one && ptq_waveform_windows(&audio->form, first.clip->frames) == 1)
        return ptq_place_of_rows(paths[first.clip->file], 0, 0);
    snprintf(place.text, sizeof place.text, "%s, %s to %s%s%s", paths[first.clip->file],
             ptq_audio_time(first.start, audio->rate).text, in_one ? "" : paths[last.clip->file],
             in_one ? "" : ", ", ptq_audio_time(last.start + last.frames, audio->rate).text);
    return place;
}

static bool starts_file(const ptq_samples *samples, size_t index)
{
    const audio_files *audio = samples->state;

    return !excerpt_of(audio, index * audio->form.batch).start;
}

static size_t file_of_window(const ptq_samples *samples, size_t window)
{
    return excerpt_of(samples->state, window).clip->file;
}

static const char *path_of_sample(const ptq_samples *samples, size_t index)
{
    const audio_files *audio = samples->state;

    return audio->folder.files.items[file_of_window(samples, index * audio->form.batch)];
}

static ptq_status label_windows(const ptq_samples *samples, const char *name, const char *path,
                                ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    const audio_files *audio = samples->state;
    const ptq_labelled_files files = {samples, &audio->folder, "sound file", audio->form.batch,
                                      file_of_window};

    return ptq_label_files(&files, name, path, arena, labels, err);
}

static void close_audio(ptq_samples *samples)
{
    audio_files *audio = samples->state;

    if (audio)
        ptq_scratch_close(&audio->decoded);
}

const ptq_sample_source ptq_audio_source = {
    .takes_file = ptq_is_audio_path,
    .open = open_audio,
    .read = read_audio,
    .file = path_of_sample,
    .place = place_in_time,
    .starts_stream = starts_file,
    .labels = label_windows,
    .close = close_audio,
};
