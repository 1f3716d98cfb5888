/* Samples in WAV and FLAC files. Each is decoded once, into a temporary file, and cut into windows.
 */
#ifndef PTQ_DATA_AUDIO_FILES_H
#define PTQ_DATA_AUDIO_FILES_H

#include "data/sample_source.h"

extern const ptq_sample_source ptq_audio_source;

/* Whether the spec's path stands for sound. Where the settings do not say, arrays come first, and
 * then whichever a folder has more of, sound or images. */
ptq_status ptq_audio_is_meant(const ptq_samples_spec *spec, ptq_arena *work, bool *is_meant,
                              ptq_error *err);

#endif
