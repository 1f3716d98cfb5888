/* What both models find in one image, as boxes or as a mask, and how much that differs. */
#ifndef PTQ_CHECK_VISUALS_OVERLAY_H
#define PTQ_CHECK_VISUALS_OVERLAY_H

#include "check/compare.h"
#include "check/detections/matching.h"

/* Where several pixels or channels become one, the last of these that any has shows. */
typedef enum ptq_pixel_outcome {
    PTQ_PIXEL_BACKGROUND,
    PTQ_PIXEL_KEPT,
    PTQ_PIXEL_CHANGED, /* to another class */
    PTQ_PIXEL_NEW,
    PTQ_PIXEL_LOST,
    PTQ_PIXEL_OUTCOMES,
} ptq_pixel_outcome;

typedef struct ptq_overlay {
    double loss; /* orders the images; 0 where the models agree, or have nothing to draw */
    size_t found, lost, added; /* the clear detections, or the pixels */
    double iou;
    ptq_matching boxes;
    ptq_image_size mask_size;
    uint8_t *mask; /* an outcome for each pixel; NULL for a detector */
} ptq_overlay;

/* From the detections, or else from the first output that is a mask. It is in the sample's scratch.
 */
ptq_status ptq_overlay_find(const ptq_compared_sample *seen, size_t outputs, size_t images,
                            size_t image, ptq_overlay *overlay, ptq_error *err);

#endif
