/* Samples that a language model writes itself. */
#ifndef PTQ_GENERATE_GENERATE_H
#define PTQ_GENERATE_GENERATE_H

#include "data/sample_source.h"
#include "generate/decoding.h"
#include "generate/markers.h"

/* Sequences in one pass over the weights. It is fixed, since it may change how sums round. */
enum { PTQ_GENERATED_BATCH = 16 };

typedef struct ptq_generation {
    ptq_decoding_spec decoding; /* but for its batch */
    const ptq_markers *markers;
    size_t count;
} ptq_generation;

/* Its content is a ptq_generation, which is needed only while it opens. Every other sample is a
 * chat, where the markers have one. */
extern const ptq_sample_source ptq_generated_source;

#endif
