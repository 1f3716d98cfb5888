/* Both models' detections in an image, beside its labelled boxes. */
#ifndef PTQ_CHECK_DETECTIONS_LABELLED_H
#define PTQ_CHECK_DETECTIONS_LABELLED_H

#include "check/detections/average_precision.h"
#include "check/detections/detector.h"
#include "data/samples.h"

/* Fills one of `images` for each image of the sample, in the pixels of its file. The samples are
 * images, and the labels have boxes. */
ptq_status ptq_label_detections(const ptq_detector_run *run, const ptq_samples *samples,
                                size_t sample, const ptq_labels *labels, ptq_arena *arena,
                                ptq_labelled_image *images, ptq_error *err);

#endif
