/* Operators on sound and other signals. */
#ifndef PTQ_OPS_SIGNAL_FAMILIES_H
#define PTQ_OPS_SIGNAL_FAMILIES_H

#include "ops/op.h"

extern const ptq_op ptq_fourier_ops[], ptq_taper_ops[];

#endif
