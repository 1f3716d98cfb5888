/* A minimum cut between two vertices, by Dinic's algorithm. */
#ifndef PTQ_SEARCH_MIN_CUT_H
#define PTQ_SEARCH_MIN_CUT_H

#include "base/arena.h"

enum { PTQ_SOURCE, PTQ_SINK, PTQ_FIRST_VERTEX };

typedef struct ptq_edge {
    size_t to, next; /* the latter from the same vertex, counted from 1 */
    double room;
} ptq_edge;

/* Each edge is followed by its reverse. */
typedef struct ptq_network {
    ptq_arena *arena;
    size_t vertex_count;
    size_t *first; /* for each vertex: its last edge, counted from 1 */
    PTQ_LIST(ptq_edge) edges;
} ptq_network;

ptq_status ptq_network_create(ptq_network *network, size_t vertex_count, ptq_arena *arena,
                              ptq_error *err);

/* The cut pays `cost` where `from` is on the source's side and `to` is not. It may be infinite. */
ptq_status ptq_network_link(ptq_network *network, size_t from, size_t to, double cost,
                            ptq_error *err);

/* Marks the vertices on the sink's side, which are the fewest that a least cut has. Some cut must
 * be finite. */
ptq_status ptq_network_cut(ptq_network *network, bool **with_sink, ptq_error *err);

#endif
