/* Instruction sets. On each architecture, a level includes the ones before it. */
#ifndef PTQ_KERNELS_ISA_H
#define PTQ_KERNELS_ISA_H

typedef enum ptq_isa {
    PTQ_ISA_SCALAR,
    PTQ_ISA_AVX2,   /* with FMA and F16C */
    PTQ_ISA_AVX512, /* F, BW, DQ and VL */
    PTQ_ISA_COUNT
} ptq_isa;

extern const char *const ptq_isa_names[PTQ_ISA_COUNT];

/* The highest level that this CPU runs. */
ptq_isa ptq_isa_detect(void);

#endif
