#include "ops/families.h"

#include "ops/shape/tables.h"

const ptq_op *const ptq_shape_families[] = {
    ptq_best_ops,        ptq_concat_ops,     ptq_depth_ops,   ptq_gather_ops,   ptq_generate_ops,
    ptq_grid_sample_ops, ptq_image_grid_ops, ptq_pad_ops,     ptq_position_ops, ptq_resize_ops,
    ptq_roi_align_ops,   ptq_scatter_ops,    ptq_strided_ops, ptq_view_ops,     NULL,
};
