/* The hooks of ONNX Runtime's back end: see target/target.h. */
#ifndef PTQ_BACKENDS_ONNXRUNTIME_BACKEND_H
#define PTQ_BACKENDS_ONNXRUNTIME_BACKEND_H

#include "formats/needs.h"
#include "plan/apply/applying.h"
#include "plan/cost/work.h"

extern const ptq_cost_model ptq_ort_cost;

/* Why the node has to stay float; NULL for a sound pool and for any other operator. */
const char *ptq_ort_average_problem(const ptq_kernel_query *query);

ptq_status ptq_ort_fit_layer(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err);
bool ptq_ort_tie_layer(const ptq_plan *plan, const ptq_layer *layer);
void ptq_ort_share_with_branches(const ptq_plan *plan);
void ptq_ort_choose_recurrent(const ptq_plan *plan, const ptq_node *node);
/* Whether a float one gets weights that the runtime computes once, as it loads. */
bool ptq_ort_folds_recurrent(const ptq_scheme *scheme);
ptq_status ptq_ort_lower_recurrent(ptq_applying *a, const ptq_node *planned, ptq_node *node,
                                   ptq_error *err);
ptq_status ptq_ort_insert_barriers(ptq_applying *a, ptq_node *planned, ptq_node *node,
                                   ptq_error *err);
ptq_lowering ptq_ort_lower_dynamic, ptq_ort_lower_packed, ptq_ort_lower_table;
ptq_runtime_needs ptq_ort_needs(const ptq_model *model);

/* The one uint8 matrix that serves a table and the layers tied to it. */
ptq_status ptq_ort_tied_codes(ptq_applying *a, const ptq_layer *table, ptq_value **codes,
                              ptq_error *err);

#endif
