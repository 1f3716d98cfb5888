/* Subgraphs: what they take from the graphs around them, and the names within them. */
#ifndef PTQ_GRAPH_SUBGRAPHS_H
#define PTQ_GRAPH_SUBGRAPHS_H

#include "graph/node.h"

/* NULL where the node has none of that name. */
ptq_graph *ptq_node_subgraph(const ptq_node *node, const char *name);
bool ptq_node_has_subgraphs(const ptq_node *node);

/* All that a node of a linked graph reads: its inputs, and then once each the outer values that its
 * subgraphs use, other than constants. The list may be the node's own. */
ptq_status ptq_node_reads(const ptq_node *node, ptq_arena *arena, ptq_values *reads,
                          ptq_error *err);

/* A table of names that sibling subgraphs may each use for something else. It is asked with a graph
 * of any version of the model, and prefers what was entered for the graph in the same place. */
ptq_status ptq_scoped_set(ptq_names *names, ptq_arena *arena, const ptq_graph *graph,
                          const char *name, void *item, ptq_error *err);
void *ptq_scoped_get(const ptq_names *names, const ptq_graph *graph, const char *name);

#endif
