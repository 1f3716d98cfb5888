/* WAV and FLAC files, as float32 from -1 to 1. A frame is one value for each channel. */
#ifndef PTQ_DATA_AUDIO_DECODE_H
#define PTQ_DATA_AUDIO_DECODE_H

#include "data/scratch.h"

typedef struct ptq_audio_header {
    size_t rate;
    size_t frames; /* 0 where the file does not say, as when it was written to a pipe */
} ptq_audio_header;

ptq_status ptq_audio_identify(ptq_bytes file, ptq_audio_header *header, ptq_error *err);

typedef struct ptq_audio_request {
    size_t rate;
    size_t channels; /* 1 or 2; for a file with another number, each is the mean of its own */
    size_t enough;   /* frames after which the rest may be left out */
} ptq_audio_request;

/* Appends at least one frame to `decoded`, with the channels interleaved. */
ptq_status ptq_audio_decode(ptq_bytes file, const ptq_audio_request *request, ptq_scratch *decoded,
                            size_t *frames, ptq_error *err);

/* As "12.032 s", for use in place. */
typedef struct ptq_time_text {
    char text[32];
} ptq_time_text;

ptq_time_text ptq_audio_time(size_t frame, size_t rate);

#endif
