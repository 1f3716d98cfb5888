/* Whether a model is a detector, and how its outputs are read: as the config says, or else from
 * their shapes and values. */
#ifndef PTQ_CHECK_DETECTIONS_RECOGNIZE_H
#define PTQ_CHECK_DETECTIONS_RECOGNIZE_H

#include "check/detections/detector.h"
#include "check/kinds/output_kinds.h"

/* By the shapes alone. Such a model is worth more samples. `evidence` is that of each output. */
bool ptq_may_be_detector(const ptq_graph *graph, const ptq_output_evidence *evidence);

/* Gives NULL for another kind of model, and for boxes that are offsets from anchors which the file
 * does not hold. Fails where the settings under `outputs` do not suit the model. */
ptq_status ptq_detector_recognize(const ptq_graph *graph, const ptq_output_evidence *evidence,
                                  const ptq_options *options, ptq_arena *arena,
                                  const ptq_detector **detector, ptq_error *err);

#endif
