#include "support/testing.h"

#include "kernels/isa.h"

/* In place of kernels/cpu.c: every set that was compiled runs, natively or not. */
bool ptq_isa_runs(ptq_isa isa)
{
#ifdef __aarch64__
    return isa == PTQ_ISA_SCALAR || isa == PTQ_ISA_NEON;
#else
    return isa != PTQ_ISA_NEON;
#endif
}

int run_tests(const struct CMUnitTest *tests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *state = tests[i].initial_state;

        puts(tests[i].name);
        tests[i].test_func(&state);
    }
    return 0;
}
