#include "data/audio/waveform.h"

#include "base/limits.h"

#include <inttypes.h>
#include <math.h>

enum { STEREO = 2 };

bool ptq_waveform_of(const ptq_value *input, ptq_waveform *form)
{
    const int64_t *dims = input->shape.dims;
    int time = input->shape.rank - 1;

    if (!input->has_shape || (!ptq_dtypes[input->type].is_float && input->type != PTQ_I16))
        return false;
    while (time >= 0 && (dims[time] == 1 || dims[time] == STEREO))
        time--;
    if (time < 0 || !dims[time] || dims[time] > PTQ_MOST_AUDIO_FRAMES)
        return false;
    *form = (ptq_waveform){input, time, .batch = time && dims[0] > 1 ? (size_t)dims[0] : 1,
                           .channels = 1, .length = (size_t)PTQ_MAX(dims[time], 0)};
    for (int axis = 1; axis < input->shape.rank; axis++) {
        if (axis == time || dims[axis] == 1 || dims[axis] < 0)
            continue;
        if (dims[axis] != STEREO || form->channels == STEREO)
            return false;
        form->channels = STEREO;
        form->channels_last = axis > time;
    }
    return true;
}

ptq_status ptq_waveform_plan(const ptq_value *input, const ptq_audio_options *options,
                             ptq_waveform *form, ptq_error *err)
{
    const ptq_shape_text shape = ptq_shape_print(&input->shape);

    if (!ptq_waveform_of(input, form))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "input '%s' is %s %s, which is no waveform in floats or int16; for a model "
                        "that takes features, such as a spectrogram, save those as NumPy arrays",
                        input->name, ptq_dtypes[input->type].name, shape.text);
    if (form->length && options->length && form->length != (size_t)options->length)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "audio.length is %" PRId64 ", but input '%s' is %s; leave it out",
                        options->length, input->name, shape.text);
    form->length = PTQ_MAX(form->length, (size_t)options->length);
    form->hop = options->hop ? (size_t)options->hop : form->length;
    form->normalize = options->normalize;
    if (!form->length && (form->hop || form->batch > 1))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "input '%s' is %s, so %s needs the length of a window; set audio.length",
                        input->name, shape.text, form->hop ? "audio.hop" : "its batch");
    if (form->normalize && input->type == PTQ_I16)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "input '%s' takes int16, which cannot hold normalized sound; leave out "
                        "audio.normalize",
                        input->name);
    return PTQ_OK;
}

size_t ptq_waveform_windows(const ptq_waveform *form, size_t frames)
{
    return form->length && frames > form->length ? (frames - form->length) / form->hop + 1 : 1;
}

void ptq_waveform_normalize(float *values, size_t count)
{
    static const double epsilon = 1e-7; /* as in transformers' feature extractors */
    double mean = 0, variance = 0;

    for (size_t i = 0; i < count; i++)
        mean += values[i];
    mean /= (double)count;
    for (size_t i = 0; i < count; i++)
        variance += (values[i] - mean) * (values[i] - mean);

    const double deviation = sqrt(variance / (double)count + epsilon);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((values[i] - mean) / deviation);
}

static ptq_status separate_channels(const ptq_waveform *form, size_t length, ptq_arena *arena,
                                    ptq_tensor *reals, ptq_error *err)
{
    const float *from = reals->data;

    PTQ_TRY(ptq_tensor_alloc(reals, arena, err));
    float *to = reals->data;
    for (size_t row = 0; row < form->batch * STEREO; row++)
        for (size_t frame = 0; frame < length; frame++)
            to[row * length + frame] =
                from[(row / STEREO * length + frame) * STEREO + row % STEREO];
    return PTQ_OK;
}

ptq_status ptq_waveform_fill(const ptq_waveform *form, float *windows, size_t length,
                             ptq_arena *arena, ptq_tensor *tensor, ptq_error *err)
{
    ptq_tensor reals = {.type = PTQ_F32, .shape = form->value->shape, .data = windows};

    for (int axis = 0; axis < reals.shape.rank; axis++)
        reals.shape.dims[axis] =
            axis == form->time_axis ? (int64_t)length : PTQ_MAX(reals.shape.dims[axis], 1);

    const size_t count = form->value->type == PTQ_I16 ? ptq_tensor_count(&reals) : 0;
    for (size_t i = 0; i < count; i++)
        windows[i] = fminf(fmaxf(rintf(windows[i] * -INT16_MIN), INT16_MIN), INT16_MAX);
    if (form->channels == STEREO && !form->channels_last)
        PTQ_TRY(separate_channels(form, length, arena, &reals, err));
    return ptq_tensor_load(&reals, form->value->type, arena, tensor, err);
}
