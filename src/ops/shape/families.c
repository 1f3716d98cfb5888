#include "ops/families.h"

const ptq_op *const ptq_shape_families[] = {
    NULL,
};
