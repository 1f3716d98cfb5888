/* An operator's inputs: its data, its weights and its parameters. */
#include "formats/tflite/export/exporting.h"
#include "storage/codes.h"

static const ptq_tflite_tensor *original_operand(const ptq_exporting *e, const ptq_tflite_layer *l,
                                                 size_t operand)
{
    const int32_t index = l->original ? ptq_tflite_input(l->original, operand) : PTQ_NO_TENSOR;

    return index == PTQ_NO_TENSOR ? NULL : &e->original->tensors.items[index];
}

static ptq_status export_axes(ptq_exporting *e, const ptq_node *mean, int32_t *index,
                              ptq_error *err)
{
    const ptq_ints listed = ptq_attr_ints(mean, "axes");
    const ptq_tensor *given = ptq_node_constant(mean, 1);
    ptq_tensor axes = {
        .type = PTQ_I64, .shape = {1, {(int64_t)listed.count}}, .data = (void *)listed.items};

    if (!given && !listed.count)
        return ptq_fail(err, PTQ_ERR_MODEL, "MEAN needs constant axes");
    PTQ_TRY(ptq_tensor_load(given ? given : &axes, PTQ_I32, e->arena, &axes, err));
    return ptq_export_constant(e, axes, NULL, "axes", &(ptq_constant_need){0}, index, err);
}

/* The graph lists all the beginnings and then all the ends; TFLite pairs them. */
static ptq_status export_paddings(ptq_exporting *e, const ptq_node *pad, int32_t *index,
                                  ptq_error *err)
{
    const ptq_tensor *amounts = ptq_node_constant(pad, 1);

    if (!amounts)
        return ptq_fail(err, PTQ_ERR_MODEL, "PAD needs constant amounts");

    const size_t rank = ptq_tensor_count(amounts) / 2;
    ptq_tensor pairs = {.type = PTQ_I32, .shape = {2, {(int64_t)rank, 2}}};
    PTQ_TRY(ptq_tensor_alloc(&pairs, e->arena, err));
    for (size_t i = 0; i < 2 * rank; i++)
        ((int32_t *)pairs.data)[i] = (int32_t)ptq_tensor_int(amounts, i % 2 * rank + i / 2);
    return ptq_export_constant(e, pairs, NULL, "paddings", &(ptq_constant_need){0}, index, err);
}

static ptq_status export_parameter(ptq_exporting *e, const ptq_tflite_layer *l, size_t operand,
                                   int32_t *index, ptq_error *err)
{
    const ptq_tflite_tensor *record = original_operand(e, l, operand);

    if (!l->original)
        return (l->op.code == TFL_PAD ? export_paddings : export_axes)(e, l->node, index, err);
    if (!record)
        return PTQ_OK;
    const int32_t original = ptq_tflite_input(l->original, operand);
    const ptq_value *value =
        e->graph->root->values.items[e->source->value_ids[ptq_export_place(e)][original]];
    const bool is_computed = value->is_input || value->producer; /* a copy would be cut off */
    if (!is_computed && ptq_tflite_is_stored(record))
        return ptq_export_copy(e, original, index, err);
    if (l->is_opaque)
        value = ptq_node_input(l->node, operand);
    return ptq_export_value(e, value, &(ptq_constant_need){.original = record}, index, err);
}

/* A bias's scale is the input's times the weights'. */
static ptq_status bias_type(ptq_exporting *e, const ptq_node *node, ptq_qtype *type, ptq_error *err)
{
    const ptq_qtype *input, *weights;

    PTQ_TRY(ptq_export_type_behind(node->inputs.items[0], &input, err));
    PTQ_TRY(ptq_export_type_behind(node->inputs.items[PTQ_WEIGHTS_SLOT], &weights, err));
    if (weights->count == 1)
        PTQ_TRY(ptq_qtype_per_tensor(type, PTQ_I32, 1, 0, e->arena, err));
    else
        PTQ_TRY(ptq_qtype_per_axis(type, PTQ_I32, 0, weights->count, e->arena, err));
    for (size_t i = 0; i < type->count; i++)
        type->scales[i] = input->scales[0] * weights->scales[i];
    return PTQ_OK;
}

/* A bias or a pad value that the graph has as real numbers. */
static ptq_status export_extra(ptq_exporting *e, const ptq_tflite_layer *l, ptq_tensor reals,
                               const char *name, const ptq_constant_need *need, int32_t *index,
                               ptq_error *err)
{
    if (!l->output)
        return ptq_export_constant(e, reals, NULL, name, need, index, err);

    ptq_qtype type = *l->output;
    if (l->is_weighted)
        PTQ_TRY(bias_type(e, l->node, &type, err));
    if (type.count > 1 && (reals.shape.rank != 1 || ptq_tensor_count(&reals) != type.count))
        return ptq_fail(err, PTQ_ERR_MODEL, "its bias is %s, but it has %zu channels",
                        ptq_shape_print(&reals.shape).text, type.count);

    ptq_tensor codes = {.type = type.storage, .shape = reals.shape};
    PTQ_TRY(ptq_tensor_load(&reals, PTQ_F32, e->arena, &reals, err));
    PTQ_TRY(ptq_tensor_alloc(&codes, e->arena, err));
    ptq_quantize_tensor(&reals, &type, &codes);
    return ptq_export_constant(e, codes, &type, name, need, index, err);
}

