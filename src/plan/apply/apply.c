/* Puts QuantizeLinear and DequantizeLinear around the activations that the plan quantizes. */
#include "ops/table.h"
#include "plan/apply/applying.h"
#include "rewrite/qat.h"
#include "storage/codes.h"
#include "tensor/convert.h"

/* Nodes with one type share its constants. */
static ptq_status convert(ptq_applying *a, const char *op, const ptq_qtype *type, ptq_graph *graph,
                          ptq_node *before, ptq_value *input, ptq_value *output, const char *stem,
                          ptq_error *err)
{
    ptq_conversion *conversion = ptq_pointer_map_get(&a->conversions, type);

    if (!conversion) {
        PTQ_NEW(conversion, a->graph->arena, 1, err);
        PTQ_TRY(ptq_conversion_create(a->graph, stem, type, conversion, err));
        PTQ_TRY(ptq_pointer_map_set(&a->conversions, a->graph->arena, type, conversion, err));
    }
    return ptq_conversion_insert(graph, before, op, conversion, input, output, err);
}

static ptq_status list_view(ptq_applying *a, const ptq_value *original, ptq_dequantized wanted,
                            ptq_dequantized **view, ptq_error *err)
{
    PTQ_NEW(*view, a->graph->arena, 1, err);
    **view = wanted;
    (*view)->next = a->views[original->id];
    a->views[original->id] = *view;
    return PTQ_OK;
}

ptq_status ptq_apply_dequantize(ptq_applying *a, const ptq_value *original, ptq_value *codes,
                                const ptq_qtype *type, ptq_node *user, ptq_dequantized **view,
                                ptq_error *err)
{
    ptq_value *real;

    PTQ_TRY(ptq_value_derive(a->graph, original->name, "_d", &real, err));
    PTQ_TRY(convert(a, PTQ_DEQUANTIZE, type, user->graph, user, codes, real, original->name, err));
    return list_view(a, original, (ptq_dequantized){type, codes, real, NULL}, view, err);
}

ptq_dequantized *ptq_apply_find_view(const ptq_applying *a, const ptq_value *original,
                                     const ptq_qtype *type, const ptq_node *user)
{
    for (ptq_dequantized *view = a->views[original->id]; view; view = view->next)
        if (view->type == type && view->real->producer->graph == user->graph)
            return view;
    return NULL;
}

static ptq_status new_codes(ptq_applying *a, const ptq_value *original, const ptq_qtype *type,
                            ptq_value **codes, ptq_error *err)
{
    PTQ_TRY(ptq_value_derive(a->graph, original->name, "_q", codes, err));
    (*codes)->type = type->storage;
    return PTQ_OK;
}

static ptq_status narrow_codes(const ptq_applying *a, ptq_node *quantize, const ptq_qtype *type,
                               ptq_error *err)
{
    const bool full =
        type->min == ptq_dtypes[type->storage].min && type->max == ptq_dtypes[type->storage].max;

    return full ? PTQ_OK : a->plan->target->narrow_codes(quantize, type, err);
}

/* Codes of `input` that are to be read just before `user`. */
static ptq_status encode_for(ptq_applying *a, ptq_value *input, const ptq_qtype *type,
                             ptq_node *user, ptq_value **codes, ptq_error *err)
{
    const ptq_dequantized *stored = a->stored[input->id];
    ptq_arena *arena = a->graph->arena;

    if (stored && stored->type == type) { /* from an outer graph */
        *codes = stored->codes;
        return PTQ_OK;
    }
    PTQ_TRY(new_codes(a, input, type, codes, err));
    if (!input->constant) {
        PTQ_TRY(convert(a, PTQ_QUANTIZE, type, user->graph, user, stored ? stored->real : input,
                        *codes, input->name, err));
        return narrow_codes(a, user->previous, type, err);
    }

    ptq_tensor reals, table = {.type = type->storage, .shape = input->constant->shape};
    PTQ_TRY(ptq_tensor_load(input->constant, PTQ_F32, arena, &reals, err));
    PTQ_TRY(ptq_tensor_alloc(&table, arena, err));
    ptq_quantize_tensor(&reals, type, &table);
    return ptq_value_set_constant(a->graph, *codes, &table, err);
}

static ptq_status feed_input(ptq_applying *a, const ptq_node_plan *chosen, ptq_node *node,
                             size_t slot, ptq_error *err)
{
    ptq_value *input = node->inputs.items[slot], *codes;
    const ptq_qtype *type = chosen->mode == PTQ_STATIC ? chosen->inputs[slot] : NULL;

    if (!input || input->id >= a->plan->graph->values.count)
        return PTQ_OK;
    ptq_dequantized *view = type ? ptq_apply_find_view(a, input, type, node) : a->stored[input->id];
    if (type && !view) {
        PTQ_TRY(encode_for(a, input, type, node, &codes, err));
        PTQ_TRY(ptq_apply_dequantize(a, input, codes, type, node, &view, err));
    }
    if (view)
        node->inputs.items[slot] = ptq_node_is(node, "Shape") ? view->codes : view->real;
    return PTQ_OK;
}

/* Quantizes output `slot` of `node`. A graph's output keeps its name, which so moves to the end of
 * the conversions. */
