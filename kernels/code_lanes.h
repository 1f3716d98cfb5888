/* The vectors that loops over codes are written in. A port's own code_lanes.h sets LANES, includes
 * this, and defines these operations, which C's vector operators lack. */
#ifndef PTQ_KERNELS_CODE_LANES_H
#define PTQ_KERNELS_CODE_LANES_H

#include "kernels/unrolled.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define ROLLED _Pragma("GCC unroll 1")

enum { BYTES = 4 * LANES };

typedef float floats __attribute__((vector_size(BYTES)));
typedef int32_t ints __attribute__((vector_size(BYTES)));
typedef uint32_t words __attribute__((vector_size(BYTES))); /* for sums that wrap */
typedef int16_t shorts __attribute__((vector_size(BYTES)));
typedef uint8_t bytes __attribute__((vector_size(BYTES)));

/* These touch `count` elements and no more. The lanes beyond them are loaded as 0. */
INLINE words load_words(const void *from, size_t count);
INLINE void store_words(void *to, words values, size_t count);
INLINE ints load_codes(const uint8_t *from, size_t count);
/* Less than a vector of bytes. `from` has a whole one. */
INLINE void copy_bytes(uint8_t *to, const uint8_t *from, size_t count);

/* The low nibbles of half a vector of bytes, and then the high ones, as int8. */
INLINE words load_nibbles(const uint8_t *from);

/* Each gives NaN where `b` is. */
INLINE floats smaller(floats a, floats b);
INLINE floats larger(floats a, floats b);
INLINE bytes smaller_bytes(bytes a, bytes b);
INLINE bytes larger_bytes(bytes a, bytes b);

/* a * b + c, rounded once. */
INLINE floats multiply_add(floats a, floats b, floats c);

/* Ties go to even. NaN gives a number far below any code. */
INLINE ints nearest_up_to(floats values, floats max);

/* Four vectors in order, each lane plus `zero` and held within uint8. */
INLINE bytes narrow(const ints four[4], int32_t zero);

INLINE bytes look_up_bytes(const uint8_t table[256], bytes codes);

/* Words that hold one byte of each of four vectors, or one zero-extended of each of two. */
INLINE void zip_four(words out[4], const bytes in[4]);
INLINE void zip_two(words out[4], const bytes in[2]);

INLINE bytes load_bytes(const void *from)
{
    bytes values;

    memcpy(&values, from, sizeof values);
    return values;
}

INLINE floats splat(float value)
{
    return value - (floats){0};
}

INLINE words splat_word(const void *from)
{
    uint32_t word;

    memcpy(&word, from, sizeof word);
    return word + (words){0};
}

INLINE bytes splat_byte(int value)
{
    return (uint8_t)value + (bytes){0};
}

INLINE floats to_floats(ints values)
{
    return __builtin_convertvector(values, floats);
}

/* For ports without masks: fewer than 32 bytes, in two moves that may overlap. */
INLINE void copy_few(void *to, const void *from, size_t count)
{
    UNROLLED
    for (int bits = 4; bits >= 0; bits--) {
        const size_t size = (size_t)1 << bits;

        if (count >= size) {
            memcpy(to, from, size);
            memcpy((char *)to + count % size, (const char *)from + count % size, size);
            return;
        }
    }
}

#endif
