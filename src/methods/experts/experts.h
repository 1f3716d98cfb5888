/* Fits a mixture's experts one after the other, each to the tokens that its router favours. */
#ifndef PTQ_METHODS_EXPERTS_EXPERTS_H
#define PTQ_METHODS_EXPERTS_EXPERTS_H

#include "methods/layer_rounding.h"
#include "methods/sequential/sequential.h"

/* The tokens that give each of the router's experts enough of its own, within a limit. */
size_t ptq_rows_to_fit_experts(ptq_node *router);

/* For a pass that has reached a router, which is its layer `index`. The experts are none of the
 * pass's layers. Their rounded weights go into the plan and the fake-quantized copy. */
ptq_status ptq_fit_experts(ptq_layer_pass *pass, size_t index, ptq_fitting fitting,
                           ptq_rounder rounder, ptq_savings *savings, ptq_error *err);

#endif
