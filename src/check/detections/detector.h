/* From a model's outputs to the objects that it finds. */
#ifndef PTQ_CHECK_DETECTIONS_DETECTOR_H
#define PTQ_CHECK_DETECTIONS_DETECTOR_H

#include "check/detections/boxes.h"
#include "check/detections/columns.h"

typedef struct ptq_detector {
    ptq_box_layout layout;
    const char **words; /* for each output, its columns; NULL for one that plays no part */
    ptq_image_port image;
    bool is_normalized; /* the boxes are fractions of the input's sides, and not its pixels */
    bool chooses_rows;  /* it ends in its own suppression */
    double threshold;   /* the probability from which a detection counts */
    double nms_iou;     /* 1 for a model that needs no suppression */
} ptq_detector;

/* What both models gave for one sample. */
typedef struct ptq_detector_run {
    const ptq_detector *detector;
    ptq_image_batch batch;
    const ptq_tensor *outputs[PTQ_BOTH_MODELS]; /* in plain float32 and the float model's order */
} ptq_detector_run;

typedef struct ptq_detection_query {
    ptq_which_model model;
    size_t image;     /* within the batch */
    double threshold; /* only higher scores count */
    size_t most;
} ptq_detection_query;

/* In the pixels of the input. A box counts for each class whose score is high enough, and not at
 * all where it has a NaN. */
ptq_status ptq_detect(const ptq_detector_run *run, ptq_detection_query query, ptq_arena *arena,
                      ptq_detections *found, ptq_error *err);

#endif
