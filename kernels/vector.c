#include "kernels/vector.h"

ptq_vector_kernels ptq_vector_kernels_for(ptq_isa isa)
{
    ptq_vector_kernels kernels = {0};

    ptq_scalar_enter_floats(&kernels);
    ptq_scalar_enter_codes(&kernels);
    ptq_scalar_enter_wide(&kernels);
#if defined(__x86_64__)
    if (ptq_isa_includes(isa, PTQ_ISA_AVX2)) {
        ptq_avx2_enter_floats(&kernels);
        ptq_avx2_enter_codes(&kernels);
        ptq_avx2_enter_wide(&kernels);
    }
    if (ptq_isa_includes(isa, PTQ_ISA_AVX512)) {
        ptq_avx512_enter_floats(&kernels);
        ptq_avx512_enter_codes(&kernels);
    }
#elif defined(__aarch64__)
    if (isa == PTQ_ISA_NEON) {
        ptq_neon_enter_floats(&kernels);
        ptq_neon_enter_codes(&kernels);
    }
#else
    (void)isa;
#endif
    return kernels;
}
