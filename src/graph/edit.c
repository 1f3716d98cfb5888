#include "graph/edit.h"

#include "tensor/convert.h"

#include <string.h>

ptq_status ptq_value_add(ptq_graph *graph, const char *name, ptq_value **value, ptq_error *err)
{
    ptq_graph *root = graph->root;
    ptq_value *made;

    PTQ_NEW(made, root->arena, 1, err);
    made->id = root->values.count;
    made->name = name;
    PTQ_PUSH(root->values, root->arena, err, made);
    PTQ_TRY(ptq_names_set(&root->taken_names, root->arena, name, made, err));
    *value = made;
    return PTQ_OK;
}

ptq_status ptq_value_derive(ptq_graph *graph, const char *stem, const char *suffix,
                            ptq_value **value, ptq_error *err)
{
    const char *name = ptq_arena_printf(graph->arena, "%s%s", stem, suffix);

    for (size_t number = 2; name && ptq_names_get(&graph->root->taken_names, name); number++)
        name = ptq_arena_printf(graph->arena, "%s%s%zu", stem, suffix, number);
    return name ? ptq_value_add(graph, name, value, err) : ptq_no_memory(err);
}

ptq_status ptq_constant_derive(ptq_graph *graph, const char *stem, const char *suffix,
                               const ptq_tensor *tensor, ptq_value **value, ptq_error *err)
{
    PTQ_TRY(ptq_value_derive(graph, stem, suffix, value, err));
    return ptq_value_set_constant(graph, *value, tensor, err);
}

ptq_status ptq_constant_convert(ptq_graph *graph, const char *stem, const char *suffix,
                                ptq_tensor like, const void *from, ptq_dtype from_type,
                                ptq_value **value, ptq_error *err)
{
    PTQ_TRY(ptq_tensor_alloc(&like, graph->arena, err));
    ptq_convert(like.data, like.type, from, from_type, ptq_tensor_count(&like));
    return ptq_constant_derive(graph, stem, suffix, &like, value, err);
}

ptq_status ptq_value_set_constant(ptq_graph *graph, ptq_value *value, const ptq_tensor *tensor,
                                  ptq_error *err)
{
    const ptq_tensor *constant = ptq_arena_copy(graph->arena, tensor, sizeof *tensor);

    PTQ_TRY_MEMORY(constant, err);
    value->constant = constant;
    value->type = constant->type;
    value->shape = constant->shape;
    value->has_shape = true;
    return PTQ_OK;
}

ptq_status ptq_values_add(ptq_values *list, ptq_arena *arena, ptq_value *value, ptq_error *err)
{
    PTQ_PUSH(*list, arena, err, value);
    return PTQ_OK;
}

ptq_status ptq_node_insert(ptq_graph *graph, ptq_node *before, const char *op, ptq_node **node,
                           ptq_error *err)
{
    ptq_node *made;

    PTQ_NEW(made, graph->arena, 1, err);
    *made = (ptq_node){.graph = graph, .op = op, .name = "", .next = before};
    made->previous = before ? before->previous : graph->last;
    *(made->previous ? &made->previous->next : &graph->first) = made;
    *(before ? &before->previous : &graph->last) = made;
    *node = made;
    return PTQ_OK;
}

ptq_status ptq_node_insert_call(ptq_graph *graph, ptq_node *before, const char *op,
                                ptq_value *const *inputs, size_t input_count, ptq_value *output,
                                ptq_node **node, ptq_error *err)
{
    ptq_node *made;

    PTQ_TRY(ptq_node_insert(graph, before, op, &made, err));
    for (size_t slot = 0; slot < input_count; slot++)
        PTQ_TRY(ptq_node_set_input(made, slot, inputs[slot], err));
    PTQ_TRY(ptq_node_set_output(made, 0, output, err));
    if (node)
        *node = made;
    return PTQ_OK;
}

