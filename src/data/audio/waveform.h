/* From decoded sound to a model's input. */
#ifndef PTQ_DATA_AUDIO_WAVEFORM_H
#define PTQ_DATA_AUDIO_WAVEFORM_H

#include "config/audio_options.h"
#include "graph/graph.h"

/* How an input holds a waveform. Axis 0 is the batch, unless it is time. */
typedef struct ptq_waveform {
    const ptq_value *value;
    int time_axis;
    bool channels_last;
    size_t batch, channels;
    size_t length, hop; /* of a window, in frames; 0 where a window is a whole file */
    bool normalize;
} ptq_waveform;

/* As far as the model says. False for an input that cannot take a waveform. */
bool ptq_waveform_of(const ptq_value *input, ptq_waveform *form);

/* Fails where the options and the model's input do not go together. */
ptq_status ptq_waveform_plan(const ptq_value *input, const ptq_audio_options *options,
                             ptq_waveform *form, ptq_error *err);

/* A file's last frames are left out unless they fill a window, but each file has at least one. */
size_t ptq_waveform_windows(const ptq_waveform *form, size_t frames);

/* Scales `count` values to a mean of 0 and a variance of 1. */
void ptq_waveform_normalize(float *values, size_t count);

/* `windows` holds a batch of `length` frames each, with the channels interleaved. It may be
 * changed, and become the tensor's data. */
ptq_status ptq_waveform_fill(const ptq_waveform *form, float *windows, size_t length,
                             ptq_arena *arena, ptq_tensor *tensor, ptq_error *err);

#endif
