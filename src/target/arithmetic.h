/* How a runtime rounds. Operators own the shapes, the loops and the exact sums, and ask one of
 * these records for every result that is not a whole number. */
#ifndef PTQ_TARGET_ARITHMETIC_H
#define PTQ_TARGET_ARITHMETIC_H

#include "graph/node.h"
#include "kernels/vector.h"
#include "target/encoding.h"
#include "target/fixed_point.h"

/* An operator with weights, as far as its rounding depends on it. */
typedef struct ptq_product_kind {
    enum { PTQ_CONVOLUTION, PTQ_FULLY_CONNECTED, PTQ_BATCH_MATMUL } op;
    bool per_channel, int4, wide;
} ptq_product_kind;

typedef struct ptq_product_rounding {
    double (*factor)(float input_scale, float weight_scale, float output_scale);
    /* NULL for a float32 product with ties to even, which the dense kernels do. */
    ptq_scaler *scale;
} ptq_product_rounding;

/* a * b / y, in each precision. */
double ptq_factor_in_float(float a, float b, float y);
double ptq_factor_in_double(float a, float b, float y);

/* y = a (kind) b */
typedef struct ptq_pair {
    const ptq_vector_kernels *kernels;
    ptq_binary kind;
    ptq_encoding a, b, y;
    bool a_repeats; /* it keeps one value along the innermost axis */
} ptq_pair;

typedef void ptq_combiner(const ptq_pair *pair, void *y, const void *a, const void *b,
                          size_t count);

/* An operator from one tensor to another. */
typedef struct ptq_recoding {
    const ptq_vector_kernels *kernels;
    ptq_encoding in, out;
} ptq_recoding;

/* A function of one code, from steps to steps. */
typedef int64_t ptq_mapper(const ptq_recoding *r, ptq_function function, int32_t steps);

enum { PTQ_BYTE_CODES = 256 };

typedef struct ptq_softmax_row {
    const uint8_t *x;
    uint8_t *y;
    size_t count, stride;
    uint8_t max;
    const double *powers; /* by distance below `max` */
} ptq_softmax_row;

static inline double ptq_softmax_power(const ptq_softmax_row *row, size_t at)
{
    return row->powers[row->max - row->x[at]];
}

float ptq_softmax_float_sum(const ptq_softmax_row *row);

/* Rounds the result of one operation to the type that a runtime holds it in. */
typedef double ptq_precision(double x);

enum { PTQ_SOFTMAX_SEGMENTS = 512 };

/* The tables of a softmax from int16 to int16. */
typedef struct ptq_wide_softmax {
    ptq_factor to_place; /* in `powers`, from the steps below a row's largest */
    int16_t powers[PTQ_SOFTMAX_SEGMENTS + 1], inverses[PTQ_SOFTMAX_SEGMENTS + 1];
} ptq_wide_softmax;

void ptq_wide_softmax_prepare(ptq_wide_softmax *softmax, ptq_precision *held, float scale);
/* `count` is at least 1. */
void ptq_wide_softmax_row(const ptq_wide_softmax *softmax, const ptq_encoding *out, int16_t *y,
                          const int16_t *x, size_t count, size_t stride);

typedef struct ptq_stretch {
    int64_t from, to; /* the lengths of a resized axis */
    bool aligns_corners, centres_pixels, wide;
} ptq_stretch;

/* The two neighbours of a position. `weight` is that of `high`, out of 2^bits. */
typedef struct ptq_blend {
    int64_t low, high;
    int32_t weight;
    int bits;
} ptq_blend;

typedef struct ptq_arithmetic {
    float (*round_bound)(float steps); /* of a fused clamp */
    void (*quantize)(const ptq_vector_kernels *kernels, const ptq_encoding *encoding, void *y,
                     const float *x, size_t count);
    ptq_product_rounding (*product)(ptq_product_kind kind);
    /* Where NULL, a Sub, a PRelu or a function is computed in float32 and quantized. */
    ptq_combiner *combine[PTQ_BINARY_COUNT];
    ptq_mapper *map[PTQ_UNARY_COUNT];

    /* The steps of a sum of steps, or of their mean. */
    int64_t (*total)(const ptq_recoding *r, int64_t sum, size_t count, bool averages);
    /* One pixel of an average pool. */
    void (*average)(const ptq_recoding *r, void *y, const ptq_taps *taps, float divisor);
    bool pools_whole_image_as_mean;

    double (*softmax_power)(float scale, int distance, size_t count);
    void (*softmax)(const ptq_recoding *r, const ptq_softmax_row *row);

    /* The rest are NULL where the runtime follows ONNX's operators. */

    ptq_precision *softmax_precision; /* in which the tables for int16 are worked out */
    ptq_mapper *requantize;           /* a dequantize and the quantize after it */
    int64_t (*nearest)(const ptq_stretch *axis, int64_t position);
    ptq_blend (*blend)(const ptq_stretch *axis, int64_t position);
    /* A code from the signed codes of four pixels, times weights that add up to 2^bits. */
    int64_t (*blended)(int64_t sum, int bits, bool wide);
    /* Rounds a layer's input to the 8-bit grid that spans it. */
    void (*round_to_range)(const ptq_vector_kernels *kernels, float *y, const float *x,
                           size_t count, bool symmetric);
    /* Whether a dynamic convolution's input has a range for each pixel, and not each image. */
    bool (*ranges_pixels)(const ptq_node *node);
} ptq_arithmetic;

extern const ptq_arithmetic ptq_arithmetic_onnxruntime;
extern const ptq_arithmetic ptq_arithmetic_xnnpack, ptq_arithmetic_reference, ptq_arithmetic_micro;

#endif
