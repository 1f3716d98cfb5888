#include "ops/families.h"

const ptq_op *const ptq_dense_families[] = {
    NULL,
};
