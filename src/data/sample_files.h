/* Samples in NumPy files. */
#ifndef PTQ_DATA_SAMPLE_FILES_H
#define PTQ_DATA_SAMPLE_FILES_H

#include "data/feeding.h"
#include "data/sample_source.h"

typedef struct ptq_sample_file {
    const char *path;
    ptq_feeding feeding;
    size_t first, used; /* its first sample's index, and how many lie within the limit */
} ptq_sample_file;

typedef PTQ_LIST(ptq_sample_file) ptq_file_list;

typedef struct ptq_sample_files {
    ptq_file_list files; /* in name order */
    bool stream_per_file;
    ptq_scratch scratch;
} ptq_sample_files;

extern const ptq_sample_source ptq_numpy_source;

static inline const ptq_file_list *ptq_files_of(const ptq_samples *samples)
{
    return &((const ptq_sample_files *)samples->state)->files;
}

ptq_status ptq_files_labels(const ptq_samples *samples, const char *name, const char *path,
                            ptq_arena *arena, ptq_labels *labels, ptq_error *err);

#endif
