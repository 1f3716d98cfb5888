/* Building and editing a graph. Text and tensor data that are passed in must outlive it. */
#ifndef PTQ_GRAPH_EDIT_H
#define PTQ_GRAPH_EDIT_H

#include "graph/node.h"

/* For a reader: a value under the name that its file gives it. */
ptq_status ptq_value_add(ptq_graph *graph, const char *name, ptq_value **value, ptq_error *err);

/* A value named `stem` + `suffix`, numbered if that is taken. */
ptq_status ptq_value_derive(ptq_graph *graph, const char *stem, const char *suffix,
                            ptq_value **value, ptq_error *err);

/* The same, holding `tensor`. */
ptq_status ptq_constant_derive(ptq_graph *graph, const char *stem, const char *suffix,
                               const ptq_tensor *tensor, ptq_value **value, ptq_error *err);

/* The same for a new tensor of `like`'s type and shape, whose elements are cast from `from`. */
ptq_status ptq_constant_convert(ptq_graph *graph, const char *stem, const char *suffix,
                                ptq_tensor like, const void *from, ptq_dtype from_type,
                                ptq_value **value, ptq_error *err);

/* Makes `value` a constant. The struct is copied, its data is not. */
ptq_status ptq_value_set_constant(ptq_graph *graph, ptq_value *value, const ptq_tensor *tensor,
                                  ptq_error *err);

ptq_status ptq_values_add(ptq_values *list, ptq_arena *arena, ptq_value *value, ptq_error *err);

/* Inserts a node with no inputs or outputs before `before`, or at the end of `graph` for NULL. */
ptq_status ptq_node_insert(ptq_graph *graph, ptq_node *before, const char *op, ptq_node **node,
                           ptq_error *err);

/* The same, with these inputs and one output. `node` may be NULL. */
ptq_status ptq_node_insert_call(ptq_graph *graph, ptq_node *before, const char *op,
                                ptq_value *const *inputs, size_t input_count, ptq_value *output,
                                ptq_node **node, ptq_error *err);

/* Makes `node` another operator, with its outputs and no attributes. */
ptq_status ptq_node_become(ptq_node *node, const char *op, ptq_value *const *inputs, size_t count,
                           ptq_error *err);

/* The node keeps its own links, so that a walk can go on from it. */
void ptq_node_remove(ptq_node *node);

/* Slots before `slot` that do not exist yet are added as absent. */
ptq_status ptq_node_set_input(ptq_node *node, size_t slot, ptq_value *value, ptq_error *err);
ptq_status ptq_node_set_output(ptq_node *node, size_t slot, ptq_value *value, ptq_error *err);

/* The node that made `from` makes `value` instead. It keeps its label, so rules still match it. */
void ptq_value_take_producer(ptq_value *value, ptq_value *from);

/* Points every linked use of `value` at `replacement`, and moves the uses there. */
ptq_status ptq_value_replace_uses(ptq_graph *graph, ptq_value *value, ptq_value *replacement,
                                  ptq_error *err);

/* Each replaces any attribute of that name. A list of integers is copied. */
ptq_status ptq_attr_set(ptq_node *node, ptq_attribute attribute, ptq_error *err);
ptq_status ptq_attr_set_int(ptq_node *node, const char *name, int64_t value, ptq_error *err);
ptq_status ptq_attr_set_float(ptq_node *node, const char *name, float value, ptq_error *err);
ptq_status ptq_attr_set_text(ptq_node *node, const char *name, const char *text, ptq_error *err);
ptq_status ptq_attr_set_ints(ptq_node *node, const char *name, const int64_t *items, size_t count,
                             ptq_error *err);
void ptq_attr_remove(ptq_node *node, const char *name);

#endif
