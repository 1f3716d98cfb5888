/* Instruction sets. */
#ifndef PTQ_KERNELS_ISA_H
#define PTQ_KERNELS_ISA_H

#include <stdbool.h>

/* On each architecture, a later one is the faster. */
typedef enum ptq_isa {
    PTQ_ISA_SCALAR,
    PTQ_ISA_AVX2, /* with FMA and F16C */
    PTQ_ISA_AVX_VNNI,
    PTQ_ISA_AVX512, /* F, BW, DQ and VL */
    PTQ_ISA_AVX512_VNNI,
    PTQ_ISA_NEON, /* with the dot product */
    PTQ_ISA_COUNT
} ptq_isa;

extern const char *const ptq_isa_names[PTQ_ISA_COUNT];

/* Whether code for `isa` may use the instructions of `other`. */
bool ptq_isa_includes(ptq_isa isa, ptq_isa other);

/* Whether this CPU runs it. */
bool ptq_isa_runs(ptq_isa isa);

/* The next that it runs, or PTQ_ISA_COUNT. */
ptq_isa ptq_isa_next(ptq_isa isa);

/* The best that this CPU runs and `cap` allows. PTQ_ISA_COUNT allows any. */
ptq_isa ptq_isa_within(ptq_isa cap);

#endif
