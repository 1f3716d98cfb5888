#ifndef PTQ_EXEC_UNSIGNED_CODES_H
#define PTQ_EXEC_UNSIGNED_CODES_H

#include "graph/graph.h"

/* Turns int8 activations into uint8 with the zero point 128 higher, so that one set of kernels
 * serves both. The graph's own inputs and outputs keep their types. */
ptq_status ptq_make_codes_unsigned(ptq_graph *graph, ptq_error *err);

/* The same for one int8 constant with a per-tensor type. Any other is left as it is. */
ptq_status ptq_make_constant_unsigned(ptq_graph *graph, ptq_value **codes, const ptq_qtype **type,
                                      ptq_error *err);

#endif
