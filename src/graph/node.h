/* Reading a node. An attribute of the wrong kind reads as absent. */
#ifndef PTQ_GRAPH_NODE_H
#define PTQ_GRAPH_NODE_H

#include "graph/graph.h"

bool ptq_node_is(const ptq_node *node, const char *op); /* false for a NULL node */

/* What users call it: its name, or without one its first output's. */
const char *ptq_node_label(const ptq_node *node);

/* Each gives NULL where there is none. */
ptq_value *ptq_node_input(const ptq_node *node, size_t slot);
ptq_value *ptq_node_output(const ptq_node *node, size_t slot);
const ptq_tensor *ptq_node_constant(const ptq_node *node, size_t slot);
const ptq_attribute *ptq_attr_find(const ptq_node *node, const char *name, ptq_attribute_kind kind);

/* The node that uses `value`, where that is its one use and it is no output. */
ptq_node *ptq_sole_consumer(const ptq_value *value);

bool ptq_values_hold(const ptq_values *list, const ptq_value *value);

/* The place of the input or output with that name or alias; `ports->count` where there is none. */
size_t ptq_port_index(const ptq_values *ports, const char *name);

typedef struct ptq_ints {
    const int64_t *items;
    size_t count;
} ptq_ints;

int64_t ptq_attr_int(const ptq_node *node, const char *name, int64_t fallback);
float ptq_attr_float(const ptq_node *node, const char *name, float fallback);
const char *ptq_attr_text(const ptq_node *node, const char *name, const char *fallback);
ptq_dtype ptq_attr_type(const ptq_node *node, const char *name, ptq_dtype fallback);
ptq_ints ptq_attr_ints(const ptq_node *node, const char *name); /* empty when absent */

/* The bounds of a Relu, or of a Clip whose bounds are constants. False for any other node. */
bool ptq_node_clamp(const ptq_node *node, float *min, float *max);

bool ptq_convolution_has_groups(const ptq_node *convolution);

/* Whether a Resize only repeats or drops values. */
bool ptq_resize_picks_nearest(const ptq_node *resize);

#endif
