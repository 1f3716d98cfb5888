/* Each file of operators has a table, which ends with a nameless entry. op.c lists them all. */
#ifndef PTQ_OPS_FAMILIES_H
#define PTQ_OPS_FAMILIES_H

#include "ops/op.h"

/* dense/ */
extern const ptq_op ptq_conv_ops[], ptq_conv_transpose_ops[], ptq_lstm_ops[], ptq_product_ops[];
/* math/ */
extern const ptq_op ptq_arithmetic_ops[], ptq_bitwise_ops[], ptq_cast_ops[], ptq_distinct_ops[],
    ptq_logic_ops[], ptq_normalization_ops[], ptq_pool_ops[], ptq_quantize_ops[], ptq_reduce_ops[],
    ptq_scan_ops[], ptq_softmax_ops[], ptq_unary_ops[];
/* shape/ */
extern const ptq_op ptq_argmax_pool_ops[], ptq_best_ops[], ptq_concat_ops[], ptq_depth_ops[],
    ptq_gather_ops[], ptq_generate_ops[], ptq_grid_sample_ops[], ptq_image_grid_ops[],
    ptq_pad_ops[], ptq_position_ops[], ptq_resize_ops[], ptq_roi_align_ops[], ptq_scatter_ops[],
    ptq_strided_ops[], ptq_view_ops[];
/* quantized/ */
extern const ptq_op ptq_block_gather_ops[], ptq_block_product_ops[], ptq_integer_conv_ops[],
    ptq_integer_product_ops[];
/* transformer/ */
extern const ptq_op ptq_attention_ops[], ptq_einsum_ops[], ptq_fused_attention_ops[],
    ptq_fused_row_ops[], ptq_rotary_ops[];
/* recurrent/ */
extern const ptq_op ptq_recurrent_ops[];
/* signal/ */
extern const ptq_op ptq_fourier_ops[], ptq_taper_ops[];
/* control/ */
extern const ptq_op ptq_flow_ops[], ptq_random_ops[], ptq_sequence_ops[];

extern const ptq_op ptq_op_sink_attention; /* our own, and in no table */

/* Integer forms that are defined apart from their tables. */
extern const ptq_op ptq_integer_global_average_pool, ptq_integer_requantize;
extern const ptq_op ptq_wide_convolution, ptq_wide_product; /* on int16 activations */

#endif
