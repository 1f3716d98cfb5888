/* A node as an operator, with its results. */
#include "formats/tflite/export/exporting.h"

/* The dimensions that MEAN leaves of `dims`. */
static ptq_status reduce_dimensions(ptq_exporting *e, const ptq_tflite_operator *mean,
                                    ptq_flat_vector *dims, ptq_error *err)
{
    const ptq_bytes axes = e->made.tensors.items[ptq_tflite_input(mean, 1)].data;
    const int32_t rank = (int32_t)dims->count;
    int32_t *kept;
    size_t count = 0;

    PTQ_NEW(kept, e->arena, dims->count, err);
    for (int32_t axis = 0; axis < rank; axis++) {
        bool reduced = false;

        for (size_t i = 0; i < axes.size / 4; i++) {
            const int32_t given = ptq_flat_int_at((ptq_flat_vector){.items = axes.data}, i);

            reduced |= given == axis || given == axis - rank;
        }
        if (!reduced || ptq_tflite_byte(mean, 0))
            kept[count++] = reduced ? 1 : ptq_flat_int_at(*dims, (size_t)axis);
    }
    *dims = (ptq_flat_vector){kept, count};
    return PTQ_OK;
}

/* The dimensions of the indices, and then the width of the table. */
static ptq_status append_width(ptq_exporting *e, int32_t width, ptq_flat_vector *dims,
                               ptq_error *err)
{
    int32_t *longer;

    PTQ_NEW(longer, e->arena, dims->count + 1, err);
    for (size_t axis = 0; axis < dims->count; axis++)
        longer[axis] = ptq_flat_int_at(*dims, axis);
    longer[dims->count] = width;
    *dims = (ptq_flat_vector){longer, dims->count + 1};
    return PTQ_OK;
}

/* The name and the shape of a result. */
static ptq_status describe_result(ptq_exporting *e, const ptq_tflite_layer *l, size_t slot,
                                  const ptq_value *value, ptq_tflite_tensor *record, ptq_error *err)
{
    const ptq_tflite_tensor *own = value->source;

    if (l->original) {
        *record = e->original->tensors.items[ptq_flat_int_at(l->original->outputs, slot)];
        record->name = own ? own->name : record->name;
        return PTQ_OK;
    }
    if (own) {
        *record = *own;
        record->name = value->name;
        return PTQ_OK;
    }
    /* A rewrite has made it, from one activation and perhaps a constant. */
    const bool constant_first = e->made.tensors.items[ptq_tflite_input(&l->op, 0)].data.size;
    *record =
        e->made.tensors.items[ptq_tflite_input(&l->op, constant_first && l->op.inputs.count > 1)];
    record->name = value->name;
    if (l->op.code == TFL_CAST)
        record->type = ptq_tflite_type_code(ptq_attr_type(l->node, "to", PTQ_F32));
    if (l->op.code == TFL_GATHER) {
        const ptq_tflite_tensor *table = &e->made.tensors.items[ptq_tflite_input(&l->op, 0)];

        record->type = table->type;
        PTQ_TRY(append_width(e, ptq_flat_int_at(table->shape, 1), &record->shape, err));
        if (record->signature.count)
            PTQ_TRY(append_width(e, ptq_flat_int_at(table->shape, 1), &record->signature, err));
    }
    if (l->op.code == TFL_MEAN) {
        PTQ_TRY(reduce_dimensions(e, &l->op, &record->shape, err));
        PTQ_TRY(reduce_dimensions(e, &l->op, &record->signature, err));
    }
    return PTQ_OK;
}

/* The node that makes another form of the same result: a conversion, or an adapter of the layer. */
static const ptq_node *next_form(const ptq_tflite_layer *l, const ptq_value *value)
{
    const ptq_node *next = value->uses.count ? value->uses.items[0].node : NULL;
    const ptq_tflite_origin *origin = next ? next->source : NULL;
    const bool adapts = origin && origin->role == PTQ_TFLITE_ADAPTER && origin->op == l->original;

    return adapts || ptq_node_is(next, PTQ_QUANTIZE) || ptq_node_is(next, PTQ_DEQUANTIZE) ? next
                                                                                          : NULL;
}

/* In a graph with fixed shapes. NULL for a value that a transform has made, whose record is its
 * input's. */
