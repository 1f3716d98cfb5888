#include "formats/onnx/contrib/expansion.h"

#include "formats/onnx/upgrade.h"
#include "graph/subgraphs.h"

#include <string.h>

static bool is_complete(const ptq_node *node, const ptq_expander *expander)
{
    for (size_t slot = 0; slot < expander->inputs; slot++)
        if (!ptq_node_input(node, slot))
            return false;
    return ptq_node_output(node, 0);
}

ptq_status ptq_expand_all(ptq_graph *graph, const ptq_expander *expanders, size_t count,
                          ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        for (size_t i = 0; i < count; i++) {
            ptq_expansion x = {node, .err = err};

            if (!ptq_node_is(node, expanders[i].op) || ptq_node_has_subgraphs(node) ||
                !is_complete(node, &expanders[i]) || !expanders[i].expand(&x))
                continue;
            PTQ_TRY(x.status);
            ptq_node_remove(node);
            break;
        }
    return ptq_graph_link(graph, err);
}

ptq_value *ptq_expand_node(ptq_expansion *x, const char *op, ptq_value *const *inputs, size_t count)
{
    ptq_value *result = NULL;

    if (PTQ_EXPAND_TRY(x, ptq_onnx_prepend(x->node, op, inputs, count, &result, x->err)))
        return NULL;
    x->latest = result->producer = x->node->previous;
    return result;
}

ptq_value *ptq_expand_unary(ptq_expansion *x, const char *op, ptq_value *a)
{
    return ptq_expand_node(x, op, &a, 1);
}

ptq_value *ptq_expand_binary(ptq_expansion *x, const char *op, ptq_value *a, ptq_value *b)
{
    return ptq_expand_node(x, op, (ptq_value *[]){a, b}, 2);
}

ptq_value *ptq_expand_sum(ptq_expansion *x, ptq_value *a, ptq_value *b)
{
    return b ? ptq_expand_binary(x, "Add", a, b) : a;
}

static ptq_value *rotate_axes(ptq_expansion *x, ptq_value *value, int rank, int shift)
{
    ptq_value *moved = ptq_expand_unary(x, "Transpose", value);
    int64_t order[PTQ_MAX_RANK] = {0};

    for (int axis = 1; axis < rank; axis++)
        order[axis] = 1 + (axis - 1 + shift) % (rank - 1);
    PTQ_EXPAND_TRY(x, ptq_attr_set_ints(x->latest, "perm", order, (size_t)rank, x->err));
    return moved;
}

ptq_value *ptq_expand_channels_first(ptq_expansion *x, ptq_value *value, int rank)
{
    return rotate_axes(x, value, rank, rank - 2);
}

ptq_value *ptq_expand_channels_last(ptq_expansion *x, ptq_value *value, int rank)
{
    return rotate_axes(x, value, rank, 1);
}

static const char *stem(const ptq_expansion *x)
{
    return x->node->outputs.items[0]->name;
}

ptq_value *ptq_expand_output(ptq_expansion *x)
{
    ptq_value *value = NULL;

    PTQ_EXPAND_TRY(x, ptq_value_derive(x->node->graph, stem(x), "_", &value, x->err));
    if (PTQ_EXPAND_TRY(x, ptq_node_set_output(x->latest, x->latest->outputs.count, value, x->err)))
        return NULL;
    value->producer = x->latest;
    return value;
}

static ptq_value *add_constant(ptq_expansion *x, ptq_tensor like, const void *from,
                               ptq_dtype from_type)
{
    ptq_value *value = NULL;

    PTQ_EXPAND_TRY(x, ptq_constant_convert(x->node->graph, stem(x), "_parameter", like, from,
                                           from_type, &value, x->err));
    return value;
}

ptq_value *ptq_expand_scalar(ptq_expansion *x, ptq_dtype type, double value)
{
    return add_constant(x, (ptq_tensor){.type = type}, &value, PTQ_F64);
}

ptq_value *ptq_expand_list(ptq_expansion *x, const int64_t *items, size_t count)
{
    return add_constant(x, (ptq_tensor){.type = PTQ_I64, .shape = {1, {(int64_t)count}}}, items,
                        PTQ_I64);
}

void ptq_expand_set_int(ptq_expansion *x, const char *name, int64_t value)
{
    PTQ_EXPAND_TRY(x, ptq_attr_set_int(x->latest, name, value, x->err));
}

void ptq_expand_set_float(ptq_expansion *x, const char *name, float value)
{
    PTQ_EXPAND_TRY(x, ptq_attr_set_float(x->latest, name, value, x->err));
}

void ptq_expand_keep(ptq_expansion *x, const char *const *names)
{
    for (size_t i = 0; i < x->node->attributes.count; i++)
        for (const char *const *name = names; *name; name++)
            if (strcmp(x->node->attributes.items[i].name, *name) == 0)
                PTQ_EXPAND_TRY(x, ptq_attr_set(x->latest, x->node->attributes.items[i], x->err));
}

void ptq_expand_take_name(ptq_expansion *x)
{
    if (!x->status)
        x->latest->name = ptq_node_label(x->node);
}

ptq_value *ptq_expand_result(ptq_expansion *x, size_t slot, ptq_value *value)
{
    ptq_value *result = ptq_node_output(x->node, slot);

    if (x->status || !result)
        return value;

    ptq_values *outputs = &value->producer->outputs;
    for (size_t i = 0; i < outputs->count; i++)
        if (outputs->items[i] == value)
            outputs->items[i] = result;
    result->producer = value->producer;
    return result;
}
