/* Which of the float model's detections the quantized model makes too. */
#ifndef PTQ_CHECK_DETECTIONS_MATCHING_H
#define PTQ_CHECK_DETECTIONS_MATCHING_H

#include "base/energy.h"
#include "check/detections/detector.h"

typedef struct ptq_detection_tally {
    /* Of the detections that are clearly over the threshold: the float model's, those of them
     * without a partner, and the quantized model's without one. */
    size_t clear, lost, added;
    double iou_sum;    /* of the clear ones with their partners */
    ptq_energy energy; /* of all the scores, each of which a moved box makes worse too */
} ptq_detection_tally;

/* Both models' detections over the threshold in one image. */
typedef struct ptq_matching {
    ptq_detections of_float, of_quantized;
    const ptq_detection **float_partners, **quantized_partners; /* for each; NULL for none */
    ptq_detection_tally tally;
} ptq_matching;

/* Partners have one class and an IoU of at least a half. The highest scores choose first. */
ptq_status ptq_match_detections(const ptq_detector_run *run, size_t image, double threshold,
                                ptq_arena *arena, ptq_matching *matching, ptq_error *err);

/* Over the run's images, at the detector's threshold. */
ptq_status ptq_tally_detections(const ptq_detector_run *run, ptq_arena *scratch,
                                ptq_detection_tally *tally, ptq_error *err);

#endif
