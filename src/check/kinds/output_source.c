#include "check/kinds/output_source.h"

#include "ops/table.h"

#include <math.h>

/* The operators after which input 0 is still the same kind of thing. */
enum {
    KEEPS_KIND = PTQ_OP_COPIES | PTQ_OP_RESHAPES | PTQ_OP_TRANSPOSES | PTQ_OP_SPLITS |
                 PTQ_OP_SLICES | PTQ_OP_AVERAGES | PTQ_OP_PICKS_EXTREME | PTQ_OP_INTERPOLATES |
                 PTQ_OP_CLAMPS | PTQ_OP_CASTS | PTQ_OP_QUANTIZES | PTQ_OP_DEQUANTIZES |
                 PTQ_OP_FAKE_QUANTIZES
};

static size_t slot_of(const ptq_value *value)
{
    size_t slot = 0;

    while (value->producer->outputs.items[slot] != value)
        slot++;
    return slot;
}

static const ptq_value *sole_variable(const ptq_node *node)
{
    if (!ptq_node_constant(node, 0) == !ptq_node_constant(node, 1))
        return NULL;
    return ptq_node_input(node, ptq_node_constant(node, 0) != NULL);
}

static double uniform_value(const ptq_tensor *tensor)
{
    const size_t count = ptq_tensor_count(tensor);

    if (!count || !tensor->data)
        return NAN;
    for (size_t i = 1; i < count; i++)
        if (ptq_tensor_real(tensor, i) != ptq_tensor_real(tensor, 0))
            return NAN;
    return ptq_tensor_real(tensor, 0);
}

static void add_arithmetic(const ptq_node *node, ptq_output_source *source)
{
    const bool constant_first = ptq_node_constant(node, 0) != NULL;
    const ptq_scalar_map map = ptq_node_affine(
        node, constant_first, uniform_value(ptq_node_constant(node, !constant_first)));

    if (map.shift != 0)
        source->offset += source->scale * map.shift;
    source->scale *= map.factor;
}

/* Gives the value to go on with, or else NULL and what the value's producer is. */
static const ptq_value *step_back(const ptq_value *value, ptq_output_source *source)
{
    ptq_node *node = value->producer;
    const ptq_attribute *branch = ptq_attr_find(node, "then_branch", PTQ_ATTR_GRAPH);
    ptq_layer layer;

    source->kind = PTQ_FROM_OTHER;
    if (branch && slot_of(value) < branch->graph->outputs.count)
        return branch->graph->outputs.items[slot_of(value)];
    if (ptq_node_looks_up(node)) /* of a constant, it turns indices into the labels' numbers */
        return ptq_node_input(node, ptq_node_constant(node, 0) != NULL);
    if (ptq_node_is(node, "TopK") && slot_of(value) == 1)
        source->kind = PTQ_FROM_CHOICE;
    if (ptq_layer_find(node, &layer)) {
        source->kind = layer.convolves ? PTQ_FROM_CONVOLUTION : PTQ_FROM_MATRIX;
        source->channels = layer.rows;
        return NULL;
    }
    const ptq_traits *traits = ptq_traits_of(node);
    if (traits->flags & PTQ_OP_GIVES_PROBABILITY)
        source->kind = PTQ_FROM_PROBABILITY;
    else if (traits->flags & (PTQ_OP_NORMALIZES | PTQ_OP_SATURATES) ||
             traits->operation == PTQ_DIVISION)
        source->kind = PTQ_FROM_NORMALIZATION;
    else if (traits->flags & PTQ_OP_DECIDES)
        source->kind = PTQ_FROM_CHOICE;
    if (!traits->operation || !sole_variable(node))
        return traits->flags & KEEPS_KIND ? ptq_node_input(node, 0) : NULL;
    add_arithmetic(node, source);
    return sole_variable(node);
}

ptq_output_source ptq_output_source_of(const ptq_value *output)
{
    ptq_output_source source = {.scale = 1};

    while (output && output->producer)
        output = step_back(output, &source);
    /* Sigmoids with scales of their own, as a box's sides have, share no threshold. */
    if (source.kind == PTQ_FROM_PROBABILITY && !isfinite(source.scale + source.offset))
        source.kind = PTQ_FROM_OTHER;
    return output ? (ptq_output_source){0} : source;
}

typedef struct parts {
    bool probability, other;
    size_t visits;
} parts;

static void find_parts(const ptq_value *value, parts *found)
{
    enum { MOST_VISITS = 1024 };
    ptq_output_source source = {.scale = 1};
    const ptq_node *last = NULL;

    for (; value && value->producer; value = step_back(value, &source))
        last = value->producer;
    if (last && ptq_node_has(last, PTQ_OP_JOINS))
        for (size_t i = 0; i < last->inputs.count && ++found->visits < MOST_VISITS; i++)
            find_parts(last->inputs.items[i], found);
    else if (source.kind == PTQ_FROM_PROBABILITY && source.scale == 1 && source.offset == 0)
        found->probability = true;
    else
        found->other = true;
}

bool ptq_joins_a_probability(const ptq_value *output)
{
    parts found = {0};

    find_parts(output, &found);
    return found.probability && found.other;
}
