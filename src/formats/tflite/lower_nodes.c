#include "formats/tflite/lowering.h"
#include "graph/convert.h"

#include <math.h>

/* Nodes and their values are named after the operator's first result. */
static const char *stem(const ptq_lowering *l)
{
    const ptq_lowered_tensor *result = ptq_lower_result_tensor(l, 0);

    return result ? result->value->name : "";
}

static void add_node(ptq_lowering *l, ptq_tflite_role role, const char *op)
{
    if (PTQ_LOWER_TRY(l, ptq_node_insert(l->graph, NULL, op, &l->node, l->err)))
        return;
    l->node->source = &l->origins[role];
    if (role == PTQ_TFLITE_PRINCIPAL || role == PTQ_TFLITE_OPAQUE) {
        l->node->name = stem(l);
        l->origins[role].lowered_to = op;
    }
}

static ptq_status add_output(const ptq_lowering *l, ptq_node *node, ptq_value **value)
{
    const size_t slot = node->outputs.count;
    const char *suffix = ptq_arena_printf(l->graph->arena, "/%s:%zu", node->op, slot);

    PTQ_TRY_MEMORY(suffix, l->err);
    PTQ_TRY(ptq_value_derive(l->graph, stem(l), suffix, value, l->err));
    (*value)->source = ptq_lower_result_tensor(l, slot)->record;
    return ptq_node_set_output(node, slot, *value, l->err);
}

ptq_value *ptq_lower_more_output(ptq_lowering *l, ptq_node *node)
{
    ptq_value *value = NULL;

    return PTQ_LOWER_TRY(l, add_output(l, node, &value)) ? NULL : value;
}

ptq_value *ptq_lower_node(ptq_lowering *l, ptq_tflite_role role, const char *op,
                          ptq_value *const *inputs, size_t count)
{
    add_node(l, role, op);
    for (size_t slot = 0; slot < count; slot++)
        if (inputs[slot])
            PTQ_LOWER_TRY(l, ptq_node_set_input(l->node, slot, inputs[slot], l->err));
    return ptq_lower_more_output(l, l->node);
}

ptq_value *ptq_lower_principal(ptq_lowering *l, ptq_value *const *inputs, size_t count)
{
    return ptq_lower_node(l, PTQ_TFLITE_PRINCIPAL, l->builtin->op, inputs, count);
}

ptq_value *ptq_lower_adapter(ptq_lowering *l, const char *op, ptq_value *const *inputs,
                             size_t count)
{
    return ptq_lower_node(l, PTQ_TFLITE_ADAPTER, op, inputs, count);
}

static const char *opaque_name(const ptq_lowering *l)
{
    if (l->op->code == TFL_CUSTOM && l->op->custom_code)
        return ptq_arena_printf(l->graph->arena, "tflite.custom.%.200s", l->op->custom_code);
    if (l->builtin->name)
        return ptq_arena_printf(l->graph->arena, "tflite.%s", l->builtin->name);
    return ptq_arena_printf(l->graph->arena, "tflite.builtin.%d", l->op->code);
}

void ptq_lower_opaque(ptq_lowering *l)
{
    const char *name = opaque_name(l);

    if (!name)
        PTQ_LOWER_TRY(l, ptq_no_memory(l->err));
    /* Operands may need nodes of their own, which must come first. */
    for (size_t slot = 0; slot < l->op->inputs.count; slot++)
        if (ptq_lower_tensor(l, slot))
            ptq_lower_stored(l, ptq_lower_tensor(l, slot));
    add_node(l, PTQ_TFLITE_OPAQUE, name);
    for (size_t slot = 0; slot < l->op->inputs.count; slot++) {
        ptq_lowered_tensor *tensor = ptq_lower_tensor(l, slot);
        ptq_value *value = tensor ? ptq_lower_stored(l, tensor) : NULL;

        PTQ_LOWER_TRY(l, ptq_node_set_input(l->node, slot, value, l->err));
    }
    for (size_t slot = 0; slot < l->op->outputs.count; slot++)
        PTQ_LOWER_TRY(
            l, ptq_node_set_output(l->node, slot, ptq_lower_result_tensor(l, slot)->value, l->err));
}

void ptq_lower_set_int(ptq_lowering *l, const char *name, int64_t value)
{
    PTQ_LOWER_TRY(l, ptq_attr_set_int(l->node, name, value, l->err));
}

