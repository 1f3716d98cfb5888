#include "rewrite/float32.h"

#include "graph/qdq.h"
#include "ops/traits.h"

static ptq_status retype_attribute(ptq_node *node, ptq_attribute *attribute, ptq_dtype type,
                                   ptq_error *err)
{
    ptq_tensor *converted;

    if (attribute->kind == PTQ_ATTR_TYPE && attribute->type == type)
        *attribute = (ptq_attribute){attribute->name, PTQ_ATTR_TYPE, .type = PTQ_F32};
    if (attribute->kind != PTQ_ATTR_TENSOR || attribute->tensor->type != type)
        return PTQ_OK;
    PTQ_NEW(converted, node->graph->arena, 1, err);
    PTQ_TRY(ptq_tensor_load(attribute->tensor, PTQ_F32, node->graph->arena, converted, err));
    *attribute = (ptq_attribute){attribute->name, PTQ_ATTR_TENSOR, .tensor = converted};
    return PTQ_OK;
}

static ptq_status retype_value(ptq_graph *graph, ptq_value *value, ptq_error *err)
{
    ptq_tensor converted;

    value->type = PTQ_F32;
    if (!value->constant || !value->uses.count)
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_load(value->constant, PTQ_F32, graph->arena, &converted, err));
    return ptq_value_set_constant(graph, value, &converted, err);
}

/* Gives the nodes a float32 twin of `port`, with a Cast between the two. */
static ptq_status cast_port(ptq_graph *graph, ptq_value *port, ptq_error *err)
{
    ptq_value *twin;

    PTQ_TRY(ptq_value_derive(graph, port->name, "_f32", &twin, err));
    PTQ_TRY(ptq_value_replace_uses(graph, port, twin, err));
    if (!port->producer)
        return ptq_cast_insert(graph, graph->first, port, PTQ_F32, twin, err);
    ptq_value_take_producer(twin, port);
    return ptq_cast_insert(graph, NULL, twin, port->type, port, err);
}

static bool is_port(const ptq_graph *graph, const ptq_value *value)
{
    const ptq_values *const sides[] = {&graph->inputs, &graph->outputs};

    for (size_t side = 0; side < PTQ_COUNT(sides); side++)
        for (size_t i = 0; i < sides[side]->count; i++)
            if (sides[side]->items[i] == value)
                return true;
    return false;
}

ptq_status ptq_rewrite_as_float32(ptq_graph *graph, ptq_dtype type, bool keep_ports, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        for (size_t i = 0; i < node->attributes.count; i++)
            PTQ_TRY(retype_attribute(node, &node->attributes.items[i], type, err));
    for (size_t id = 0; id < graph->values.count; id++) {
        ptq_value *value = graph->values.items[id];

        if (value->type == PTQ_SEQUENCE && !is_port(graph, value))
            value->type = PTQ_NO_TYPE; /* what the file says of its items may no longer hold */
        else if (value->type == type)
            PTQ_TRY(keep_ports && is_port(graph, value) ? cast_port(graph, value, err)
                                                        : retype_value(graph, value, err));
    }
    return ptq_graph_prune(graph, err);
}

static bool is_plain_half(const ptq_graph *graph)
{
    bool has_half = false;

    PTQ_EACH_NODE_DEEP (node, graph)
        if (ptq_node_has(node, PTQ_OP_FIXES_FLOAT_TYPE) || ptq_node_is(node, "BitCast"))
            return false;
    for (size_t i = 0; i < graph->inputs.count; i++)
        has_half |= graph->inputs.items[i]->type == PTQ_F16;
    return has_half;
}

ptq_status ptq_rewrite_without_half_steps(ptq_graph *graph, ptq_error *err)
{
    return is_plain_half(graph) ? ptq_rewrite_as_float32(graph, PTQ_F16, true, err) : PTQ_OK;
}
