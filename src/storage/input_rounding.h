/* How a runtime rounds a layer's input. GGUF's types imply their own way. */
#ifndef PTQ_STORAGE_INPUT_ROUNDING_H
#define PTQ_STORAGE_INPUT_ROUNDING_H

#include "tensor/tensor.h"

/* A zeroed one leaves the input as it is. */
typedef struct ptq_input_rounding {
    ptq_dtype type; /* int8, E4M3 or E2M1 */
    bool dynamic;   /* each token gets scales of its own */
    size_t block;   /* the values that then share one; 0 for the whole token */
    /* The one scale, if it is not dynamic. For E2M1: what its blocks' E4M3 scales multiply, or 0
     * where they are powers of two. */
    float scale;
    bool asymmetric; /* then it has a zero point too */
    int zero;
} ptq_input_rounding;

/* For `count` values in tokens of `width`. May work in place. */
void ptq_round_input(const ptq_input_rounding *rounding, const float *from, size_t count,
                     size_t width, float *to);

/* As "dynamic int8", "fp8" or "float". */
const char *ptq_input_rounding_name(const ptq_input_rounding *rounding);

#endif
