/* Rows of a quantized matrix as the weights of an operator that has kernels. */
#ifndef PTQ_OPS_QMATRIX_GEMM_H
#define PTQ_OPS_QMATRIX_GEMM_H

#include "graph/qmatrix_node.h"

/* Makes a Gemm multiply by the band's rows, which it copies into `arena`. It keeps its input and
 * its bias. It becomes a MatMulNBits. `rounds_input`, to int8 in blocks, is faster, but only for a
 * symmetric grid. */
ptq_status ptq_gemm_take_band(ptq_node *node, const ptq_qmatrix *matrix, ptq_band band,
                              bool rounds_input, ptq_arena *arena, ptq_error *err);

/* MatMulNBits's accuracy_level, and its other attributes. */
enum { PTQ_NBITS_AS_FLOAT32 = 1, PTQ_NBITS_AS_INT8 = 4 };
ptq_status ptq_nbits_set_sizes(ptq_node *node, size_t rows, size_t columns, unsigned bits,
                               size_t block, ptq_error *err);

#endif
