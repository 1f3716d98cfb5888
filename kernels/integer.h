/* The loops under convolutions and matrix products of codes. Every instruction set gives the same
 * bits. */
#ifndef PTQ_KERNELS_INTEGER_H
#define PTQ_KERNELS_INTEGER_H

#include "kernels/isa.h"

#include <stddef.h>
#include <stdint.h>

/* Where two neighbouring int8 weights share a sign, the size of their sum must stay within this,
 * because some kernels add their products in 16 bits. */
enum { PTQ_PAIR_LIMIT = 128 };

enum {
    PTQ_MOST_CODE_COLUMNS = 64, /* in any kernel's block */
    PTQ_SPARE_COLUMNS = 15,     /* may be read beyond the last bias and the last scale */
};

/* What becomes of a block of int32 sums. */
typedef struct ptq_results {
    enum {
        PTQ_AS_SUMS,
        /* sum * scales[c], held between `min` and `max`. */
        PTQ_AS_FLOATS,
        /* The whole number nearest to sum * scales[c], with ties to even and NaN as the least, held
         * between `min` and `max`, plus `zero`. The bounds are whole, and keep it within uint8. */
        PTQ_AS_CODES,
    } kind;
    const float *scales;
    float min, max;
    int32_t zero;
    void *out;
    size_t stride; /* between rows, in elements */
} ptq_results;

/* sums[r][c] = bias[c] + the sum over s of input(r, s) . weights[s][c], which wraps
 *
 * Inputs and weights come in words of four bytes. Step `s` of row `r` is the word at byte
 * `rows[r] + steps[s]` of `input`, which describes a matrix and the patches of an image alike. */
typedef struct ptq_code_block {
    const uint8_t *input;
    const ptrdiff_t *rows, *steps;
    /* For int8: more steps by their numbers, whose weights follow the others'. The first of them go
     * in couples. In each pair's place, the positive weights of a couple's two steps add up to at
     * most PTQ_PAIR_LIMIT, and so do the sizes of the negative ones. */
    const uint32_t *listed;
    size_t row_count, step_count, listed_count, couple_count, columns;
    const void *weights;  /* [step][columns, rounded up to the kernel's lanes] */
    const void *upcoming; /* the weights of the next block, to be fetched meanwhile */
    const int32_t *bias;
    ptq_results results;
} ptq_code_block;

typedef enum ptq_word {
    PTQ_INT8_WORD, /* four uint8 inputs, and four int8 weights */
    /* The same with int4 weights. Of those for each `lanes` columns of a step, the first half lie
     * in the low nibbles and the second half in the high ones. */
    PTQ_INT4_WORD,
    PTQ_INT16_WORD, /* two of each */
} ptq_word;

typedef struct ptq_code_kernel {
    ptq_word word;
    /* Each column has an input of its own: column `c` reads `c` words further on, as far as the
     * columns rounded up to the lanes. It takes no listed steps. */
    bool depthwise;
    bool limits_pairs; /* to PTQ_PAIR_LIMIT */
    int32_t centre;    /* what it takes off each uint8 input */
    size_t lanes;
    size_t columns; /* the most that a block may have */
    void (*run)(const ptq_code_block *block);
} ptq_code_kernel;

/* How many inputs, or weights, a word holds. */
static inline size_t ptq_word_length(ptq_word word)
{
    return word == PTQ_INT16_WORD ? 2 : 4;
}

/* The packed weights of one step. */
static inline size_t ptq_code_step_bytes(const ptq_code_kernel *kernel, size_t columns)
{
    const size_t width = (columns + kernel->lanes - 1) / kernel->lanes * kernel->lanes;

    return width * sizeof(uint32_t) / (kernel->word == PTQ_INT4_WORD ? 2 : 1);
}

typedef struct ptq_code_winograd_kernels ptq_code_winograd_kernels;

typedef struct ptq_integer_kernels {
    ptq_code_kernel int8, int4, depthwise;
    /* NULL where int8 has a dot product, which leaves little to gain. */
    const ptq_code_winograd_kernels *winograd;
    /* Makes the depthwise kernel's input: word `i` holds code `i` of as many lines as it can. */
    void (*interleave)(uint32_t *out, const uint8_t *const *lines, size_t count);
    /* Makes floats or codes of sums from elsewhere, whose rows are `stride` elements apart. */
    void (*finish)(const ptq_results *results, const int32_t *sums, size_t stride, size_t rows,
                   size_t columns);
} ptq_integer_kernels;

extern const ptq_integer_kernels ptq_integer_scalar, ptq_integer_avx2, ptq_integer_avx_vnni,
    ptq_integer_avx512, ptq_integer_avx512_vnni, ptq_integer_neon;

/* The scalar twins of any instruction set's kernels. */
void ptq_scalar_multiply_codes(const ptq_code_kernel *kernel, const ptq_code_block *block);
void ptq_scalar_interleave(ptq_word word, uint32_t *out, const uint8_t *const *lines, size_t count);

#endif
