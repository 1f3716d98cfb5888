#include "kernels/isa.h"

const char *const ptq_isa_names[PTQ_ISA_COUNT] = {"scalar", "avx2",       "avxvnni",
                                                  "avx512", "avx512vnni", "neon"};

bool ptq_isa_includes(ptq_isa isa, ptq_isa other)
{
    static const ptq_isa extends[PTQ_ISA_COUNT] = {
        [PTQ_ISA_AVX_VNNI] = PTQ_ISA_AVX2,
        [PTQ_ISA_AVX512] = PTQ_ISA_AVX2,
        [PTQ_ISA_AVX512_VNNI] = PTQ_ISA_AVX512,
    };

    while (isa != other && isa != PTQ_ISA_SCALAR)
        isa = extends[isa];
    return isa == other;
}

ptq_isa ptq_isa_next(ptq_isa isa)
{
    do
        isa++;
    while (isa < PTQ_ISA_COUNT && !ptq_isa_runs(isa));
    return isa;
}

/* Neither form of VNNI implies the other, but a cap at the wide one has room for the narrow. */
static bool allows(ptq_isa cap, ptq_isa isa)
{
    return cap == PTQ_ISA_COUNT || ptq_isa_includes(cap, isa) ||
           (cap == PTQ_ISA_AVX512_VNNI && isa == PTQ_ISA_AVX_VNNI);
}

ptq_isa ptq_isa_within(ptq_isa cap)
{
    ptq_isa isa = PTQ_ISA_COUNT - 1;

    while (!allows(cap, isa) || !ptq_isa_runs(isa))
        isa--;
    return isa;
}
