/* Samples in JPEG and PNG files. */
#ifndef PTQ_DATA_IMAGES_FILES_H
#define PTQ_DATA_IMAGES_FILES_H

#include "data/folder.h"
#include "data/images/input.h"
#include "data/sample_source.h"

typedef struct ptq_image_files {
    ptq_folder folder; /* with the images as its only files */
    ptq_image_input input;
    size_t spread; /* the samples are spread evenly over the first so many images */
} ptq_image_files;

extern const ptq_sample_source ptq_image_source;

/* Which of the folder's images is item `row` of all the samples' batches, end to end. */
size_t ptq_image_of_row(const ptq_samples *samples, size_t row);

const char *ptq_image_path_of_row(const ptq_samples *samples, size_t row);

/* Decodes that image to learn its size. Thread-safe. */
ptq_status ptq_image_geometry_of_row(const ptq_samples *samples, size_t row,
                                     ptq_image_geometry *geometry, ptq_error *err);

#endif
