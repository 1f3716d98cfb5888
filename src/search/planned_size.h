/* The size of what a plan will store, from its modes alone. */
#ifndef PTQ_SEARCH_PLANNED_SIZE_H
#define PTQ_SEARCH_PLANNED_SIZE_H

#include "plan/plan.h"

/* Of a layer, a table or a recurrent node; 0 for any other. */
double ptq_count_weights(ptq_node *node);

/* Of those weights, with their scales. */
double ptq_planned_weight_bytes(const ptq_plan *plan, ptq_node *node);

/* An estimate: the float file with its weights replaced, without the nodes that lowering adds. */
uint64_t ptq_planned_file_bytes(const ptq_plan *plan, uint64_t float_file);

#endif
