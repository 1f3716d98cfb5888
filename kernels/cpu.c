/* What this CPU runs. Tests that emulate instruction sets link an answer of their own. */
#include "kernels/isa.h"

#if defined(__x86_64__)

#include <cpuid.h>

/* Older compilers have no name for it. */
static bool has_avx_vnni(void)
{
    enum { FEATURE_LEAF = 7, AVX_VNNI = 1 << 4 };
    unsigned eax, ebx, ecx, edx;

    return __get_cpuid_count(FEATURE_LEAF, 1, &eax, &ebx, &ecx, &edx) && eax & AVX_VNNI;
}

bool ptq_isa_runs(ptq_isa isa)
{
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");

    switch (isa) {
    case PTQ_ISA_AVX2:
        return avx2;
    case PTQ_ISA_AVX_VNNI:
        return avx2 && has_avx_vnni();
    case PTQ_ISA_AVX512:
        return avx512;
    case PTQ_ISA_AVX512_VNNI:
        return avx512 && __builtin_cpu_supports("avx512vnni");
    default:
        return isa == PTQ_ISA_SCALAR;
    }
}

#elif defined(__aarch64__)

#include <sys/auxv.h>

bool ptq_isa_runs(ptq_isa isa)
{
    return isa == PTQ_ISA_SCALAR || (isa == PTQ_ISA_NEON && getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
}

#else

bool ptq_isa_runs(ptq_isa isa)
{
    return isa == PTQ_ISA_SCALAR;
}

#endif