/* Of a filter in the file. */
static int output_channel_axis(const ptq_tflite_layer *l)
{
    return l->op.code == TFL_DEPTHWISE_CONV_2D ? 3 : 0;
}

/* The kernels of convolutions cannot go without a bias. */
static ptq_status export_absent(ptq_exporting *e, const ptq_tflite_layer *l, const int32_t *inputs,
                                const ptq_constant_need *need, int32_t *index, ptq_error *err)
{
    if (l->op.code != TFL_CONV_2D && l->op.code != TFL_DEPTHWISE_CONV_2D)
        return PTQ_OK;

    const ptq_shape filter = ptq_tflite_shape(&e->made.tensors.items[inputs[PTQ_WEIGHTS_SLOT]]);
    const int64_t channels = filter.dims[output_channel_axis(l)];
    ptq_tensor zeros = {.type = PTQ_F32, .shape = {1, {PTQ_MAX(channels, 0)}}};
    PTQ_TRY(ptq_tensor_alloc(&zeros, e->arena, err));
    return export_extra(e, l, zeros, "bias", need, index, err);
}

/* Whether a float operator reads this input's codes as they are. */
static bool reads_codes(const ptq_exporting *e, const ptq_tflite_layer *l, int slot,
                        const ptq_qtype *type)
{
    const ptq_tflite_dialect *dialect = e->target->dialect;

    if (l->op.code == TFL_SHAPE ||
        (l->op.code == TFL_ARG_MAX && dialect && dialect->arg_max_reads_codes))
        return true;
    return l->is_weighted && slot == PTQ_WEIGHTS_SLOT &&
           (ptq_attr_int(l->node, PTQ_DYNAMIC_INPUT, 0) ||
            (type->kind == PTQ_PER_BLOCK && l->op.code == TFL_FULLY_CONNECTED));
}

/* Other kernels get int4 codes widened to int8. */
static bool takes_int4(const ptq_tflite_layer *l)
{
    if (l->op.code == TFL_DEPTHWISE_CONV_2D)
        return l->output && l->output->storage == PTQ_I8;
    return l->op.code == TFL_CONV_2D || l->op.code == TFL_FULLY_CONNECTED;
}

/* The dynamic-range kernels that read a scale for each channel, even where all are equal. */
static bool needs_channel_scales(const ptq_tflite_layer *l)
{
    return ptq_attr_int(l->node, PTQ_DYNAMIC_INPUT, 0) &&
           (l->op.code == TFL_DEPTHWISE_CONV_2D || l->op.code == TFL_TRANSPOSE_CONV ||
            ptq_attr_int(l->node, "group", 1) > 1);
}

static ptq_constant_need need_of(const ptq_exporting *e, const ptq_tflite_layer *l, size_t operand)
{
    const int slot = ptq_export_input_slot(l, operand);

    return (ptq_constant_need){
        .order = ptq_tflite_operand_order(&l->op, operand),
        .original = original_operand(e, l, operand),
        .keeps_shape = l->op.code == TFL_PACK,
        .takes_int4 = takes_int4(l),
        .wants_int64 =
            l->is_weighted && slot == PTQ_BIAS_SLOT && l->output && l->output->storage == PTQ_I16,
        .wants_channel_scales = slot == PTQ_WEIGHTS_SLOT && needs_channel_scales(l),
        .channel_axis = output_channel_axis(l),
    };
}

static ptq_status export_operand(ptq_exporting *e, const ptq_tflite_layer *l, size_t operand,
                                 int32_t *inputs, ptq_error *err)
{
    const int slot = ptq_export_input_slot(l, operand);
    int32_t *index = &inputs[operand];
    const ptq_qtype *type;

    *index = PTQ_NO_TENSOR;
    if (slot == PTQ_NO_SLOT)
        return export_parameter(e, l, operand, index, err);

    const ptq_constant_need need = need_of(e, l, operand);
    const ptq_value *value = ptq_node_input(l->node, (size_t)slot);
    if (!value)
        return export_absent(e, l, inputs, &need, index, err);
    if (l->output && value->constant && ptq_export_is_extra(l, slot))
        return export_extra(e, l, *value->constant, value->name, &need, index, err);
    PTQ_TRY(ptq_export_type_behind(value, &type, err));
    if (!type || (!l->output && !reads_codes(e, l, slot, type)))
        return ptq_export_value(e, value, &need, index, err);
    if (l->rule && l->rule->per_tensor_weights && type->kind != PTQ_PER_TENSOR)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "LiteRT's kernel takes one scale for all its weights; use granularity: "
                        "tensor for it");
    return ptq_export_codes(e, value, &need, index, err);
}

ptq_status ptq_export_operands(ptq_exporting *e, ptq_tflite_layer *l, ptq_error *err)
{
    const size_t given = l->original ? l->original->inputs.count : 0;
    size_t count = l->operand_count;
    int32_t *inputs;

    PTQ_NEW(inputs, e->arena, count, err);
    for (size_t operand = 0; operand < count; operand++)
        PTQ_TRY(export_operand(e, l, operand, inputs, err));
    while (count > given && inputs[count - 1] == PTQ_NO_TENSOR)
        count--;
    l->op.inputs = (ptq_flat_vector){inputs, count};
    return PTQ_OK;
}
