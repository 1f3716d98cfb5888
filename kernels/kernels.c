#include "kernels/kernels.h"

static ptq_block_kernels blocks_for(ptq_isa isa)
{
#ifdef __x86_64__
    if (isa >= PTQ_ISA_AVX2)
        return isa >= PTQ_ISA_AVX512 ? ptq_blocks_avx512 : ptq_blocks_avx2;
#endif
    (void)isa;
    return ptq_blocks_scalar;
}

static ptq_statistics_kernels statistics_for(ptq_isa isa)
{
#ifdef __x86_64__
    if (isa >= PTQ_ISA_AVX2)
        return ptq_statistics_avx2;
#endif
    (void)isa;
    return ptq_statistics_scalar;
}

ptq_kernels ptq_kernels_for(ptq_isa cap)
{
    const ptq_isa best = ptq_isa_detect();
    const ptq_isa isa = cap < best ? cap : best;

    return (ptq_kernels){
        .isa = isa,
        .dense = ptq_dense_kernels_for(isa),
        .blocks = blocks_for(isa),
        .vector = ptq_vector_kernels_for(isa),
        .statistics = statistics_for(isa),
    };
}
