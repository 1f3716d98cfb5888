/* What the runtimes share that load a decoder from named weights. Their files hold no graph, so
 * only the storage of each matrix can change. */
#ifndef PTQ_BACKENDS_DECODER_H
#define PTQ_BACKENDS_DECODER_H

#include "plan/apply/applying.h"

/* Chooses each matrix's mode, and has `fit_layer` see those that are to be quantized. The head
 * counts as a table, since it is as large and may have the same weights. */
ptq_status ptq_decoder_choose_modes(ptq_plan *plan, ptq_error *err);

bool ptq_decoder_is_head(const ptq_node *node);

/* A runtime stores experts together, so they have one scheme: for each of the three matrices of a
 * block's, or for all in the model. The first layer of those, where `node` is one; otherwise NULL.
 */
ptq_node *ptq_decoder_first_expert(const ptq_node *node, bool for_all);

/* For the head, the embedding that has the same weights. Otherwise NULL. */
ptq_node *ptq_decoder_tied_embedding(const ptq_layer *matrix);

/* Refuses what none of these runtimes has. */
ptq_status ptq_decoder_check_scheme(const ptq_plan *plan, const ptq_node_plan *chosen,
                                    ptq_error *err);

ptq_lowering ptq_decoder_lower;

#define PTQ_DECODER_RUNTIME                                                                        \
    .arithmetic = &ptq_arithmetic_onnxruntime, .activation_storage = PTQ_I8, .fixed_biases = true, \
    .lower_layer = ptq_decoder_lower, .lower_table = ptq_decoder_lower

#endif
