#include "kernels/kernels.h"

ptq_kernels ptq_kernels_for(ptq_isa cap)
{
    const ptq_isa best = ptq_isa_detect();
    const ptq_isa isa = cap < best ? cap : best;

    return (ptq_kernels){
        .isa = isa,
        .dense = ptq_dense_kernels_for(isa),
        .vector = ptq_vector_kernels_for(isa),
    };
}