void ptq_lower_set_ints(ptq_lowering *l, const char *name, const int64_t *items, size_t count)
{
    PTQ_LOWER_TRY(l, ptq_attr_set_ints(l->node, name, items, count, l->err));
}

void ptq_lower_set_float(ptq_lowering *l, const char *name, float value)
{
    PTQ_LOWER_TRY(l, ptq_attr_set_float(l->node, name, value, l->err));
}

void ptq_lower_set_text(ptq_lowering *l, const char *name, const char *text)
{
    PTQ_LOWER_TRY(l, ptq_attr_set_text(l->node, name, text, l->err));
}

void ptq_lower_set_channels_last(ptq_lowering *l)
{
    if (!l->status)
        l->node->channels_last = true;
}

static ptq_value *add_constant(ptq_lowering *l, ptq_tensor tensor, const void *from,
                               ptq_dtype from_type)
{
    ptq_value *value = NULL;

    if (PTQ_LOWER_TRY(l, ptq_tensor_alloc(&tensor, l->graph->arena, l->err)))
        return NULL;
    ptq_convert(tensor.data, tensor.type, from, from_type, ptq_tensor_count(&tensor));
    PTQ_LOWER_TRY(l, ptq_constant_derive(l->graph, stem(l), "/parameter", &tensor, &value, l->err));
    return value;
}

ptq_value *ptq_lower_list(ptq_lowering *l, const int64_t *items, size_t count)
{
    return add_constant(l, (ptq_tensor){.type = PTQ_I64, .shape = {1, {(int64_t)count}}}, items,
                        PTQ_I64);
}

ptq_value *ptq_lower_scalar(ptq_lowering *l, ptq_dtype type, double value)
{
    return add_constant(l, (ptq_tensor){.type = type}, &value, PTQ_F64);
}

ptq_value *ptq_lower_cast_to(ptq_lowering *l, ptq_tflite_role role, ptq_value *value,
                             ptq_dtype type)
{
    ptq_value *cast = ptq_lower_node(l, role, "Cast", &value, 1);

    PTQ_LOWER_TRY(
        l, ptq_attr_set(l->node, (ptq_attribute){"to", PTQ_ATTR_TYPE, .type = type}, l->err));
    return cast;
}

ptq_value *ptq_lower_cast_to_result(ptq_lowering *l, ptq_tflite_role role, ptq_value *value)
{
    return ptq_lower_cast_to(l, role, value, ptq_lower_result_tensor(l, 0)->value->type);
}

static ptq_value *clamped(ptq_lowering *l, const ptq_tflite_clamp *clamp, ptq_value *value)
{
    const ptq_lowered_tensor *result = ptq_lower_result_tensor(l, 0);
    const ptq_dtype type = ptq_tflite_is_quantized(result->record) ? PTQ_F32 : result->value->type;

    if (isinf(clamp->max))
        return ptq_lower_node(l, PTQ_TFLITE_STANDALONE, "Relu", &value, 1);
    ptq_value *min = ptq_lower_scalar(l, type, clamp->min);
    ptq_value *max = ptq_lower_scalar(l, type, clamp->max);
    return ptq_lower_node(l, PTQ_TFLITE_STANDALONE, "Clip", PTQ_VALUES(value, min, max));
}

ptq_value *ptq_lower_activated(ptq_lowering *l, ptq_value *value)
{
    const uint8_t fused = l->builtin->fuses ? ptq_tflite_byte(l->op, l->builtin->fused_field) : 0;

    for (size_t i = 0; fused && i < PTQ_TFLITE_CLAMP_COUNT; i++)
        if (ptq_tflite_clamps[i].fused == fused)
            value = clamped(l, &ptq_tflite_clamps[i], value);
    /* A shared source tells the planner that the two are one operator. */
    if (fused && !l->status)
        l->node->source = &l->origins[PTQ_TFLITE_PRINCIPAL];
    return value;
}

void ptq_lower_clamp(ptq_lowering *l)
{
    for (size_t i = 0; i < PTQ_TFLITE_CLAMP_COUNT; i++)
        if (ptq_tflite_clamps[i].code == l->op->code)
            ptq_lower_result(l, 0, clamped(l, &ptq_tflite_clamps[i], ptq_lower_operand(l, 0)));
}
