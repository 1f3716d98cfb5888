#include "ops/families.h"

#include "ops/signal/families.h"

const ptq_op *const ptq_signal_families[] = {ptq_fourier_ops, ptq_taper_ops, NULL};
