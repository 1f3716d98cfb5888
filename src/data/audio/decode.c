#include "data/audio/decode.h"

#include <errno.h>
#include <math.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK_FRAMES = 4096 };

typedef struct decoder {
    ptq_bytes file;
    size_t position;
    SNDFILE *sound;
    SF_INFO info;
    soxr_t resampler; /* NULL where the rate stays */
    ptq_audio_request request;
    ptq_arena arena;
    float *stored, *mixed, *resampled; /* a block each */
    size_t frames_read, frames_written;
} decoder;

static sf_count_t file_size(void *user)
{
    return (sf_count_t)((const decoder *)user)->file.size;
}

static sf_count_t file_tell(void *user)
{
    return (sf_count_t)((const decoder *)user)->position;
}

static sf_count_t file_seek(sf_count_t offset, int whence, void *user)
{
    const sf_count_t base = whence == SEEK_SET   ? 0
                            : whence == SEEK_CUR ? file_tell(user)
                                                 : file_size(user);
    sf_count_t target;

    if (__builtin_add_overflow(base, offset, &target) || target < 0)
        return -1;
    ((decoder *)user)->position = (size_t)target;
    return target;
}

static sf_count_t file_read(void *to, sf_count_t wanted, void *user)
{
    decoder *d = user;

    if (wanted <= 0 || d->position >= d->file.size)
        return 0;

    const size_t size = PTQ_MIN((size_t)wanted, d->file.size - d->position);
    memcpy(to, d->file.data + d->position, size);
    d->position += size;
    return (sf_count_t)size;
}

/* Some taggers put one before a FLAC file. Its size has seven bits in each of four bytes. */
static ptq_bytes after_id3_tag(ptq_bytes file)
{
    enum { HEADER = 10 };
    size_t size = 0;

    if (file.size < HEADER || memcmp(file.data, "ID3", 3) != 0)
        return file;
    for (size_t i = 6; i < HEADER; i++)
        size = size << 7 | (file.data[i] & 0x7f);
    size = PTQ_MIN(HEADER + size, file.size);
    return (ptq_bytes){file.data + size, file.size - size};
}

/* libsndfile would try thirty other parsers, of which MP3's prints its complaints. */
static bool is_wav_or_flac(ptq_bytes file)
{
    static const char *const marks[] = {"RIFF", "RIFX", "RF64", "fLaC"};

    for (size_t i = 0; i < PTQ_COUNT(marks) && file.size >= 4; i++)
        if (memcmp(file.data, marks[i], 4) == 0)
            return true;
    return false;
}

/* libsndfile blames the file for some allocations that fail. */
static ptq_status damaged(const char *cause, ptq_error *err)
{
    if (errno == ENOMEM)
        return ptq_no_memory(err);
    return ptq_fail(err, PTQ_ERR_DATA,
                    "it is damaged or truncated (%s); copy it again, or remove it", cause);
}

static ptq_status too_long(ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_DATA,
                    "it has more than %d frames, before or after resampling; split it into "
                    "shorter files",
                    PTQ_MOST_AUDIO_FRAMES);
}

/* libsndfile takes whatever is left of a WAV file for all of it. A program that writes to a pipe
 * cannot know the size, and gives about 2 or 4 GiB. */
static bool is_cut_off(const decoder *d)
{
    SF_CHUNK_INFO chunk = {.id = "data", .id_size = 4};
    const SF_CHUNK_ITERATOR *found = sf_get_chunk_iterator(d->sound, &chunk);

    return found && sf_get_chunk_size(found, &chunk) == SF_ERR_NO_ERROR &&
           chunk.datalen > d->file.size && chunk.datalen < 0x7fff0000;
}

static size_t stated_frames(const decoder *d)
{
    return d->info.frames == SF_COUNT_MAX ? 0 : (size_t)d->info.frames;
}

static ptq_status open_sound(decoder *d, ptq_bytes file, ptq_error *err)
{
    SF_VIRTUAL_IO access = {file_size, file_seek, file_read, NULL, file_tell};

    d->file = after_id3_tag(file);
    if (!is_wav_or_flac(d->file))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is not a WAV or FLAC file; convert it to one, or remove it");
    errno = 0;
    d->sound = sf_open_virtual(&access, SFM_READ, &d->info, d);
    if (!d->sound)
        return damaged(sf_strerror(NULL), err);
    if (is_cut_off(d) || errno == ENOMEM)
        return damaged("its header gives more sound than it holds", err);
    if (d->info.samplerate < PTQ_LEAST_AUDIO_RATE || d->info.samplerate > PTQ_MOST_AUDIO_RATE)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "its rate is %d Hz, which is outside %d to %d; resample it, or remove it",
                        d->info.samplerate, PTQ_LEAST_AUDIO_RATE, PTQ_MOST_AUDIO_RATE);
    return stated_frames(d) > PTQ_MOST_AUDIO_FRAMES ? too_long(err) : PTQ_OK;
}

static void close_sound(decoder *d)
{
    if (d->sound)
        sf_close(d->sound);
    soxr_delete(d->resampler);
    ptq_arena_free(&d->arena);
}

