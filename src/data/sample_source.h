/* The inside of ptq_samples: what a kind of source provides. */
#ifndef PTQ_DATA_SAMPLE_SOURCE_H
#define PTQ_DATA_SAMPLE_SOURCE_H

#include "data/samples.h"

struct ptq_samples {
    const ptq_sample_source *source;
    ptq_arena arena;
    const char *name;             /* for messages: the spec's path */
    const ptq_values *inputs;     /* that the source feeds */
    const ptq_values *all_inputs; /* those, and the constant ones */
    const ptq_constant_inputs *constants;
    ptq_sample_range share;

    /* Set by the source's `open`. */
    void *state;
    size_t count, left_over;
    ptq_samples_cut cut;
    const char *note;
};

struct ptq_sample_source {
    /* Whether it reads such a file in a folder. NULL where the samples are not in files. */
    bool (*takes_file)(const char *path);
    /* Finds at least one sample, and no more than the spec's limit. */
    ptq_status (*open)(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err);
    /* Makes the samples of `share` readable. May be NULL. */
    ptq_status (*prepare)(ptq_samples *samples, ptq_error *err);
    /* As ptq_samples_read, for an index within `share`. */
    ptq_status (*read)(const ptq_samples *samples, size_t index, ptq_arena *arena,
                       ptq_tensor *inputs, ptq_error *err);
    /* As ptq_samples_place. */
    ptq_sample_place (*place)(const ptq_samples *samples, size_t index);
    /* As ptq_samples_file. NULL where the samples are not in files. */
    const char *(*file)(const ptq_samples *samples, size_t index);
    /* As ptq_samples_starts_stream, for an index above 0. NULL where the samples are one stream. */
    bool (*starts_stream)(const ptq_samples *samples, size_t index);
    /* As ptq_labels_read. */
    ptq_status (*labels)(const ptq_samples *samples, const char *name, const char *path,
                         ptq_arena *arena, ptq_labels *labels, ptq_error *err);
    /* Frees what is not in the arena, also after a failed `open`. May be NULL. */
    void (*close)(ptq_samples *samples);
};

/* `count` rows from `first` on; with none, the whole file. */
ptq_sample_place ptq_place_of_rows(const char *path, size_t first, size_t count);

#endif
