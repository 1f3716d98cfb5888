/* What a job does differently for a checkpoint, which may be far larger than the memory.
 *
 * It makes one draft, in one walk through the blocks. Each matrix goes into the vault beside the
 * output as soon as it is solved, and a job that was stopped takes up from what it finds there. */
#ifndef PTQ_JOB_CHECKPOINT_H
#define PTQ_JOB_CHECKPOINT_H

#include "job/state.h"

/* The target for the job's model once that is read, where the output's name decides it. */
ptq_status ptq_checkpoint_choose_target(ptq_job *job, ptq_error *err);

/* Makes the job's draft. */
ptq_status ptq_checkpoint_draft(ptq_job *job, ptq_error *err);

#endif
