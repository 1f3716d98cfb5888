/* Loops over contiguous arrays: element-wise functions, sums, pools and 8-bit codes.
 *
 * Any count is fine, and nothing needs alignment. An element-wise loop may write over an input of
 * its output's type. Loops that take or give codes agree bit for bit on every instruction set. */
#ifndef PTQ_KERNELS_VECTOR_H
#define PTQ_KERNELS_VECTOR_H

#include "kernels/isa.h"

#include <stddef.h>
#include <stdint.h>

/* Rounds to nearest even where the magnitude is under 2^22, in a form that vectorizes. */
static inline float ptq_round_small(float x)
{
    return (x + 0x1.8p23F) - 0x1.8p23F;
}

/* Functions of x and up to two parameters, good to about 1e-6 of the result. NaN stays NaN, and
 * an exponential too small for a normal float may be 0. */
typedef enum ptq_unary {
    PTQ_UNARY_ABS,
    PTQ_UNARY_CLAMP, /* to [alpha, beta] */
    PTQ_UNARY_CUBE,
    PTQ_UNARY_ERF,
    PTQ_UNARY_EXP, /* of x - alpha */
    PTQ_UNARY_GELU,
    PTQ_UNARY_GELU_TANH,
    PTQ_UNARY_HARD_SIGMOID, /* alpha * x + beta, clamped to [0, 1] */
    PTQ_UNARY_HARD_SWISH,   /* x times that */
    PTQ_UNARY_LEAKY_RELU,   /* with slope alpha */
    PTQ_UNARY_RECIPROCAL,
    PTQ_UNARY_RESCALE, /* (x - alpha) * beta */
    PTQ_UNARY_SIGMOID,
    PTQ_UNARY_SQRT,
    PTQ_UNARY_SQUARE,
    PTQ_UNARY_SWISH, /* x * sigmoid(alpha * x) */
    PTQ_UNARY_TANH,
    PTQ_UNARY_COUNT
} ptq_unary;

/* GELU's tanh form is x * sigmoid(LINEAR * x + CUBIC * x^3). */
#define PTQ_GELU_LINEAR 1.5957691216F
#define PTQ_GELU_CUBIC 0.0713548163F

typedef struct ptq_function {
    ptq_unary kind;
    float alpha, beta;
} ptq_function;

/* MIN and MAX give NaN where either operand is. */
typedef enum ptq_binary {
    PTQ_BINARY_ADD,
    PTQ_BINARY_SUB,
    PTQ_BINARY_MUL,
    PTQ_BINARY_DIV,
    PTQ_BINARY_MIN,
    PTQ_BINARY_MAX,
    PTQ_BINARY_PRELU, /* a, times b where a is negative */
    PTQ_BINARY_COUNT
} ptq_binary;

typedef struct ptq_bounds {
    float min, max;
} ptq_bounds;

typedef struct ptq_moments {
    double sum, squares;
} ptq_moments;

/* Unsigned codes from `min` to `max` that stand for (code - zero) * scale. They are stored XORed
 * with `flip`, so int8 is uint8 with 128 more in its zero point and a flip of 0x80. */
typedef struct ptq_coding {
    float scale;
    int32_t zero;
    uint8_t min, max, flip;
} ptq_coding;

/* Codes of up to 16 bits, held as int32. Element `i` has parameters number `i * step`. */
typedef struct ptq_wide_coding {
    const float *scales;
    const int32_t *zeros;
    size_t step; /* 0 or 1 */
    ptq_bounds codes;
} ptq_wide_coding;

/* The code nearest to fma(a, a_factor, fma(b, b_factor, offset)), within `codes`. */
typedef struct ptq_code_sum {
    float a_factor, b_factor, offset;
    ptq_bounds codes;
} ptq_code_sum;

/* The code ((a * a_factor + b * b_factor + offset) >> shift) + codes.zero, within `codes`. */
typedef struct ptq_fixed_sum {
    int32_t a_factor, b_factor, offset, shift;
    ptq_coding codes;
} ptq_fixed_sum;

/* The whole number nearest to (a - a_zero) * (b - b_zero) * factor + offset, within `codes`, and
 * then plus `zero`. */
typedef struct ptq_code_product {
    int32_t a_zero, b_zero;
    float factor, offset;
    ptq_bounds codes;
    int32_t zero;
} ptq_code_product;

/* The pixels under a pool's window, each of `channels` elements. */
typedef struct ptq_taps {
    const void *const *pixels;
    size_t count, channels;
} ptq_taps;