static ptq_status store_output(ptq_applying *a, ptq_node *node, size_t slot, const ptq_qtype *type,
                               ptq_dequantized **stored, ptq_error *err)
{
    ptq_value *value = node->outputs.items[slot], *raw = value;
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, node);
    const bool moves_codes = chosen->mode == PTQ_STATIC && chosen->rule->role == PTQ_SAME_SCALE;
    const bool is_copy = ptq_is_learned_copy(node);
    ptq_dequantized view = {.type = type};
    ptq_node *next = node->next;

    if (value->is_output) {
        PTQ_TRY(ptq_value_derive(a->graph, value->name, "_f", &raw, err));
        PTQ_TRY(ptq_node_set_output(node, slot, raw, err));
        if (a->plan->options->interface == PTQ_INTERFACE_INTEGER &&
            ptq_values_hold(&a->graph->outputs, value)) {
            view.codes = value;
            value->type = type->storage;
        } else {
            view.real = value;
        }
    }
    if (!view.codes)
        PTQ_TRY(new_codes(a, value, type, &view.codes, err));
    if (!view.real)
        PTQ_TRY(ptq_value_derive(a->graph, value->name, "_d", &view.real, err));
    if (is_copy)
        raw = node->inputs.items[0];
    PTQ_TRY(convert(a, PTQ_QUANTIZE, type, node->graph, next, raw, view.codes, value->name, err));
    if (!moves_codes)
        PTQ_TRY(narrow_codes(a, node->next, type, err));
    PTQ_TRY(convert(a, PTQ_DEQUANTIZE, type, node->graph, next, view.codes, view.real, value->name,
                    err));
    return list_view(a, value, view, stored, err);
}

/* A clamp that the type implies goes, except before a conversion that runtimes may drop. Another
 * stays with its node where the source or the runtime has them as one, and otherwise gets that type
 * on both sides, so that the node before it still fuses. */
static ptq_status settle_clamp(ptq_applying *a, ptq_node **clamp, ptq_error *err)
{
    ptq_value *input = (*clamp)->inputs.items[0], *result = (*clamp)->outputs.items[0];
    const ptq_qtype *type = a->plan->stored[result->id];
    ptq_node *node = input->producer;
    ptq_dequantized *view;
    float min, max;

    ptq_node_clamp(*clamp, &min, &max);
    if (ptq_qtype_implies(type, min, max)) {
        /* OpenVINO removes 16-bit conversions as it loads. */
        if (ptq_dtypes[type->storage].bits == 16 &&
            a->plan->target->int16 == PTQ_INT16_FAKE_QUANTIZED)
            return PTQ_OK;
        ptq_node_remove(*clamp);
        *clamp = node;
        return ptq_node_set_output(node, 0, result, err);
    }
    if (a->plan->target->finishes_in_float || (node->source && node->source == (*clamp)->source))
        return PTQ_OK;
    PTQ_TRY(store_output(a, node, 0, type, &view, err));
    return ptq_node_set_input(*clamp, 0, view->real, err);
}

static ptq_status apply_to_node(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, planned);
    const ptq_target *target = a->plan->target;
    ptq_layer layer;

    for (size_t slot = 0; slot < node->inputs.count; slot++)
        PTQ_TRY(feed_input(a, chosen, node, slot, err));
    if (target->lower_node)
        PTQ_TRY(target->lower_node(a, planned, node, err));
    if (chosen->weights && ptq_layer_find(planned, &layer))
        PTQ_TRY(
            (target->lower_layer ? target->lower_layer : ptq_apply_layer)(a, &layer, node, err));
    if (chosen->weights && ptq_table_find(planned, &layer))
        PTQ_TRY(
            (target->lower_table ? target->lower_table : ptq_apply_table)(a, &layer, node, err));
    if (chosen->weights)
        ptq_qmatrix_release(chosen->weights);
    if (chosen->mode == PTQ_ABSORBED)
        PTQ_TRY(settle_clamp(a, &node, err));

    for (size_t slot = 0; slot < planned->outputs.count; slot++) {
        const ptq_value *output = planned->outputs.items[slot];

        if (output && a->plan->stored[output->id])
            PTQ_TRY(store_output(a, node, slot, a->plan->stored[output->id], &a->stored[output->id],
                                 err));
    }
    return PTQ_OK;
}

static ptq_status store_input(ptq_applying *a, ptq_value *input, const ptq_qtype *type,
                              ptq_error *err)
{
    ptq_node *first = a->graph->first;
    ptq_value *codes = input;

    if (a->plan->options->interface == PTQ_INTERFACE_INTEGER)
        input->type = type->storage;
    else
        PTQ_TRY(encode_for(a, input, type, first, &codes, err));
    return ptq_apply_dequantize(a, input, codes, type, first, &a->stored[input->id], err);
}

ptq_status ptq_plan_apply(const ptq_plan *plan, ptq_graph *copy, ptq_error *err)
{
    ptq_applying a = {.plan = plan, .graph = copy};
    ptq_node **nodes;
    size_t count = 0;

    PTQ_NEW(a.views, copy->arena, plan->graph->values.count, err);
    PTQ_NEW(a.stored, copy->arena, plan->graph->values.count, err);
    PTQ_NEW(nodes, copy->arena, plan->order.count, err);
    PTQ_EACH_NODE_DEEP (node, copy)
        nodes[count++] = node;

    for (size_t i = 0; copy->first && i < copy->inputs.count; i++) {
        ptq_value *input = copy->inputs.items[i];
        const ptq_qtype *type = plan->stored[input->id];

        if (type)
            PTQ_TRY(store_input(&a, input, type, err));
    }
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(apply_to_node(&a, plan->order.items[i], nodes[i], err));
    return ptq_graph_prune(copy, err);
}
