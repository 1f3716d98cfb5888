/* Where a change of basis folds away: into a norm's gain, the layers before an activation, or
 * attention's values. */
#include "methods/awq/awq.h"

/* The changed weights exist only as codes, so the layer must get those, and have them to itself. */
static bool find_changeable(const ptq_plan *plan, ptq_node *node, ptq_layer *layer)
{
    return node && ptq_plan_of(plan, node)->mode == PTQ_WEIGHT_ONLY &&
           !ptq_plan_of(plan, node)->keeps_basis && ptq_layer_find(node, layer) &&
           !layer->convolves && layer->axis == 0 && ptq_layer_is_plain(layer) &&
           layer->weights->uses.count == 1;
}

static ptq_node *sole_producer(const ptq_value *value)
{
    return value && ptq_sole_consumer(value) ? value->producer : NULL;
}

static bool is_activation(const ptq_node *node)
{
    return ptq_node_is(node, "Swish") || ptq_node_is(node, "Gelu") || ptq_node_is(node, "Relu");
}

/* A layer, perhaps with an activation after it. */
static bool add_branch(const ptq_plan *plan, ptq_node *last, ptq_site *site)
{
    ptq_layer *layer = &site->reordered[site->reordered_count++];
    const bool is_linear = !is_activation(last);

    if (!find_changeable(plan, is_linear ? last : sole_producer(last->inputs.items[0]), layer))
        return false;
    site->scaled = is_linear ? *layer : site->scaled;
    return layer->rows == site->readers->columns;
}

static bool find_values(const ptq_plan *plan, const ptq_node *attention, ptq_site *site)
{
    enum { VALUES = 2, PAST_VALUES = 5 };
    const size_t heads = (size_t)ptq_attr_int(attention, "kv_num_heads", 0);

    if (!heads || ptq_node_input(attention, PAST_VALUES) ||
        !find_changeable(plan, sole_producer(ptq_node_input(attention, VALUES)), &site->scaled))
        return false;
    site->head_size = site->scaled.rows / heads;
    site->sharing = site->readers->columns / site->scaled.rows;
    return true;
}

static bool has_own_vector(const ptq_node *norm, size_t slot, size_t length)
{
    const ptq_tensor *vector = ptq_node_constant(norm, slot);

    return vector && vector->type == PTQ_F32 && ptq_tensor_count(vector) == length &&
           ptq_sole_consumer(norm->inputs.items[slot]);
}

bool ptq_site_find(const ptq_plan *plan, ptq_node *reader, ptq_site *site)
{
    const ptq_value *tensor = ptq_node_input(reader, 0);
    ptq_node *maker = tensor ? tensor->producer : NULL;

    *site = (ptq_site){0};
    if (!maker || tensor->is_output || tensor->uses.items[0].node != reader ||
        tensor->uses.count > PTQ_MOST_ROUNDED_TOGETHER)
        return false;
    for (const ptq_use *use = tensor->uses.items; site->reader_count < tensor->uses.count; use++)
        if (use->slot || !find_changeable(plan, use->node, &site->readers[site->reader_count++]))
            return false;

    const ptq_traits *traits = ptq_traits_of(maker);
    const size_t width = site->readers->columns;
    if (traits->gain) {
        site->norm = maker;
        return has_own_vector(maker, traits->gain, width) &&
               (!traits->offset || !ptq_node_input(maker, traits->offset) ||
                has_own_vector(maker, traits->offset, width));
    }
    if (ptq_node_is(maker, "Attention"))
        return find_values(plan, maker, site);
    if (traits->operation == PTQ_MULTIPLICATION)
        return add_branch(plan, sole_producer(maker->inputs.items[0]), site) &&
               add_branch(plan, sole_producer(maker->inputs.items[1]), site);
    return add_branch(plan, maker, site);
}
