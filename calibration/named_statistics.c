/* Between a graph's values and their names in a set of named statistics. */
#include "calibration/named_statistics.h"

#include "calibration/merge.h"
#include "graph/node.h"

typedef struct naming {
    ptq_arena *arena;
    const ptq_statistics *statistics;
    ptq_observed_tensors *entries; /* gets the values that have statistics */
    ptq_names repeats;             /* how often each name has come */
} naming;

/* TFLite lets tensors share a name, so the later ones are numbered. */
static ptq_status add_value(naming *n, const char *scope, const ptq_value *value, ptq_error *err)
{
    const char *name = ptq_arena_printf(n->arena, "%s%s", scope, value->name);
    size_t *repeats;

    while (name && (repeats = ptq_names_get(&n->repeats, name)))
        name = ptq_arena_printf(n->arena, "%s#%zu", name, ++*repeats);
    PTQ_TRY_MEMORY(name, err);
    PTQ_NEW(repeats, n->arena, 1, err);
    PTQ_TRY(ptq_names_set(&n->repeats, n->arena, name, repeats, err));
    if (n->statistics->of[value->id])
        PTQ_PUSH(*n->entries, n->arena, err,
                 (ptq_observed_tensor){name, n->statistics->of[value->id]});
    return PTQ_OK;
}

static ptq_status add_graph(naming *n, const char *scope, const ptq_graph *graph, ptq_error *err)
{
    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_TRY(add_value(n, scope, graph->inputs.items[i], err));
    PTQ_EACH_NODE (node, graph) {
        for (size_t i = 0; i < node->attributes.count; i++) {
            const ptq_attribute *attribute = &node->attributes.items[i];

            if (attribute->kind != PTQ_ATTR_GRAPH)
                continue;
            const char *inner = ptq_arena_printf(n->arena, "%s%s/%s/", scope, ptq_node_label(node),
                                                 attribute->name);
            PTQ_TRY_MEMORY(inner, err);
            PTQ_TRY(add_graph(n, inner, attribute->graph, err));
        }
        for (size_t slot = 0; slot < node->outputs.count; slot++)
            if (node->outputs.items[slot])
                PTQ_TRY(add_value(n, scope, node->outputs.items[slot], err));
    }
    return PTQ_OK;
}

ptq_status ptq_named_statistics_list(ptq_named_statistics *named, const ptq_statistics *statistics,
                                     const ptq_graph *graph, ptq_error *err)
{
    return add_graph(&(naming){&named->arena, statistics, .entries = &named->entries}, "", graph,
                     err);
}

static ptq_status fill_tensor(ptq_tensor_stats *stats, const ptq_observed_tensor *entry,
                              ptq_arena *arena, ptq_error *err)
{
    if (!entry)
        return ptq_fail(err, PTQ_ERR_DATA, "it is not among the statistics; calibrate again");
    return entry->stats ? ptq_tensor_stats_merge(stats, entry->stats, arena, err) : PTQ_OK;
}

ptq_status ptq_named_statistics_fill(const ptq_named_statistics *named, ptq_statistics *statistics,
                                     const ptq_graph *graph, ptq_error *err)
{
    ptq_arena *arena = &statistics->arena;
    ptq_observed_tensors wanted = {0};
    ptq_names entries = {0};

    statistics->samples = named->provenance.samples;
    PTQ_TRY(add_graph(&(naming){arena, statistics, .entries = &wanted}, "", graph, err));
    for (size_t i = 0; i < named->entries.count; i++)
        PTQ_TRY(ptq_names_set(&entries, arena, named->entries.items[i].name,
                              &named->entries.items[i], err));
    for (size_t i = 0; i < wanted.count; i++) {
        const ptq_observed_tensor one = wanted.items[i];

        PTQ_TRY_AT(fill_tensor(one.stats, ptq_names_get(&entries, one.name), arena, err), err,
                   "tensor '%s'", one.name);
    }
    return PTQ_OK;
}
