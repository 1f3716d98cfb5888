/* How the outputs of a detector are read one by one. */
#ifndef PTQ_CHECK_DETECTIONS_VIEWS_H
#define PTQ_CHECK_DETECTIONS_VIEWS_H

#include "check/detections/detector.h"
#include "check/kinds/output_kinds.h"

/* As ptq_output_view_find, for an output that plays a part in the detector. */
ptq_status ptq_detector_view_find(const ptq_detector *detector, size_t output,
                                  const ptq_output_evidence *evidence, ptq_output_setting setting,
                                  ptq_output_view *view, ptq_error *err);

#endif