ptq_status ptq_audio_identify(ptq_bytes file, ptq_audio_header *header, ptq_error *err)
{
    decoder d = {0};
    const ptq_status status = open_sound(&d, file, err);

    if (status == PTQ_OK)
        *header = (ptq_audio_header){(size_t)d.info.samplerate, stated_frames(&d)};
    close_sound(&d);
    return status;
}

static ptq_status start_decoding(decoder *d, ptq_error *err)
{
    const size_t rate = (size_t)d->info.samplerate, channels = d->request.channels;
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);

    if (stated_frames(d) * d->request.rate / rate > PTQ_MOST_AUDIO_FRAMES)
        return too_long(err);
    PTQ_NEW(d->stored, &d->arena, BLOCK_FRAMES * (size_t)d->info.channels, err);
    PTQ_NEW(d->mixed, &d->arena, BLOCK_FRAMES * channels, err);
    if (rate == d->request.rate)
        return PTQ_OK;
    PTQ_NEW(d->resampled, &d->arena, BLOCK_FRAMES * channels, err);
    d->resampler = soxr_create((double)rate, (double)d->request.rate, (unsigned)channels, NULL,
                               NULL, &quality, NULL);
    PTQ_TRY_MEMORY(d->resampler, err);
    return PTQ_OK;
}

static ptq_status mix_channels(decoder *d, size_t frames, ptq_error *err)
{
    const size_t own = (size_t)d->info.channels, wanted = d->request.channels;

    for (size_t frame = 0; frame < frames; frame++) {
        const float *from = d->stored + frame * own;
        float sum = from[0];

        for (size_t channel = 1; channel < own; channel++)
            sum += from[channel];
        if (!isfinite(sum))
            return ptq_fail(
                err, PTQ_ERR_DATA, "it has NaN or infinity at %s; remove or mend it",
                ptq_audio_time(d->frames_read + frame, (size_t)d->info.samplerate).text);
        for (size_t channel = 0; channel < wanted; channel++)
            d->mixed[frame * wanted + channel] = own == wanted ? from[channel] : sum / (float)own;
    }
    return PTQ_OK;
}

/* Into `mixed`. Gives no frames at the end of the file. */
static ptq_status read_block(decoder *d, size_t *frames, ptq_error *err)
{
    errno = 0;
    *frames = (size_t)sf_readf_float(d->sound, d->stored, BLOCK_FRAMES);
    if (sf_error(d->sound) != SF_ERR_NO_ERROR || errno == ENOMEM)
        return damaged(sf_strerror(d->sound), err);
    if (!*frames && d->frames_read < stated_frames(d))
        return damaged("its header gives more sound than it holds", err);
    PTQ_TRY(mix_channels(d, *frames, err));
    d->frames_read += *frames;
    return d->frames_read > PTQ_MOST_AUDIO_FRAMES ? too_long(err) : PTQ_OK;
}

static ptq_status write_block(decoder *d, const float *values, size_t frames, ptq_scratch *decoded,
                              ptq_error *err)
{
    const size_t size = frames * d->request.channels * sizeof *values;

    if ((d->frames_written += frames) > PTQ_MOST_AUDIO_FRAMES)
        return too_long(err);
    if (ptq_scratch_admit(decoded, size, err) != PTQ_OK)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "with it, the sound would decode to more than %d GiB; use fewer files",
                        (int)(PTQ_MOST_UNPACKED_BYTES >> 30));
    return ptq_scratch_append(decoded, values, size, err);
}

/* With no frames, writes those that the filter still holds. */
static ptq_status resample_block(decoder *d, size_t frames, ptq_scratch *decoded, ptq_error *err)
{
    size_t done = 0, taken = 0, made;

    do {
        const float *from = frames ? d->mixed + done * d->request.channels : NULL;

        if (soxr_process(d->resampler, from, frames - done, &taken, d->resampled, BLOCK_FRAMES,
                         &made))
            return ptq_no_memory(err);
        PTQ_TRY(write_block(d, d->resampled, made, decoded, err));
        done += taken;
    } while (frames ? done < frames : made > 0);
    return PTQ_OK;
}

static ptq_status decode(decoder *d, ptq_bytes file, ptq_scratch *decoded, ptq_error *err)
{
    size_t frames;

    PTQ_TRY(open_sound(d, file, err));
    PTQ_TRY(start_decoding(d, err));
    do {
        PTQ_TRY(read_block(d, &frames, err));
        PTQ_TRY(d->resampler ? resample_block(d, frames, decoded, err)
                             : write_block(d, d->mixed, frames, decoded, err));
    } while (frames && d->frames_written < d->request.enough);
    if (!d->frames_written)
        return ptq_fail(err, PTQ_ERR_DATA, "it holds no sound; remove it");
    return PTQ_OK;
}

ptq_status ptq_audio_decode(ptq_bytes file, const ptq_audio_request *request, ptq_scratch *decoded,
                            size_t *frames, ptq_error *err)
{
    decoder d = {.request = *request};
    const ptq_status status = decode(&d, file, decoded, err);

    *frames = d.frames_written;
    close_sound(&d);
    return status;
}

ptq_time_text ptq_audio_time(size_t frame, size_t rate)
{
    const size_t milliseconds = (frame * 1000 + rate / 2) / rate;
    ptq_time_text time;

    snprintf(time.text, sizeof time.text, "%zu.%03zu s", milliseconds / 1000, milliseconds % 1000);
    return time;
}
