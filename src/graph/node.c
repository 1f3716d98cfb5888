#include "graph/node.h"

#include <math.h>
#include <string.h>

bool ptq_node_is(const ptq_node *node, const char *op)
{
    return node && strcmp(node->op, op) == 0;
}

const char *ptq_node_label(const ptq_node *node)
{
    const ptq_value *output = ptq_node_output(node, 0);

    return node->name[0] || !output ? node->name : output->name;
}

ptq_value *ptq_node_input(const ptq_node *node, size_t slot)
{
    return slot < node->inputs.count ? node->inputs.items[slot] : NULL;
}

ptq_value *ptq_node_output(const ptq_node *node, size_t slot)
{
    return slot < node->outputs.count ? node->outputs.items[slot] : NULL;
}

const ptq_tensor *ptq_node_constant(const ptq_node *node, size_t slot)
{
    const ptq_value *input = ptq_node_input(node, slot);

    return input ? input->constant : NULL;
}

ptq_node *ptq_sole_consumer(const ptq_value *value)
{
    return value && value->uses.count == 1 && !value->is_output ? value->uses.items[0].node : NULL;
}

const ptq_attribute *ptq_attr_find(const ptq_node *node, const char *name, ptq_attribute_kind kind)
{
    for (size_t i = 0; i < node->attributes.count; i++) {
        const ptq_attribute *attribute = &node->attributes.items[i];

        if (attribute->kind == kind && strcmp(attribute->name, name) == 0)
            return attribute;
    }
    return NULL;
}

bool ptq_values_hold(const ptq_values *list, const ptq_value *value)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == value)
            return true;
    return false;
}

size_t ptq_port_index(const ptq_values *ports, const char *name)
{
    for (size_t i = 0; i < ports->count; i++) {
        const ptq_value *port = ports->items[i];

        if (strcmp(port->name, name) == 0 || (port->alias && strcmp(port->alias, name) == 0))
            return i;
    }
    return ports->count;
}

int64_t ptq_attr_int(const ptq_node *node, const char *name, int64_t fallback)
{
    const ptq_attribute *found = ptq_attr_find(node, name, PTQ_ATTR_INT);

    return found ? found->integer : fallback;
}

float ptq_attr_float(const ptq_node *node, const char *name, float fallback)
{
    const ptq_attribute *found = ptq_attr_find(node, name, PTQ_ATTR_FLOAT);

    return found ? found->real : fallback;
}

const char *ptq_attr_text(const ptq_node *node, const char *name, const char *fallback)
{
    const ptq_attribute *found = ptq_attr_find(node, name, PTQ_ATTR_TEXT);

    return found ? found->text : fallback;
}

ptq_dtype ptq_attr_type(const ptq_node *node, const char *name, ptq_dtype fallback)
{
    const ptq_attribute *found = ptq_attr_find(node, name, PTQ_ATTR_TYPE);

    return found ? found->type : fallback;
}

ptq_ints ptq_attr_ints(const ptq_node *node, const char *name)
{
    const ptq_attribute *found = ptq_attr_find(node, name, PTQ_ATTR_INTS);

    return found ? (ptq_ints){found->integers, found->count} : (ptq_ints){0};
}

static bool clip_bound(const ptq_node *clip, size_t slot, float *bound)
{
    const ptq_tensor *constant = ptq_node_constant(clip, slot);

    if (!constant || ptq_tensor_count(constant) != 1 || !ptq_dtypes[constant->type].is_float)
        return !ptq_node_input(clip, slot);
    *bound = (float)ptq_tensor_real(constant, 0);
    return true;
}

bool ptq_node_clamp(const ptq_node *node, float *min, float *max)
{
    const bool clips = ptq_node_is(node, "Clip"), rectifies = ptq_node_is(node, "Relu");

    *min = rectifies ? 0 : -INFINITY;
    *max = INFINITY;
    return rectifies ||
           (clips && clip_bound(node, 1, min) && clip_bound(node, 2, max) && *min <= *max);
}

bool ptq_convolution_has_groups(const ptq_node *convolution)
{
    return ptq_attr_int(convolution, "group", 1) > 1;
}

bool ptq_resize_picks_nearest(const ptq_node *resize)
{
    return strcmp(ptq_attr_text(resize, "mode", "nearest"), "nearest") == 0;
}
