/* A page of code, chat, sums and other languages, which a language model is fitted to beside its
 * samples. A fit to prose alone would gain next to nothing on those. */
#ifndef PTQ_GENERATE_GENERAL_TEXT_H
#define PTQ_GENERATE_GENERAL_TEXT_H

#include "data/samples.h"
#include "generate/markers.h"

extern const char ptq_general_text[];

/* The content of ptq_extended_source: these samples, and then that text in equal windows. It
 * outlives them. */
typedef struct ptq_extension {
    const ptq_samples *samples;
    ptq_markers markers;
    size_t longest; /* of a window; more than the opening */
} ptq_extension;

extern const ptq_sample_source ptq_extended_source;

#endif
