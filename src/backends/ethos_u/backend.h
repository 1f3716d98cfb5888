/* The parts of the back end for Arm's Ethos-U NPUs. Their limits are those of Vela 5.2, the
 * compiler that takes the file. */
#ifndef PTQ_BACKENDS_ETHOS_U_BACKEND_H
#define PTQ_BACKENDS_ETHOS_U_BACKEND_H

#include "formats/footprint.h"
#include "formats/tflite/source.h"
#include "plan/plan.h"

/* limits.c */

bool ptq_ethos_u_has_operator(ptq_npu npu, int32_t code);

/* The limit of the NPU that the node is beyond, or NULL. */
const char *ptq_ethos_u_limit(const ptq_node *node, ptq_npu npu, bool is_int16);

/* The operator of the file that the node comes from, or NULL. */
const ptq_tflite_operator *ptq_ethos_u_origin(const ptq_node *node);

/* Of a pool or a convolution. False where the shapes do not tell. */
bool ptq_ethos_u_window(const ptq_node *node, ptq_window *window);

/* The hooks, from settings.c, rewrite.c, admit.c and footprint.c. */

ptq_status ptq_ethos_u_settle_options(ptq_options *options, ptq_error *err);
ptq_status ptq_ethos_u_rewrite(ptq_graph *graph, const ptq_options *options, ptq_error *err);
ptq_status ptq_ethos_u_admit_plan(const ptq_model *model, const ptq_plan *plan, ptq_error *err);
ptq_status ptq_ethos_u_admit_file(const ptq_model *model, const ptq_options *options,
                                  ptq_error *err);
ptq_status ptq_ethos_u_footprint(const ptq_model *model, ptq_footprint *footprint, ptq_error *err);

#endif
