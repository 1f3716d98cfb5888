/* What a job holds of its model from start to end, and so cannot give to activations or fits. */
#ifndef PTQ_PLAN_RESIDENT_H
#define PTQ_PLAN_RESIDENT_H

#include "graph/graph.h"

/* For a graph as it was read. It errs on the high side. */
ptq_resident ptq_resident_estimate(const ptq_graph *graph);

#endif
