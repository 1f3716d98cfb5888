#include "ops/families.h"

#include "ops/recurrent/recurrent.h"

const ptq_op *const ptq_recurrent_families[] = {ptq_recurrent_ops, NULL};
