#ifndef PTQ_KERNELS_DENSE_H
#define PTQ_KERNELS_DENSE_H

#include "kernels/isa.h"

typedef struct ptq_dense_kernels {
    ptq_isa isa;
} ptq_dense_kernels;

ptq_dense_kernels ptq_dense_kernels_for(ptq_isa isa);

#endif
