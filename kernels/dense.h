/* The loops under convolutions and matrix products. */
#ifndef PTQ_KERNELS_DENSE_H
#define PTQ_KERNELS_DENSE_H

#include "kernels/isa.h"
#include "kernels/winograd.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A product advances along its depth in steps of one float, or of four 8-bit codes. */
enum { PTQ_STEP_BYTES = 4 };

/* Where two neighbouring int8 weights share a sign, the size of their sum must stay within this,
 * because some kernels add their products in 16 bits. */
enum { PTQ_PAIR_LIMIT = 128 };

/* sums[r][c] = start[r][c] + the sum over s of input(r, s) . weights[s][c]
 *
 * Step `s` of row `r` lies at byte `rows[r] + steps[s]` of `input`, which describes a matrix and
 * the patches of a padded image alike. Sums are float32, or int32 that wraps. */
typedef struct ptq_gemm_block {
    const uint8_t *input;
    const ptrdiff_t *rows, *steps;
    bool in_fours; /* each four steps, from the first on, lie side by side */
    size_t row_count, step_count, columns;
    const void *weights;  /* [step][columns, rounded up to the kernel's lanes] */
    const void *upcoming; /* the weights of the next block, to be fetched meanwhile */
    unsigned helpers;     /* other blocks that each fetch as much of them as this one */
    const void *start;    /* may be `sums`; with a stride of 0 it is a bias */
    void *sums;
    size_t start_stride, sums_stride; /* in elements */
    float min, max;                   /* for float sums */
} ptq_gemm_block;

typedef struct ptq_gemm_kernel {
    /* Its weights are int4. Of those for each `lanes` columns of a step, the first half lie in the
     * low nibbles and the second half in the high ones. */
    bool nibbles;
    size_t lanes;
    size_t columns; /* the most that a block may have */
    size_t steps;   /* how many make a block that suits the caches */
    void (*run)(const ptq_gemm_block *block);
} ptq_gemm_kernel;

/* sums[p][c] = bias[c] + the sum over t of input[p * input_stride + taps[t] + c] * weights[t][c]
 *
 * The integer form also multiplies floats, which is exact for whole numbers while the sum stays
 * below 2^24, and only then adds its int32 bias. Strides are in elements. */
typedef struct ptq_depthwise_block {
    const float *input, *weights;
    const ptrdiff_t *taps;
    const void *bias;
    void *sums; /* [pixel][channel] */
    size_t pixels, channels, tap_count, input_stride, weight_stride;
    float min, max; /* for float sums */
} ptq_depthwise_block;

/* One line of a depthwise convolution's output, straight from an image that has no pads:
 *
 * out[p][c] = bias[c] + the sum over y and t of input[y][p * stride - pad + t][c] *
 * weights[y][t][c]
 *
 * Pixels outside the image are left out. */
typedef struct ptq_depthwise_line {
    const float *input, *weights, *bias;
    float *out;
    size_t lines, taps; /* of the filter, which is 3 or 5 taps wide */
    size_t stride, pad; /* the stride is 1 or 2 */
    size_t in_width, out_width, channels;
    size_t weight_stride; /* between taps */
    float min, max;
} ptq_depthwise_line;

/* out[r][c] = sums[r][c] * scales[c], held between `min` and `max`. A code is that, rounded to
 * nearest even, plus `zero`; its bounds are whole and keep it within uint8. */
typedef struct ptq_scale_block {
    const int32_t *sums;
    const float *scales;
    void *out;
    size_t rows, columns, sums_stride, out_stride; /* in elements */
    float min, max;
    int32_t zero;
} ptq_scale_block;

typedef struct ptq_dense_kernels {
    ptq_gemm_kernel gemm_f32, gemm_u8s8, gemm_u8s4;
    void (*depthwise_f32)(const ptq_depthwise_block *block);
    void (*depthwise_line)(const ptq_depthwise_line *line);
    const ptq_winograd_kernels *winograd; /* PTQ_WINOGRAD_FORMS of them */
    void (*depthwise_i32)(const ptq_depthwise_block *block);
    void (*scale_to_u8)(const ptq_scale_block *block);
    void (*scale_to_f32)(const ptq_scale_block *block);
    /* out[i] = codes[i] - zero */
    void (*centre_u8)(float *out, const uint8_t *codes, size_t count, int32_t zero);
} ptq_dense_kernels;

extern const ptq_dense_kernels ptq_dense_scalar, ptq_dense_avx2, ptq_dense_avx512;

ptq_dense_kernels ptq_dense_kernels_for(ptq_isa isa);

#endif
