#include "search/min_cut.h"

#include <math.h>
#include <string.h>

ptq_status ptq_network_create(ptq_network *network, size_t vertex_count, ptq_arena *arena,
                              ptq_error *err)
{
    *network = (ptq_network){arena, .vertex_count = vertex_count};
    PTQ_NEW(network->first, arena, vertex_count, err);
    return PTQ_OK;
}

ptq_status ptq_network_link(ptq_network *network, size_t from, size_t to, double cost,
                            ptq_error *err)
{
    if (!(cost > 0))
        return PTQ_OK;
    PTQ_PUSH(network->edges, network->arena, err, (ptq_edge){to, network->first[from], cost});
    network->first[from] = network->edges.count;
    PTQ_PUSH(network->edges, network->arena, err, (ptq_edge){from, network->first[to], 0});
    network->first[to] = network->edges.count;
    return PTQ_OK;
}

typedef struct flow {
    ptq_network *network;
    size_t *levels;  /* one more than the edges from each vertex to the sink; 0 with no way there */
    size_t *untried; /* each vertex's next edge in this phase */
    size_t *stack;   /* a queue of vertices, or a path of edges */
} flow;

static ptq_edge *edge_at(const flow *f, size_t number)
{
    return &f->network->edges.items[number - 1];
}

static ptq_edge *reverse_of(const flow *f, size_t number)
{
    return &f->network->edges.items[(number - 1) ^ 1];
}

static void find_levels(const flow *f)
{
    size_t count = 1;

    memset(f->levels, 0, f->network->vertex_count * sizeof *f->levels);
    f->stack[0] = PTQ_SINK;
    f->levels[PTQ_SINK] = 1;
    for (size_t i = 0; i < count; i++)
        for (size_t e = f->network->first[f->stack[i]]; e; e = edge_at(f, e)->next) {
            const size_t other = edge_at(f, e)->to;

            if (f->levels[other] || !(reverse_of(f, e)->room > 0))
                continue;
            f->levels[other] = f->levels[f->stack[i]] + 1;
            f->stack[count++] = other;
        }
}

static void fill_path(const flow *f, size_t length)
{
    double least = INFINITY;

    for (size_t i = 0; i < length; i++)
        least = fmin(least, edge_at(f, f->stack[i])->room);
    for (size_t i = 0; i < length; i++) {
        edge_at(f, f->stack[i])->room -= least;
        reverse_of(f, f->stack[i])->room += least;
    }
}

/* Fills the shortest paths until none is left. */
static void block(const flow *f)
{
    memcpy(f->untried, f->network->first, f->network->vertex_count * sizeof *f->untried);
    for (size_t length = 0;;) {
        const size_t at = length ? edge_at(f, f->stack[length - 1])->to : PTQ_SOURCE;
        size_t *e = &f->untried[at];

        if (at == PTQ_SINK) {
            fill_path(f, length);
            length = 0;
            continue;
        }
        while (*e && !(edge_at(f, *e)->room > 0 && f->levels[edge_at(f, *e)->to] &&
                       f->levels[edge_at(f, *e)->to] + 1 == f->levels[at]))
            *e = edge_at(f, *e)->next;
        if (*e) {
            f->stack[length++] = *e;
        } else if (length--) {
            f->levels[at] = 0;
        } else {
            return;
        }
    }
}

ptq_status ptq_network_cut(ptq_network *network, bool **with_sink, ptq_error *err)
{
    flow f = {.network = network};

    PTQ_NEW(f.levels, network->arena, network->vertex_count, err);
    PTQ_NEW(f.untried, network->arena, network->vertex_count, err);
    PTQ_NEW(f.stack, network->arena, network->vertex_count, err);
    PTQ_NEW(*with_sink, network->arena, network->vertex_count, err);
    for (find_levels(&f); f.levels[PTQ_SOURCE]; find_levels(&f))
        block(&f);
    for (size_t i = 0; i < network->vertex_count; i++)
        (*with_sink)[i] = f.levels[i];
    return PTQ_OK;
}
