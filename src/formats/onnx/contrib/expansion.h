/* Replacing one node by several, which are inserted before it.
 *
 * The first failure is kept in `status`. From then on these functions do nothing and give NULL. */
#ifndef PTQ_FORMATS_ONNX_CONTRIB_EXPANSION_H
#define PTQ_FORMATS_ONNX_CONTRIB_EXPANSION_H

#include "formats/onnx/contrib/contrib.h"

typedef struct ptq_expansion {
    ptq_node *node;
    ptq_node *latest; /* of the new ones; attributes go to it */
    ptq_status status;
    ptq_error *err;
} ptq_expansion;

typedef struct ptq_expander {
    const char *op;
    size_t inputs; /* how many it cannot go without */
    /* False, before it has added anything, where the node has to stay. */
    bool (*expand)(ptq_expansion *x);
} ptq_expander;

/* Replaces the nodes that `expanders` name, and links. */
ptq_status ptq_expand_all(ptq_graph *graph, const ptq_expander *expanders, size_t count,
                          ptq_error *err);

/* Makes a call unless one has failed already. */
#define PTQ_EXPAND_TRY(x, call) ((x)->status = (x)->status ? (x)->status : (call))

/* Each gives the new node's first output. NULL marks an input that is left out. */
ptq_value *ptq_expand_node(ptq_expansion *x, const char *op, ptq_value *const *inputs,
                           size_t count);
ptq_value *ptq_expand_unary(ptq_expansion *x, const char *op, ptq_value *a);
ptq_value *ptq_expand_binary(ptq_expansion *x, const char *op, ptq_value *a, ptq_value *b);

/* An Add, or `a` itself where there is no `b`. */
ptq_value *ptq_expand_sum(ptq_expansion *x, ptq_value *a, ptq_value *b);

/* A Transpose of a tensor of that rank, which moves its last axis to axis 1, or back. */
ptq_value *ptq_expand_channels_first(ptq_expansion *x, ptq_value *value, int rank);
ptq_value *ptq_expand_channels_last(ptq_expansion *x, ptq_value *value, int rank);

/* A further output of the latest node. */
ptq_value *ptq_expand_output(ptq_expansion *x);

ptq_value *ptq_expand_scalar(ptq_expansion *x, ptq_dtype type, double value);
ptq_value *ptq_expand_list(ptq_expansion *x, const int64_t *items, size_t count);

void ptq_expand_set_int(ptq_expansion *x, const char *name, int64_t value);
void ptq_expand_set_float(ptq_expansion *x, const char *name, float value);

/* Gives the latest node those of the old one's attributes that are in a list that ends with NULL.
 */
void ptq_expand_keep(ptq_expansion *x, const char *const *names);

/* The latest node takes the old one's name, so that rules and reports go by that. */
void ptq_expand_take_name(ptq_expansion *x);

/* Makes `value`, which no node reads yet, the old node's output `slot`, if it has that one.
 * Gives the value to go on with. */
ptq_value *ptq_expand_result(ptq_expansion *x, size_t slot, ptq_value *value);

#endif
