/* How sound files become a model's input. */
#ifndef PTQ_CONFIG_AUDIO_OPTIONS_H
#define PTQ_CONFIG_AUDIO_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

/* A number is 0 where it was not given. */
typedef struct ptq_audio_options {
    int64_t rate;        /* in Hz */
    int64_t length, hop; /* of a window, in frames at that rate */
    bool normalize;
} ptq_audio_options;

static inline bool ptq_audio_given(const ptq_audio_options *options)
{
    return options->rate || options->length || options->hop || options->normalize;
}

#endif
