/* Between a planned layer and the plain matrices that rounding methods take. */
#ifndef PTQ_PLAN_LAYER_PROBLEM_H
#define PTQ_PLAN_LAYER_PROBLEM_H

#include "plan/plan.h"

/* How the layer's scheme and target store its weights. The tensors have no data. */
ptq_qmatrix ptq_layer_storage(const ptq_plan *plan, const ptq_layer *layer);

/* All of the problem but its weights, in `arena`. Layers that share those weights may follow. */
ptq_status ptq_layer_problem(const ptq_plan *plan, const ptq_layer *layers, size_t count,
                             ptq_arena *arena, ptq_problem *problem, ptq_error *err);

/* Narrows the problem to a band (see ptq_qmatrix_band_rows), and reads its float weights. */
ptq_status ptq_layer_read_band(const ptq_layer *layer, ptq_band band, ptq_arena *arena,
                               ptq_problem *problem, ptq_error *err);

/* Of the layer's input channels; NULL where they were not calibrated. */
const ptq_tensor_stats *ptq_layer_input_stats(const ptq_plan *plan, const ptq_layer *layer);

/* A statistic of each input channel, laid out by group and column. */
ptq_status ptq_layer_by_column(const ptq_layer *layer, const ptq_tensor_stats *stats,
                               double (*statistic)(const ptq_tensor_stats *stats, size_t channel),
                               ptq_arena *arena, float **columns, ptq_error *err);

/* Where the layer's bias is, or would be: its own third input, or for a MatMul the constant of the
 * float Add after it. The node is NULL where it can have none. */
ptq_use ptq_layer_bias_place(const ptq_plan *plan, const ptq_layer *layer);

/* The bias from that place as one float for each row, in `arena`. */
ptq_status ptq_layer_planned_bias(const ptq_plan *plan, const ptq_layer *layer, ptq_arena *arena,
                                  float **bias, ptq_error *err);

/* What an error in each of its columns weighs, from the statistics, if there are any. */
ptq_status ptq_layer_importance(const ptq_plan *plan, const ptq_layer *layer, ptq_arena *arena,
                                ptq_importance *importance, ptq_error *err);

#endif
