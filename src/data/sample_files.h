/* The inside of ptq_samples, for this folder alone. */
#ifndef PTQ_DATA_SAMPLE_FILES_H
#define PTQ_DATA_SAMPLE_FILES_H

#include "data/feeding.h"

typedef struct ptq_sample_file {
    const char *path;
    ptq_feeding feeding;
    size_t first, used; /* its first sample's index, and how many lie within the limit */
} ptq_sample_file;

struct ptq_samples {
    ptq_arena arena;
    ptq_scratch scratch;
    const char *path;
    PTQ_LIST(ptq_sample_file) files; /* in name order */
    const ptq_values *inputs;
    size_t count, left_over;
};

#endif
