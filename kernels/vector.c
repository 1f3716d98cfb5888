#include "kernels/vector.h"

ptq_vector_kernels ptq_vector_kernels_for(ptq_isa isa)
{
    return (ptq_vector_kernels){isa};
}