/* For each of `count` steps, the squared error of rounding the weights to the nearest
 * (code - zero) * scale, with each term times its importance.
 *
 * Every instruction set gives the same bits: term `i` goes to partial sum `i % PTQ_ERROR_PARTS`,
 * and those are added in order to the terms that are left over. */
enum { PTQ_ERROR_PARTS = 8 };
typedef struct ptq_step_errors {
    const float *weights, *importance; /* the second may be NULL */
    size_t length;
    const float *scales, *zeros;
    size_t count;
    ptq_bounds codes;
} ptq_step_errors;

typedef struct ptq_vector_kernels {
    void (*unary)(float *y, const float *x, size_t count, ptq_function function);
    void (*binary)(float *y, const float *a, const float *b, size_t count, ptq_binary kind,
                   ptq_bounds clamp);
    void (*multiply_add)(float *y, const float *x, const float *factors, const float *offsets,
                         size_t count);

    /* `sink` is one more score, which takes its share but has no output; minus infinity for none.
     * Gives the largest score that is not NaN. */
    float (*softmax)(float *y, const float *x, size_t count, float sink);

    /* Leaves NaN out. With nothing left, the bounds are infinite and reversed. */
    ptq_bounds (*extremes)(const float *x, size_t count);
    ptq_moments (*moments)(const float *x, size_t count);
    /* Adds each element to its own sum, and its square to its own in `squares` unless NULL. */
    void (*accumulate)(double *sums, double *squares, const float *x, size_t count);

    void (*step_errors)(float *errors, const ptq_step_errors *steps);

    void (*max_pool)(float *y, const ptq_taps *taps); /* leaves NaN out */
    void (*average_pool)(float *y, const ptq_taps *taps, float divisor);

    /* A true division, with ties to even. NaN gives the lowest code. */
    void (*quantize)(uint8_t *y, const float *x, size_t count, const ptq_coding *coding);
    /* The same with a product, in place of the coding's scale. */
    void (*quantize_by)(uint8_t *y, const float *x, size_t count, float inverse,
                        const ptq_coding *coding);
    void (*dequantize)(float *y, const uint8_t *x, size_t count, const ptq_coding *coding);
    void (*quantize_wide)(int32_t *y, const float *x, size_t count, const ptq_wide_coding *coding);
    void (*dequantize_wide)(float *y, const int32_t *x, size_t count,
                            const ptq_wide_coding *coding);
    void (*look_up)(uint8_t *y, const uint8_t *x, size_t count, const uint8_t table[256]);
    void (*add_codes)(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                      const ptq_code_sum *sum);
    void (*add_codes_fixed)(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                            const ptq_fixed_sum *sum);
    void (*multiply_codes)(uint8_t *y, const uint8_t *a, const uint8_t *b, size_t count,
                           const ptq_code_product *product);
    /* Sets each channel's sum over `pixels` consecutive pixels, at most 2^24. */
    void (*sum_codes)(uint32_t *sums, const uint8_t *x, size_t pixels, size_t channels);
    void (*max_pool_codes)(uint8_t *y, const ptq_taps *taps, uint8_t flip);
    /* Sums real values in tap order, and rounds sum / divisor / scale + zero. Neither flips. */
    void (*average_pool_codes)(uint8_t *y, const ptq_taps *taps, float divisor,
                               const ptq_coding *in, const ptq_coding *out);
} ptq_vector_kernels;

ptq_vector_kernels ptq_vector_kernels_for(ptq_isa isa);

/* Each file of loops enters its own into the table. */
void ptq_scalar_enter_floats(ptq_vector_kernels *kernels);
void ptq_scalar_enter_codes(ptq_vector_kernels *kernels);
void ptq_scalar_enter_wide(ptq_vector_kernels *kernels);
void ptq_avx2_enter_wide(ptq_vector_kernels *kernels);
void ptq_avx512_enter_floats(ptq_vector_kernels *kernels);
void ptq_avx2_enter_floats(ptq_vector_kernels *kernels);
void ptq_avx2_enter_codes(ptq_vector_kernels *kernels);
void ptq_avx512_enter_codes(ptq_vector_kernels *kernels);
void ptq_neon_enter_floats(ptq_vector_kernels *kernels);
void ptq_neon_enter_codes(ptq_vector_kernels *kernels);

/* For callers that have no table. */
void ptq_scalar_step_errors(float *errors, const ptq_step_errors *steps);

/* For fewer channels than fill a vector. */
void ptq_scalar_max_pool_codes(uint8_t *y, const ptq_taps *taps, uint8_t flip);

#endif
