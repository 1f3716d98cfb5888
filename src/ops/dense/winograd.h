/* Float convolutions with 3x3 filters and unit strides, in Winograd's fewer multiplications. */
#ifndef PTQ_OPS_DENSE_WINOGRAD_H
#define PTQ_OPS_DENSE_WINOGRAD_H

#include "ops/dense/filter.h"

typedef struct ptq_winograd ptq_winograd;

/* `matrix` holds the filter as for a direct product. Gives NULL where that would be as quick, which
 * does not depend on the number of images. */
ptq_status ptq_winograd_plan(ptq_call *call, const ptq_filter *filter, const ptq_window *window,
                             const ptq_matrix *matrix, ptq_winograd **plan, ptq_error *err);

void ptq_winograd_run(const ptq_call *call, const ptq_winograd *plan, const ptq_finish *finish);

#endif
