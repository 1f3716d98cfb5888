#include "kernels/kernels.h"

typedef struct port {
    const ptq_dense_kernels *dense;
    const ptq_integer_kernels *integer;
    const ptq_block_kernels *blocks;
    const ptq_statistics_kernels *statistics;
} port;

static const port ports[PTQ_ISA_COUNT] = {
    [PTQ_ISA_SCALAR] = {&ptq_dense_scalar, &ptq_integer_scalar, &ptq_blocks_scalar,
                        &ptq_statistics_scalar},
#if defined(__x86_64__)
    [PTQ_ISA_AVX2] = {&ptq_dense_avx2, &ptq_integer_avx2, &ptq_blocks_avx2, &ptq_statistics_avx2},
    [PTQ_ISA_AVX_VNNI] = {&ptq_dense_avx2, &ptq_integer_avx_vnni, &ptq_blocks_avx_vnni,
                          &ptq_statistics_avx2},
    [PTQ_ISA_AVX512] = {&ptq_dense_avx512, &ptq_integer_avx512, &ptq_blocks_avx512,
                        &ptq_statistics_avx2},
    [PTQ_ISA_AVX512_VNNI] = {&ptq_dense_avx512, &ptq_integer_avx512_vnni, &ptq_blocks_avx512_vnni,
                             &ptq_statistics_avx2},
#elif defined(__aarch64__)
    [PTQ_ISA_NEON] = {&ptq_dense_neon, &ptq_integer_neon, &ptq_blocks_neon, &ptq_statistics_scalar},
#endif
};

ptq_kernels ptq_kernels_for(ptq_isa cap)
{
    const ptq_isa isa = ptq_isa_within(cap);

    return (ptq_kernels){
        .isa = isa,
        .dense = *ports[isa].dense,
        .integer = *ports[isa].integer,
        .blocks = *ports[isa].blocks,
        .vector = ptq_vector_kernels_for(isa),
        .statistics = *ports[isa].statistics,
    };
}
