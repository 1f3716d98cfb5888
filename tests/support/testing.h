/* cmocka, with the headers that it needs first, and what every test uses. */
#ifndef PTQ_TESTS_TESTING_H
#define PTQ_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/error.h"

/* cmocka's failures do not return, but its header does not say so. */
#define fail_now(...)          \
    do {                       \
        fail_msg(__VA_ARGS__); \
        abort();               \
    } while (0)

/* `call` reports into a ptq_error called `err`, which these declare. */
#define assert_ok(call)                              \
    do {                                             \
        ptq_error err_, *err = &err_;                \
        if ((call) != PTQ_OK)                        \
            fail_now("%s: %s", #call, err->message); \
    } while (0)

#define assert_fails(call, status, words)     \
    do {                                      \
        ptq_error err_ = {""}, *err = &err_;  \
        assert_int_equal((call), (status));   \
        assert_contains(err->message, words); \
    } while (0)

void assert_contains(const char *text, const char *words);

/* Seeded random numbers. Any seed will do. */
uint64_t random_bits(uint64_t *seed);
int64_t random_int(uint64_t *seed, int64_t least, int64_t most);
float random_float(uint64_t *seed, float least, float most);

#endif
