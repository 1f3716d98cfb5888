/* The float loops under convolutions and matrix products. */
#ifndef PTQ_KERNELS_DENSE_H
#define PTQ_KERNELS_DENSE_H

#include "kernels/isa.h"
#include "kernels/step_trials.h"
#include "kernels/winograd.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A product advances along its depth in steps of one float, or of four 8-bit codes. */
enum { PTQ_STEP_BYTES = 4 };

/* sums[r][c] = start[r][c] + the sum over s of input(r, s) . weights[s][c]
 *
 * Step `s` of row `r` lies at byte `rows[r] + steps[s]` of `input`, which describes a matrix and
 * the patches of a padded image alike. */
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
    float min, max;
} ptq_gemm_block;

typedef struct ptq_gemm_kernel {
    size_t lanes;
    size_t columns; /* the most that a block may have */
    size_t steps;   /* how many make a block that suits the caches */
    void (*run)(const ptq_gemm_block *block);
} ptq_gemm_kernel;

/* sums[p][c] = bias[c] + the sum over t of input[p * input_stride + taps[t] + c] * weights[t][c]
 *
 * Strides are in elements. */
typedef struct ptq_depthwise_block {
    const float *input, *weights;
    const ptrdiff_t *taps;
    const void *bias;
    void *sums; /* [pixel][channel] */
    size_t pixels, channels, tap_count, input_stride, weight_stride;
    float min, max;
} ptq_depthwise_block;

enum { PTQ_FEWEST_LINE_CHANNELS = 8 };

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
    size_t in_width, out_width;
    size_t channels;      /* at least PTQ_FEWEST_LINE_CHANNELS */
    size_t weight_stride; /* between taps */
    float min, max;
} ptq_depthwise_line;

typedef struct ptq_dense_kernels {
    ptq_gemm_kernel gemm_f32;
    void (*depthwise_f32)(const ptq_depthwise_block *block);
    void (*depthwise_line)(const ptq_depthwise_line *line);
    const ptq_winograd_kernels *winograd; /* PTQ_WINOGRAD_FORMS of them */
    void (*try_steps)(const ptq_step_trials *trials);
} ptq_dense_kernels;

extern const ptq_dense_kernels ptq_dense_scalar, ptq_dense_avx2, ptq_dense_avx512, ptq_dense_neon;

#endif