ptq_status ptq_node_become(ptq_node *node, const char *op, ptq_value *const *inputs, size_t count,
                           ptq_error *err)
{
    node->op = op;
    node->source = NULL;
    node->attributes.count = node->inputs.count = 0;
    while (count > 0 && !inputs[count - 1])
        count--;
    for (size_t slot = 0; slot < count; slot++)
        PTQ_TRY(ptq_node_set_input(node, slot, inputs[slot], err));
    return PTQ_OK;
}

void ptq_node_remove(ptq_node *node)
{
    *(node->previous ? &node->previous->next : &node->graph->first) = node->next;
    *(node->next ? &node->next->previous : &node->graph->last) = node->previous;
}

static ptq_status set_slot(ptq_values *list, ptq_arena *arena, size_t slot, ptq_value *value,
                           ptq_error *err)
{
    while (list->count <= slot)
        PTQ_TRY(ptq_values_add(list, arena, NULL, err));
    list->items[slot] = value;
    return PTQ_OK;
}

ptq_status ptq_node_set_input(ptq_node *node, size_t slot, ptq_value *value, ptq_error *err)
{
    return set_slot(&node->inputs, node->graph->arena, slot, value, err);
}

ptq_status ptq_node_set_output(ptq_node *node, size_t slot, ptq_value *value, ptq_error *err)
{
    if (value)
        value->producer = node;
    return set_slot(&node->outputs, node->graph->arena, slot, value, err);
}

void ptq_value_take_producer(ptq_value *value, ptq_value *from)
{
    ptq_node *producer = value->producer = from->producer;

    producer->name = ptq_node_label(producer);
    for (size_t slot = 0; slot < producer->outputs.count; slot++)
        if (producer->outputs.items[slot] == from)
            producer->outputs.items[slot] = value;
}

ptq_status ptq_value_replace_uses(ptq_graph *graph, ptq_value *value, ptq_value *replacement,
                                  ptq_error *err)
{
    for (size_t i = 0; i < value->uses.count; i++) {
        const ptq_use use = value->uses.items[i];

        use.node->inputs.items[use.slot] = replacement;
        PTQ_PUSH(replacement->uses, graph->arena, err, use);
    }
    value->uses.count = 0;
    return PTQ_OK;
}

void ptq_attr_remove(ptq_node *node, const char *name)
{
    size_t kept = 0;

    for (size_t i = 0; i < node->attributes.count; i++)
        if (strcmp(node->attributes.items[i].name, name) != 0)
            node->attributes.items[kept++] = node->attributes.items[i];
    node->attributes.count = kept;
}

ptq_status ptq_attr_set(ptq_node *node, ptq_attribute attribute, ptq_error *err)
{
    ptq_attr_remove(node, attribute.name);
    PTQ_PUSH(node->attributes, node->graph->arena, err, attribute);
    return PTQ_OK;
}

ptq_status ptq_attr_set_int(ptq_node *node, const char *name, int64_t value, ptq_error *err)
{
    return ptq_attr_set(node, (ptq_attribute){name, PTQ_ATTR_INT, .integer = value}, err);
}

ptq_status ptq_attr_set_float(ptq_node *node, const char *name, float value, ptq_error *err)
{
    return ptq_attr_set(node, (ptq_attribute){name, PTQ_ATTR_FLOAT, .real = value}, err);
}

ptq_status ptq_attr_set_text(ptq_node *node, const char *name, const char *text, ptq_error *err)
{
    return ptq_attr_set(node, (ptq_attribute){name, PTQ_ATTR_TEXT, .text = text}, err);
}

ptq_status ptq_attr_set_ints(ptq_node *node, const char *name, const int64_t *items, size_t count,
                             ptq_error *err)
{
    const int64_t *copy = ptq_arena_copy(node->graph->arena, items, count * sizeof *items);

    PTQ_TRY_MEMORY(copy, err);
    return ptq_attr_set(node, (ptq_attribute){name, PTQ_ATTR_INTS, count, .integers = copy}, err);
}
