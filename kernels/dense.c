#include "kernels/dense.h"

ptq_dense_kernels ptq_dense_kernels_for(ptq_isa isa)
{
    return (ptq_dense_kernels){isa};
}
