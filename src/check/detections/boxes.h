/* Detections, and the geometry of their boxes. */
#ifndef PTQ_CHECK_DETECTIONS_BOXES_H
#define PTQ_CHECK_DETECTIONS_BOXES_H

#include "data/annotations/annotations.h"
#include "data/images/input.h"

typedef struct ptq_detection {
    ptq_box box;
    float score;      /* a probability */
    int32_t category; /* the model's class, counted from 0 without any background */
} ptq_detection;

/* Of one image, the highest score first. */
typedef PTQ_LIST(ptq_detection) ptq_detections;

typedef enum ptq_which_model {
    PTQ_FLOAT_MODEL,
    PTQ_QUANTIZED_MODEL,
    PTQ_BOTH_MODELS
} ptq_which_model;

double ptq_box_area(ptq_box box);
double ptq_box_intersection(ptq_box a, ptq_box b);

/* Intersection over union; 0 for boxes without an area. */
double ptq_box_iou(ptq_box a, ptq_box b);

/* From the pixels of the model's input to those of the image, cut to its edges. */
ptq_box ptq_box_in_image(ptq_box box, const ptq_image_geometry *geometry);

/* Greedy non-maximum suppression within each class, in place, until `most` are kept. */
void ptq_suppress(ptq_detections *detections, double most_iou, size_t most);

#endif
