/* What a job holds of its model from start to end, and so cannot give to activations or fits. */
#ifndef PTQ_PLAN_RESIDENT_H
#define PTQ_PLAN_RESIDENT_H

#include "graph/graph.h"

/* An estimate, for a graph that streams its weights or not. A checkpoint's rounded layers stay in
 * files even while they are checked. */
size_t ptq_resident_bytes(const ptq_graph *graph, bool is_checkpoint);

#endif
