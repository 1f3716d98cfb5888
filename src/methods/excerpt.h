/* A few rows of a layer's weights, rounded only to see what error that leaves. */
#ifndef PTQ_METHODS_EXCERPT_H
#define PTQ_METHODS_EXCERPT_H

#include "methods/rounding.h"

enum { PTQ_EXCERPT_ROWS = 32 };

/* The energy of the error in the fit's outputs on the task's held rows. It includes a share of what
 * comes of rounding those to int8 in blocks of `input_block`, unless that is 0. */
ptq_status ptq_excerpt_error(const ptq_rounding_task *task, const ptq_fit *fit, size_t input_block,
                             ptq_arena *scratch, double *error, ptq_error *err);

#endif
