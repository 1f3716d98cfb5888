/* The loops for one instruction set. Each group starts as plain C, which wider sets overwrite. */
#ifndef PTQ_KERNELS_KERNELS_H
#define PTQ_KERNELS_KERNELS_H

#include "kernels/blocks.h"
#include "kernels/dense.h"
#include "kernels/integer.h"
#include "kernels/statistics.h"
#include "kernels/vector.h"

typedef struct ptq_kernels {
    ptq_isa isa;
    ptq_dense_kernels dense;
    ptq_integer_kernels integer;
    ptq_block_kernels blocks;
    ptq_vector_kernels vector;
    ptq_statistics_kernels statistics;
} ptq_kernels;

/* The best kernels that this CPU runs, up to `cap`. PTQ_ISA_COUNT is no cap. */
ptq_kernels ptq_kernels_for(ptq_isa cap);

#endif
