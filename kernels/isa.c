#include "kernels/isa.h"

const char *const ptq_isa_names[PTQ_ISA_COUNT] = {"scalar", "avx2", "avx512"};

ptq_isa ptq_isa_detect(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return PTQ_ISA_SCALAR;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return PTQ_ISA_AVX2;
    return PTQ_ISA_AVX512;
#else
    return PTQ_ISA_SCALAR;
#endif
}
