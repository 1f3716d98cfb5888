/* Turns a graph with explicit conversions into the nodes that a runtime would run. */
#ifndef PTQ_EXEC_FUSE_H
#define PTQ_EXEC_FUSE_H

#include "ops/op.h"

/* Merges each dequantize, operator and quantize that `target` runs on integers into one node, and
 * each Relu or Clip into the node before it. The result is for running: no writer takes it. */
ptq_status ptq_fuse(ptq_graph *graph, const ptq_target *target, ptq_error *err);

/* The clamps alone, which adds no value to the graph. */
ptq_status ptq_fuse_clamps(ptq_graph *graph, ptq_error *err);

#endif
