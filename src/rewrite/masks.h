#ifndef PTQ_REWRITE_MASKS_H
#define PTQ_REWRITE_MASKS_H

#include "graph/graph.h"

/* Raises to -10,000 the lower constants with which tokens are hidden from a Softmax, such as the
 * least float32, so that they fit float16 and a scale. */
ptq_status ptq_rewrite_deep_masks(ptq_graph *graph, ptq_error *err);

#endif
