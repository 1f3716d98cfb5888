#ifndef PTQ_KERNELS_VECTOR_H
#define PTQ_KERNELS_VECTOR_H

#include "kernels/isa.h"

typedef struct ptq_vector_kernels {
    ptq_isa isa;
} ptq_vector_kernels;

ptq_vector_kernels ptq_vector_kernels_for(ptq_isa isa);

#endif
