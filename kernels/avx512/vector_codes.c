#include "kernels/avx512/code_lanes.h"

#include "kernels/codes_simd.h"

void ptq_avx512_enter_codes(ptq_vector_kernels *kernels)
{
    enter_codes(kernels);
}
