/* What the tests of kernels share. Buffers have their exact size, for the sanitizer. */
#ifndef PTQ_TESTS_KERNEL_BENCH_H
#define PTQ_TESTS_KERNEL_BENCH_H

#include "support/testing.h"

#include "base/arena.h"
#include "kernels/kernels.h"

/* Elements between rows, which are compared too, so that a stray store shows. */
enum { GAP = 3 };

typedef struct bench {
    ptq_kernels kernels;
    ptq_arena arena;
    uint64_t seed;
} bench;

/* Runs the tests on each instruction set that this CPU has. Gives how many failed. */
int run_on_each_isa(const struct CMUnitTest *tests, size_t count);

/* For such a test. */
bench bench_for(void **state);

void *zeroed(bench *b, size_t count, size_t size);

/* Half of them lie at the ends of the range. */
int64_t often_extreme(bench *b, int64_t least, int64_t most);

/* Multiples of `unit`, up to `most` times it. */
ptrdiff_t *random_offsets(bench *b, size_t count, int64_t most, int64_t unit);

#endif
