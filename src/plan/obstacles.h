/* Tensors that 8 bits with one scale cannot hold, found from the graph and its statistics alone.
 * The nodes at them stay float, except for layers. */
#ifndef PTQ_PLAN_OBSTACLES_H
#define PTQ_PLAN_OBSTACLES_H

#include "base/arena.h"

/* Where a tensor has several, the first counts. */
typedef enum ptq_obstacle {
    PTQ_NO_OBSTACLE,
    PTQ_GROWING_STATE,
    PTQ_FEEDS_LOGARITHM,
    PTQ_SMALL_PROBABILITIES,
    PTQ_UNLIKE_PARTS,
    PTQ_FEEDS_DIVISOR,
    PTQ_OUTLIER_CHANNELS,
    PTQ_AWAITS_NORMALIZATION,
} ptq_obstacle;

struct ptq_plan;

/* Fills `plan->obstacles`, once each node has its target's rule. */
ptq_status ptq_plan_find_obstacles(struct ptq_plan *plan, ptq_error *err);

/* As a node's reason in the report; NULL for none. */
const char *ptq_obstacle_text(ptq_obstacle obstacle);

#endif