static const ptq_shape *result_shape(const ptq_exporting *e, const ptq_tflite_layer *l, size_t slot,
                                     const ptq_value *value)
{
    const ptq_value *shaped = NULL;

    if (l->original) {
        const int32_t original = ptq_flat_int_at(l->original->outputs, slot);

        shaped = e->graph->root->values.items[e->source->value_ids[ptq_export_place(e)][original]];
    }
    while (value) {
        const ptq_node *next = next_form(l, value);

        shaped = value->has_shape ? value : shaped;
        value = next ? next->outputs.items[0] : NULL;
    }
    return shaped && shaped->has_shape && ptq_shape_valid(&shaped->shape) ? &shaped->shape : NULL;
}

static ptq_status export_outputs(ptq_exporting *e, ptq_tflite_layer *l, const ptq_node *last,
                                 ptq_error *err)
{
    int32_t *outputs, *intermediates;

    PTQ_NEW(outputs, e->arena, last->outputs.count, err);
    for (size_t slot = 0; slot < last->outputs.count; slot++) {
        const ptq_value *value = last->outputs.items[slot];
        ptq_tflite_tensor record;

        PTQ_TRY(describe_result(e, l, slot, value, &record, err));
        if (e->target->fixed_shapes)
            PTQ_TRY(ptq_export_fix_shape(e, result_shape(e, l, slot, value), &record, err));
        if (l->is_opaque)
            PTQ_TRY(ptq_export_tensor(e, record, &outputs[slot], err));
        else
            PTQ_TRY(ptq_export_activation(e, record, l->output, &outputs[slot], err));
        e->tensor_of[value->id] = outputs[slot];
        if (l->output)
            e->tensor_of[ptq_sole_consumer(value)->outputs.items[0]->id] = outputs[slot];
    }
    l->op.outputs = (ptq_flat_vector){outputs, last->outputs.count};

    PTQ_NEW(intermediates, e->arena, l->op.intermediates.count, err);
    for (size_t i = 0; i < l->op.intermediates.count; i++)
        PTQ_TRY(
            ptq_export_copy(e, ptq_flat_int_at(l->op.intermediates, i), &intermediates[i], err));
    l->op.intermediates.items = intermediates;
    return PTQ_OK;
}

/* After an integer operator that fuses no activation, a clamp is an operator of its own, unless
 * the range of the codes does its work. */
static ptq_status export_unfused_clamp(ptq_exporting *e, const ptq_tflite_layer *l, ptq_error *err)
{
    const ptq_node *quantize = ptq_sole_consumer(l->clamp->outputs.items[0]);
    int32_t *codes = &e->tensor_of[quantize->outputs.items[0]->id];

    if (ptq_qtype_implies(l->output, l->bounds->min, l->bounds->max))
        return PTQ_OK;
    return ptq_export_unary(e, l->bounds->code, *codes, l->output, codes, err);
}

ptq_status ptq_export_node(ptq_exporting *e, const ptq_node *node, ptq_error *err)
{
    const ptq_tflite_origin *origin = node->source;
    const ptq_value *output = ptq_node_output(node, 0);
    ptq_tflite_layer l;

    /* These are exported along with the operators that they serve. */
    if ((origin && origin->role == PTQ_TFLITE_ADAPTER) || ptq_node_is(node, PTQ_QUANTIZE) ||
        ptq_node_is(node, PTQ_DEQUANTIZE) || (output && e->tensor_of[output->id] != PTQ_NO_TENSOR))
        return PTQ_OK;
    PTQ_TRY(ptq_export_choose(e->target, node, &l, err));
    PTQ_TRY(ptq_export_operands(e, &l, err));
    PTQ_TRY(export_outputs(e, &l, l.clamp ? l.clamp : node, err));

    const ptq_tflite_dialect *dialect = e->target->dialect;
    const char *form =
        dialect && dialect->unsupported_form ? dialect->unsupported_form(&e->made, &l.op) : NULL;
    if (form)
        return ptq_fail(
            err, PTQ_ERR_MODEL,
            "%s has no kernel for %s with %s; change the model, or use the target litert",
            e->target->name, ptq_tflite_builtin_of(l.op.code)->name, form);
    PTQ_PUSH(e->made.operators, e->arena, err, l.op);
    return l.clamps_apart ? export_unfused_clamp(e, &l, err) : PTQ_OK;
}
