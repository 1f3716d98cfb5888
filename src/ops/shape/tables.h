/* The table of each family of operators in this folder. */
#ifndef PTQ_OPS_SHAPE_TABLES_H
#define PTQ_OPS_SHAPE_TABLES_H

#include "ops/op.h"

extern const ptq_op ptq_best_ops[];
extern const ptq_op ptq_concat_ops[];
extern const ptq_op ptq_depth_ops[];
extern const ptq_op ptq_gather_ops[];
extern const ptq_op ptq_generate_ops[];
extern const ptq_op ptq_grid_sample_ops[];
extern const ptq_op ptq_image_grid_ops[];
extern const ptq_op ptq_pad_ops[];
extern const ptq_op ptq_position_ops[];
extern const ptq_op ptq_resize_ops[];
extern const ptq_op ptq_roi_align_ops[];
extern const ptq_op ptq_scatter_ops[];
extern const ptq_op ptq_strided_ops[];
extern const ptq_op ptq_view_ops[];

#endif
