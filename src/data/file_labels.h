/* The classes of whole files, such as images: from a CSV file, or from the subfolders that they are
 * in. Images may have boxes instead, from COCO's or YOLO's files. */
#ifndef PTQ_DATA_FILE_LABELS_H
#define PTQ_DATA_FILE_LABELS_H

#include "data/folder.h"
#include "data/sample_source.h"

typedef struct ptq_labelled_files {
    const ptq_samples *samples;
    const ptq_folder *folder; /* with no other files than those of the samples' kind */
    const char *noun;         /* for one of them, in messages */
    size_t batch;
    /* Which file gives item `row` of all the samples' batches, end to end. */
    size_t (*file_of_row)(const ptq_samples *samples, size_t row);
} ptq_labelled_files;

/* As ptq_labels_read. */
ptq_status ptq_label_files(const ptq_labelled_files *files, const char *name, const char *path,
                           ptq_arena *arena, ptq_labels *labels, ptq_error *err);

#endif
