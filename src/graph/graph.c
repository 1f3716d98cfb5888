#include "graph/edit.h"

ptq_graph *ptq_next_subgraph(const ptq_node *owner, const ptq_graph *previous)
{
    for (size_t i = 0; i < owner->attributes.count; i++) {
        const ptq_attribute *attribute = &owner->attributes.items[i];

        if (attribute->kind != PTQ_ATTR_GRAPH)
            continue;
        if (!previous)
            return attribute->graph;
        if (attribute->graph == previous)
            previous = NULL;
    }
    return NULL;
}

/* The first node in the subgraphs of `owner` that come after `sub` (NULL: in any). */
static ptq_node *enter_subgraph(const ptq_node *owner, const ptq_graph *sub)
{
    while ((sub = ptq_next_subgraph(owner, sub)))
        if (sub->first)
            return sub->first;
    return NULL;
}

ptq_node *ptq_node_following(const ptq_node *node, const ptq_graph *top)
{
    ptq_node *inner = enter_subgraph(node, NULL);

    while (!inner && !node->next && node->graph != top) {
        inner = enter_subgraph(node->graph->owner, node->graph);
        node = node->graph->owner;
    }
    return inner ? inner : node->next;
}

ptq_status ptq_graph_create(ptq_arena *arena, ptq_graph **graph, ptq_error *err)
{
    PTQ_NEW(*graph, arena, 1, err);
    (*graph)->arena = arena;
    (*graph)->root = *graph;
    return PTQ_OK;
}

ptq_status ptq_subgraph_create(ptq_node *owner, ptq_graph **graph, ptq_error *err)
{
    PTQ_TRY(ptq_graph_create(owner->graph->arena, graph, err));
    (*graph)->root = owner->graph->root;
    (*graph)->owner = owner;
    return PTQ_OK;
}

static ptq_status copy_values(const ptq_values *from, ptq_graph *graph, ptq_values *to,
                              ptq_error *err)
{
    for (size_t i = 0; i < from->count; i++) {
        const ptq_value *value = from->items[i];

        PTQ_PUSH(*to, graph->arena, err, value ? graph->root->values.items[value->id] : NULL);
    }
    return PTQ_OK;
}

static ptq_status copy_body(const ptq_graph *from, ptq_graph *to, ptq_error *err);

static ptq_status copy_node(const ptq_node *node, ptq_graph *graph, ptq_error *err)
{
    ptq_node *copy;

    PTQ_TRY(ptq_node_insert(graph, NULL, node->op, &copy, err));
    copy->name = node->name;
    copy->source = node->source;
    copy->channels_last = node->channels_last;
    copy->fusion = node->fusion;
    copy->basis = node->basis;
    copy->advice = node->advice;
    PTQ_TRY(copy_values(&node->inputs, graph, &copy->inputs, err));
    PTQ_TRY(copy_values(&node->outputs, graph, &copy->outputs, err));
    for (size_t i = 0; i < node->attributes.count; i++) {
        ptq_attribute attribute = node->attributes.items[i];

        if (attribute.kind == PTQ_ATTR_GRAPH) {
            PTQ_TRY(ptq_subgraph_create(copy, &attribute.graph, err));
            PTQ_TRY(copy_body(node->attributes.items[i].graph, attribute.graph, err));
        }
        PTQ_PUSH(copy->attributes, graph->arena, err, attribute);
    }
    return PTQ_OK;
}

static ptq_status copy_body(const ptq_graph *from, ptq_graph *to, ptq_error *err)
{
    to->source = from->source;
    PTQ_TRY(copy_values(&from->inputs, to, &to->inputs, err));
    PTQ_TRY(copy_values(&from->outputs, to, &to->outputs, err));
    PTQ_EACH_NODE (node, from)
        PTQ_TRY(copy_node(node, to, err));
    return PTQ_OK;
}

ptq_status ptq_graph_copy(const ptq_graph *graph, ptq_arena *arena, ptq_graph **copy,
                          ptq_error *err)
{
    PTQ_TRY(ptq_graph_create(arena, copy, err));
    for (size_t id = 0; id < graph->values.count; id++) {
        ptq_value *value;

        PTQ_TRY(ptq_value_add(*copy, graph->values.items[id]->name, &value, err));
        *value = *graph->values.items[id];
        value->uses.items = NULL;
        value->uses.capacity = 0;
    }
    (*copy)->streams_weights = graph->streams_weights;
    (*copy)->resident = graph->resident;
    (*copy)->has_folded_scales = graph->has_folded_scales;
    PTQ_TRY(copy_body(graph, *copy, err));
    return ptq_graph_link(*copy, err);
}

static void mark_interface(const ptq_graph *graph)
{
    for (size_t i = 0; i < graph->inputs.count; i++)
        graph->inputs.items[i]->is_input = true;
    for (size_t i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i]->is_output = true;
}

static ptq_status link_node(ptq_node *node, ptq_error *err)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (node->inputs.items[slot])
            PTQ_PUSH(node->inputs.items[slot]->uses, node->graph->arena, err,
                     (ptq_use){node, slot});
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot])
            node->outputs.items[slot]->producer = node;
    for (ptq_graph *sub = NULL; (sub = ptq_next_subgraph(node, sub));)
        mark_interface(sub);
    return PTQ_OK;
}

ptq_status ptq_graph_link(ptq_graph *graph, ptq_error *err)
{
    const ptq_graph *root = graph->root;

    for (size_t id = 0; id < root->values.count; id++) {
        ptq_value *value = root->values.items[id];

        value->producer = NULL;
        value->uses.count = 0;
        value->is_input = value->is_output = false;
    }
    mark_interface(root);
    PTQ_EACH_NODE_DEEP (node, root)
        PTQ_TRY(link_node(node, err));
    return PTQ_OK;
}

static void mark_needed(const ptq_values *values, bool *needed)
{
    for (size_t i = 0; i < values->count; i++)
        if (values->items[i])
            needed[values->items[i]->id] = true;
}

static void remove_unneeded(ptq_graph *graph, bool *needed)
{
    mark_needed(&graph->outputs, needed);
    for (ptq_node *node = graph->last; node; node = node->previous) {
        bool used = false;

        for (size_t slot = 0; slot < node->outputs.count; slot++)
            used |= node->outputs.items[slot] && needed[node->outputs.items[slot]->id];
        if (!used) {
            ptq_node_remove(node);
            continue;
        }
        mark_needed(&node->inputs, needed);
        for (ptq_graph *sub = NULL; (sub = ptq_next_subgraph(node, sub));)
            remove_unneeded(sub, needed);
    }
}

ptq_status ptq_graph_prune(ptq_graph *graph, ptq_error *err)
{
    bool *needed;

    PTQ_NEW(needed, graph->arena, graph->root->values.count, err);
    remove_unneeded(graph->root, needed);
    return ptq_graph_link(graph, err);
}
