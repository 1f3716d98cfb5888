/* Moving nodes between opsets with their meaning kept. */
#ifndef PTQ_FORMATS_ONNX_UPGRADE_H
#define PTQ_FORMATS_ONNX_UPGRADE_H

#include "graph/edit.h"

/* Gives the nodes of a linked, sorted graph, read at `opset`, the one meaning that the graph's
 * operators have whatever the opset. Leaves the links stale. */
ptq_status ptq_onnx_upgrade(ptq_graph *graph, int opset, ptq_arena *scratch, ptq_error *err);

/* Sets the `advice` of the nodes that there is some for. */
void ptq_onnx_advise(ptq_graph *graph);

/* Inserts `op` before `node`, with a result named after that node's. Drops trailing NULLs. */
ptq_status ptq_onnx_prepend(ptq_node *node, const char *op, ptq_value *const *inputs, size_t count,
                            ptq_value **result, ptq_error *err);

/* Turns a list attribute, if the node has it, into an int64 constant at input `slot`. */
ptq_status ptq_onnx_move_ints(ptq_node *node, const char *name, size_t slot, ptq_error *err);

/* Sets input `slot` to a scalar or a vector, which nodes that need the same one share. */
ptq_status ptq_onnx_feed_ints(ptq_node *node, size_t slot, ptq_ints ints, int rank, ptq_error *err);

/* The little that upgrading must know about a tensor before any shape is concrete. */
typedef struct ptq_onnx_facts {
    ptq_dtype type; /* to be trusted only where the tensor is known to hold floats */
    int rank;       /* -1 where unknown */
    int64_t length; /* of a vector; -1 where unknown */
} ptq_onnx_facts;

/* By value id, for a sorted graph that is not upgraded yet. Derived ranks hold before opset 13. */
ptq_status ptq_onnx_infer(const ptq_graph *graph, ptq_arena *arena, const ptq_onnx_facts **facts,
                          ptq_error *err);

#endif
