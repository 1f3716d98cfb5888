#include "ops/families.h"

const ptq_op *const ptq_math_families[] = {
    NULL,
};
