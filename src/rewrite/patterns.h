#ifndef PTQ_REWRITE_PATTERNS_H
#define PTQ_REWRITE_PATTERNS_H

#include "graph/graph.h"

/* Makes one node of each LayerNormalization, Gelu and HardSwish that an exporter has spelled out.
 * It takes the place and the name of the last node of its pattern. */
ptq_status ptq_rewrite_spelled_out_operators(ptq_graph *graph, ptq_error *err);

#endif
