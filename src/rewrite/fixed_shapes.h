#ifndef PTQ_REWRITE_FIXED_SHAPES_H
#define PTQ_REWRITE_FIXED_SHAPES_H

#include "exec/program.h"

/* Gives every value the shape that it has with inputs of the shapes of `inputs`, and replaces what
 * follows from shapes alone by constants. Fails at a node whose shapes depend on the data. */
ptq_status ptq_rewrite_with_fixed_shapes(ptq_graph *graph, const ptq_tensor *inputs,
                                         const ptq_target *target, const ptq_engine *engine,
                                         ptq_error *err);

#endif
