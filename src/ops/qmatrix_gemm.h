/* Rows of a quantized matrix as the weights of an operator that has kernels. */
#ifndef PTQ_OPS_QMATRIX_GEMM_H
#define PTQ_OPS_QMATRIX_GEMM_H

#include "graph/qmatrix_node.h"

/* How a product rounds its input to int8, which is faster. */
typedef enum ptq_input_blocks {
    PTQ_FLOAT_INPUT,
    PTQ_SHORT_BLOCKS, /* with a scale wherever the weights have one */
    PTQ_GGUF_BLOCKS,  /* as llama.cpp does, if the weights have one of its types */
} ptq_input_blocks;

/* Makes a Gemm multiply by the band's rows, which it copies into `arena`. It keeps its input and
 * its bias. It becomes a MatMulNBits. */
ptq_status ptq_gemm_take_band(ptq_node *node, const ptq_qmatrix *matrix, ptq_band band,
                              ptq_input_blocks blocks, ptq_arena *arena, ptq_error *err);

/* Our own attribute of MatMulNBits: how many of the inputs it rounds to int8 with one scale. */
#define PTQ_NBITS_INPUT_BLOCK "ptq_input_block"

/* MatMulNBits's accuracy_level, and its other attributes. */
enum { PTQ_NBITS_AS_FLOAT32 = 1, PTQ_NBITS_AS_INT8 = 4 };
ptq_status ptq_nbits_set_sizes(ptq_node *node, size_t rows, size_t columns, unsigned bits,
                               size_t block, ptq_error *err);

#endif
