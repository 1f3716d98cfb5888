#include "kernels/neon/code_lanes.h"

#include "kernels/codes_simd.h"

void ptq_neon_enter_codes(ptq_vector_kernels *kernels)
{
    enter_codes(kernels);
}
