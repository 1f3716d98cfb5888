#ifndef PTQ_REWRITE_FLOAT32_H
#define PTQ_REWRITE_FLOAT32_H

#include "graph/graph.h"

/* Computes in float32 whatever the graph computes in `type`, since integer kernels are fused
 * between float32 conversions alone. With `keep_ports`, inputs and outputs keep their type and get
 * a Cast. */
ptq_status ptq_rewrite_as_float32(ptq_graph *graph, ptq_dtype type, bool keep_ports,
                                  ptq_error *err);

/* Stops a float16 graph from rounding between its nodes, as ONNX Runtime does on a CPU. Its outputs
 * are still rounded. A graph with quantized parts is left as it is. */
ptq_status ptq_rewrite_without_half_steps(ptq_graph *graph, ptq_error *err);

#endif
