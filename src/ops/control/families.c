#include "ops/families.h"

#include "ops/control/families.h"

const ptq_op *const ptq_control_families[] = {ptq_flow_ops, ptq_random_ops, NULL};
