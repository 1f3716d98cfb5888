/* What Conv, ConvTranspose, Gemm and MatMul share: an input, weights and perhaps a bias, all in
 * float or as codes. */
#ifndef PTQ_OPS_DENSE_PRODUCT_H
#define PTQ_OPS_DENSE_PRODUCT_H

#include "ops/op.h"

enum { PTQ_LAYER_INPUT, PTQ_LAYER_WEIGHTS, PTQ_LAYER_BIAS };

/* An integer form's `accepts`. Weights may have a scale for each index along `channel_axis`. */
ptq_status ptq_product_accepts_codes(const ptq_node *node, int channel_axis, ptq_error *err);

/* Checks the types of the inputs that `call` has, and gives the output's. */
ptq_status ptq_product_check_types(const ptq_call *call, ptq_dtype *output, ptq_error *err);

/* For `pack`: whether the weights and the bias are constants, and there is anything to pack. */
bool ptq_product_is_constant(const ptq_call *call);

/* For `infer`: whether the output is possible and not empty, so that a run is worth planning. */
bool ptq_product_will_run(const ptq_call *call);

/* A layer's numbers in the form that the packers read. */
typedef struct ptq_product {
    bool integer;
    bool fits_int4;      /* every weight's distance from its zero point does */
    bool constant;       /* so the packed weights serve many runs */
    const void *weights; /* floats or bytes */
    uint8_t sign_bit;    /* flipping it makes a byte unsigned */
    int32_t input_zero;
    /* By output channel. The zero points are those of the unsigned bytes. */
    const int32_t *weight_zeros;
    const void *bias; /* float or int32 */
} ptq_product;

/* The bias, if any, has `channels` elements or just one. */
ptq_status ptq_product_read(const ptq_call *call, size_t channels, ptq_arena *arena,
                            ptq_product *layer, ptq_error *err);

/* An integer layer's bias in the steps of its sums, of which it may need 48 bits. */
int64_t ptq_product_integer_bias(const ptq_call *call, size_t channel);

/* An integer weight's distance from its zero point. */
static inline int ptq_product_code(const ptq_product *layer, size_t index, size_t channel)
{
    return (((const uint8_t *)layer->weights)[index] ^ layer->sign_bit) -
           layer->weight_zeros[channel];
}

/* A `pack` for operators that call OpenBLAS. */
ptq_status ptq_prepare_blas(ptq_call *call, ptq_error *err);

/* Adds room for an array of these dimensions to the call's scratch, and gives its offset there. */
ptq_status ptq_reserve_scratch(ptq_call *call, ptq_shape shape, size_t element_size, size_t *offset,
                               ptq_error *err);

#endif
