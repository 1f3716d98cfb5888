/* What a node's subgraphs take from the graphs around them. */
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

#endif
