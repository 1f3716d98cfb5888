/* Sampling a layer's inputs from a walk, as rows for the solver. */
#ifndef PTQ_QUANT_EVIDENCE_H
#define PTQ_QUANT_EVIDENCE_H

#include "quant/sequential.h"

/* For the layer at the stop just reached, in `arena`. Leaves `has_bias` to the caller. May take
 * the float lane ahead. */
ptq_status ptq_gather_evidence(ptq_model_walk *walk, size_t stop, const ptq_layer *layer,
                               ptq_fitting fitting, ptq_arena *arena, ptq_evidence *evidence,
                               ptq_error *err);

#endif
