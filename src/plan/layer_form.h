/* Fitting a layer's scheme to the kernels that the target has. */
#ifndef PTQ_PLAN_LAYER_FORM_H
#define PTQ_PLAN_LAYER_FORM_H

#include "plan/plan.h"

#define PTQ_NO_ZERO_POINTS "the runtime takes no zero points for weights, so they are symmetric"
#define PTQ_NO_SHORT_BLOCKS \
    "the runtime takes no short last block, so the weights have a scale for each channel"

/* For a layer or table whose mode is chosen: changes what the target cannot do in its scheme, with
 * a note. A target without `fit_layer` takes symmetric weights, and no blocks. */
ptq_status ptq_plan_form(const ptq_plan *plan, const ptq_layer *layer, ptq_error *err);

ptq_status ptq_plan_expect_4_or_8_bits(const ptq_plan *plan, const ptq_node_plan *chosen,
                                       ptq_error *err);

/* For `fit_layer`: gives the node int8 weights with a scale for each channel. */
void ptq_plan_settle_for_int8(ptq_node_plan *chosen, const char *note);

/* The same for a table that a plain Gather reads, with a note where another scheme was asked for.
 */
void ptq_plan_settle_table(ptq_node_plan *chosen);

/* For `fit_layer`, where the runtime takes no short last block: halves the blocks until they fill
 * the rows. False where even those of `shortest` do not. */
bool ptq_plan_settle_whole_blocks(ptq_node_plan *chosen, const ptq_layer *layer, int64_t shortest);

/* For `fit_layer`. Each note is NULL where the kernel takes blocks, or zero points. */
void ptq_plan_settle_weights(ptq_node_plan *chosen, const ptq_layer *layer, const char *no_blocks,
                             const char *no_zero_points);

#endif
