/* Weighing the flash that a scale for each channel costs, on a target that compresses weights. */
#ifndef PTQ_JOB_MICRO_FLASH_H
#define PTQ_JOB_MICRO_FLASH_H

#include "job/pipeline.h"

/* After `auto` has reached the floor: gives layers one scale, where that saves enough and still
 * reaches it. The report gets the choice as further rules. */
ptq_status ptq_pipeline_save_flash(ptq_pipeline *p, ptq_error *err);

#endif
