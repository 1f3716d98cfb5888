#include "kernels/avx2/code_lanes.h"

#include "kernels/codes_simd.h"

void ptq_avx2_enter_codes(ptq_vector_kernels *kernels)
{
    enter_codes(kernels);
}
