/* How a node's weights are stored, in a file from any tool. */
#ifndef PTQ_CHECK_STORED_H
#define PTQ_CHECK_STORED_H

#include "graph/node.h"

typedef struct ptq_stored {
    const ptq_value *matrix;         /* the constant that holds them */
    const ptq_value *scales, *zeros; /* either may be NULL */
    const ptq_node *dequantize;      /* or a Mul, between the constant and the node */
    const ptq_node *holder;          /* the node itself, where it holds a ptq_qmatrix */
    uint64_t count;
    bool as_codes;
    unsigned bits;
    int64_t block; /* of packed codes; otherwise 0 */
    /* What the layer gives once its scales and bias are applied, which later nodes may do. */
    const ptq_value *result;
} ptq_stored;

/* False for a node without constant weights. The graph is linked. */
bool ptq_stored_find(ptq_node *node, ptq_stored *stored);

/* Likewise a recurrent layer's second set, for its hidden state. */
bool ptq_stored_find_recurrence(ptq_node *node, ptq_stored *stored);

/* As "int4 in blocks of 32" or "float", in `arena`. */
ptq_status ptq_stored_summary(const ptq_stored *stored, ptq_arena *arena, const char **text,
                              ptq_error *err);

#endif
