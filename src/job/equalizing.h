#ifndef PTQ_JOB_EQUALIZING_H
#define PTQ_JOB_EQUALIZING_H

#include "job/state.h"

/* How hard to equalize. */
typedef struct ptq_equalization {
    float strongest;    /* exponent */
    float weight_share; /* of the weights' rounding noise that the solver is expected to leave */
} ptq_equalization;

/* Makes a calibrated basis from the model's own. Its graph stays NULL where
 * no channel is worth scaling. Free it whatever the status. */
ptq_status ptq_job_equalize(ptq_job *job, ptq_equalization strength, ptq_basis *basis,
                            ptq_error *err);

#endif
