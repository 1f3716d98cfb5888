#include "kernels/dense.h"

ptq_dense_kernels ptq_dense_kernels_for(ptq_isa isa)
{
    switch (isa) {
#ifdef __x86_64__
    case PTQ_ISA_AVX512:
        return ptq_dense_avx512;
    case PTQ_ISA_AVX2:
        return ptq_dense_avx2;
#endif
    default:
        return ptq_dense_scalar;
    }
}
