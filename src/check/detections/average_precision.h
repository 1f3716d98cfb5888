/* Mean average precision of boxes, as COCO defines it: over objects of any size, at 101 levels of
 * recall, with up to 100 detections of each class in an image. */
#ifndef PTQ_CHECK_DETECTIONS_AVERAGE_PRECISION_H
#define PTQ_CHECK_DETECTIONS_AVERAGE_PRECISION_H

#include "base/pool.h"
#include "check/detections/boxes.h"
#include "check/intervals.h"

/* The labels' boxes and the detections' are in the same units. */
typedef struct ptq_labelled_image {
    ptq_annotations labels;
    ptq_detections found[PTQ_BOTH_MODELS];
} ptq_labelled_image;

typedef struct ptq_map {
    double mean, at_half;    /* over the IoUs from 0.5 to 0.95, and at 0.5 */
    ptq_confidence interval; /* of the mean */
} ptq_map;

typedef struct ptq_map_comparison {
    size_t objects; /* without crowds; with none, the figures are NAN */
    ptq_map of[PTQ_BOTH_MODELS];
    ptq_confidence drop_interval;
    const char *numbering; /* what the model's classes are of the categories, as "id - 1" */
} ptq_map_comparison;

/* Reorders the images. `pool` is only asked whether to stop. */
ptq_status ptq_map_compare(ptq_labelled_image *images, size_t count, ptq_pool *pool,
                           ptq_map_comparison *comparison, ptq_error *err);

#endif
