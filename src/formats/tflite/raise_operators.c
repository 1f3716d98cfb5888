#include "formats/tflite/raising.h"
#include "graph/codes.h"
#include "target/target.h"

#include <string.h>

/* A node on its way to being an operator. */
typedef struct layer {
    const ptq_node *node;
    const ptq_tflite_operator *original; /* NULL for a node that stands alone */
    const char *operands;                /* as in ptq_tflite_builtin */
    ptq_tflite_operator op;

    const ptq_node *clamp; /* the Relu or Clip that alone reads its result */
    const ptq_tflite_clamp *bounds;
    const ptq_integer_rule *rule;
    const ptq_qtype *output; /* NULL unless it runs on integers */
} layer;

enum { WEIGHTS = 1, BIAS = 2, GATHER_INDICES = 1, PAD_VALUE = 2, PARAMETER = -1 };
enum { FLOAT_ONE_BITS = 0x3f800000 };

static const struct {
    const char *op;
    int32_t code;
    uint8_t options;
} standalone[] = {
    {"Add", TFL_ADD, TFL_OPTIONS_ADD}, {"Div", TFL_DIV, TFL_OPTIONS_DIV},
    {"Mul", TFL_MUL, TFL_OPTIONS_MUL}, {"ReduceMean", TFL_MEAN, TFL_OPTIONS_REDUCER},
    {"Sub", TFL_SUB, TFL_OPTIONS_SUB},
};

static void set_byte(ptq_tflite_operator *op, size_t field, uint8_t value)
{
    op->options.fields[field] = (ptq_flat_field){.bits = value, .width = 1};
}

static const ptq_tflite_clamp *clamp_bounds(const ptq_node *node)
{
    float min, max;

    for (size_t i = 0; i < PTQ_TFLITE_CLAMP_COUNT && ptq_node_clamp(node, &min, &max); i++)
        if (ptq_tflite_clamps[i].min == min && ptq_tflite_clamps[i].max == max)
            return &ptq_tflite_clamps[i];
    return NULL;
}

static ptq_status choose_operator(layer *l, ptq_error *err)
{
    const ptq_tflite_origin *origin = l->node->source;
    const ptq_tflite_clamp *bounds = clamp_bounds(l->node);

    if (origin && origin->lowered_to && ptq_node_is(l->node, origin->lowered_to)) {
        l->original = origin->op;
        l->op = *origin->op;
        return PTQ_OK;
    }
    if (bounds) {
        l->op.code = bounds->code;
        return PTQ_OK;
    }
    for (size_t i = 0; i < PTQ_COUNT(standalone); i++)
        if (ptq_node_is(l->node, standalone[i].op)) {
            l->op.code = standalone[i].code;
            l->op.options.type = standalone[i].options;
            if (l->op.code == TFL_MEAN)
                set_byte(&l->op, 0, ptq_attr_int(l->node, "keepdims", 1) != 0);
            return PTQ_OK;
        }
    return ptq_fail(err, PTQ_ERR_MODEL, "TFLite has no operator for this %s", l->node->op);
}

static bool is_opaque(const layer *l)
{
    return l->original && ((const ptq_tflite_origin *)l->node->source)->role == PTQ_TFLITE_OPAQUE;
}

static size_t operand_count(const layer *l)
{
    const size_t given = l->original ? l->original->inputs.count : l->op.code == TFL_MEAN ? 2 : 0;

    return l->operands ? PTQ_MAX(strlen(l->operands), given) : l->node->inputs.count;
}

/* The node's input that holds an operand. */
static int input_slot(const layer *l, size_t operand)
{
    if (!l->operands)
        return (int)operand;
    return operand < strlen(l->operands) && l->operands[operand] != '-' ? l->operands[operand] - '0'
                                                                        : PARAMETER;
}

static bool is_weighted(const layer *l)
{
    return l->rule && l->rule->role == PTQ_WEIGHTED;
}

/* Whether an integer operator takes this input as real numbers, which the writer quantizes. */
static bool is_extra(const layer *l, int slot)
{
    return (is_weighted(l) && slot == BIAS) || (l->op.code == TFL_PADV2 && slot == PAD_VALUE);
}

static bool is_index(const layer *l, int slot)
{
    return slot == GATHER_INDICES && ptq_node_is(l->node, "Gather");
}

/* The one type that quantizes every result, or NULL. */
static ptq_status find_output_type(const layer *l, const ptq_qtype **output, ptq_error *err)
{
    const ptq_node *last = l->clamp ? l->clamp : l->node;

    for (size_t slot = 0; slot < last->outputs.count; slot++) {
        const ptq_node *quantize = ptq_sole_consumer(last->outputs.items[slot]);
        const ptq_qtype *type = NULL;

        if (ptq_node_is(quantize, PTQ_QUANTIZE))
            PTQ_TRY(ptq_conversion_type(quantize, &type, err));
        *output = type && (!slot || ptq_qtype_equal(type, *output)) ? type : NULL;
        if (!*output)
            break;
    }
    return PTQ_OK;
}

static bool kernel_takes(const layer *l, int slot, const ptq_qtype *type, const ptq_qtype *output)
{
    if (!type)
        return is_index(l, slot) || (is_extra(l, slot) && ptq_node_constant(l->node, (size_t)slot));
    if (is_weighted(l) && slot != 0)
        return true;
    if (l->rule->role == PTQ_SAME_SCALE)
        return ptq_qtype_equal(type, output);
    return type->kind == PTQ_PER_TENSOR && type->storage == output->storage;
}

static ptq_status decide_integer(layer *l, ptq_error *err)
{
    const ptq_qtype *output = NULL;

    PTQ_TRY(find_output_type(l, &output, err));
    if (!l->rule || !output || (output->storage == PTQ_I16 && l->rule->lacks_int16))
        return PTQ_OK;
    for (size_t operand = 0; operand < operand_count(l); operand++) {
        const int slot = input_slot(l, operand);
        const ptq_value *value = slot == PARAMETER ? NULL : ptq_node_input(l->node, (size_t)slot);
        const ptq_qtype *type;

        if (!value)
            continue;
        PTQ_TRY(ptq_raise_type_behind(value, &type, err));
        if (!kernel_takes(l, slot, type, output))
            return PTQ_OK;
    }
    l->output = output;
    return PTQ_OK;
}

static const ptq_tflite_tensor *original_operand(const ptq_raising *r, const layer *l,
                                                 size_t operand)
{
    const int32_t index = l->original ? ptq_tflite_input(l->original, operand) : PTQ_NO_TENSOR;

    return index == PTQ_NO_TENSOR ? NULL : &r->original->tensors.items[index];
}

static ptq_status raise_axes(ptq_raising *r, const ptq_node *mean, int32_t *index, ptq_error *err)
{
    const ptq_ints listed = ptq_attr_ints(mean, "axes");
    const ptq_tensor *given = ptq_node_constant(mean, 1);
    ptq_tensor axes = {
        .type = PTQ_I64, .shape = {1, {(int64_t)listed.count}}, .data = (void *)listed.items};

    if (!given && !listed.count)
        return ptq_fail(err, PTQ_ERR_MODEL, "MEAN needs constant axes");
    PTQ_TRY(ptq_tensor_load(given ? given : &axes, PTQ_I32, r->arena, &axes, err));
    return ptq_raise_constant(r, axes, NULL, "axes", &(ptq_constant_need){0}, index, err);
}

static ptq_status raise_parameter(ptq_raising *r, const layer *l, size_t operand, int32_t *index,
                                  ptq_error *err)
{
    const ptq_tflite_tensor *record = original_operand(r, l, operand);

    if (!l->original)
        return raise_axes(r, l->node, index, err);
    if (!record)
        return PTQ_OK;
    const int32_t original = ptq_tflite_input(l->original, operand);
    const ptq_value *value = r->graph->values.items[r->source->value_ids[original]];
    if (record->data.size || record->is_variable || record->is_exotic)
        return ptq_raise_copy(r, original, index, err);
    if (is_opaque(l))
        value = ptq_node_input(l->node, operand);
    return ptq_raise_value(r, value, &(ptq_constant_need){.original = record}, index, err);
}

/* A bias's scale is the input's times the weights'. */
static ptq_status bias_type(ptq_raising *r, const ptq_node *node, ptq_qtype *type, ptq_error *err)
{
    const ptq_qtype *input, *weights;

    PTQ_TRY(ptq_raise_type_behind(node->inputs.items[0], &input, err));
    PTQ_TRY(ptq_raise_type_behind(node->inputs.items[WEIGHTS], &weights, err));
    if (weights->count == 1)
        PTQ_TRY(ptq_qtype_per_tensor(type, PTQ_I32, 1, 0, r->arena, err));
    else
        PTQ_TRY(ptq_qtype_per_axis(type, PTQ_I32, 0, weights->count, r->arena, err));
    for (size_t i = 0; i < type->count; i++)
        type->scales[i] = input->scales[0] * weights->scales[i];
    return PTQ_OK;
}

/* A bias or a pad value that the graph has as real numbers. */
static ptq_status raise_extra(ptq_raising *r, const layer *l, ptq_tensor reals, const char *name,
                              const ptq_constant_need *need, int32_t *index, ptq_error *err)
{
    if (!l->output)
        return ptq_raise_constant(r, reals, NULL, name, need, index, err);

    ptq_qtype type = *l->output;
    if (is_weighted(l))
        PTQ_TRY(bias_type(r, l->node, &type, err));
    if (type.count > 1 && (reals.shape.rank != 1 || ptq_tensor_count(&reals) != type.count))
        return ptq_fail(err, PTQ_ERR_MODEL, "its bias is %s, but it has %zu channels",
                        ptq_shape_print(&reals.shape).text, type.count);

    ptq_tensor codes = {.type = type.storage, .shape = reals.shape};
    PTQ_TRY(ptq_tensor_load(&reals, PTQ_F32, r->arena, &reals, err));
    PTQ_TRY(ptq_tensor_alloc(&codes, r->arena, err));
    ptq_quantize_tensor(&reals, &type, &codes);
    return ptq_raise_constant(r, codes, &type, name, need, index, err);
}

/* The kernels of convolutions cannot go without a bias. */
static ptq_status raise_absent(ptq_raising *r, const layer *l, const int32_t *inputs,
                               const ptq_constant_need *need, int32_t *index, ptq_error *err)
{
    if (l->op.code != TFL_CONV_2D && l->op.code != TFL_DEPTHWISE_CONV_2D)
        return PTQ_OK;

    const ptq_shape filter = ptq_tflite_shape(&r->made.tensors.items[inputs[WEIGHTS]]);
    const int64_t channels = filter.dims[l->op.code == TFL_CONV_2D ? 0 : 3];
    ptq_tensor zeros = {.type = PTQ_F32, .shape = {1, {PTQ_MAX(channels, 0)}}};
    PTQ_TRY(ptq_tensor_alloc(&zeros, r->arena, err));
    return raise_extra(r, l, zeros, "bias", need, index, err);
}

/* Whether a float operator reads this input's codes as they are. */
static bool reads_codes(const layer *l, int slot, const ptq_qtype *type)
{
    if (l->op.code == TFL_SHAPE)
        return true;
    return is_weighted(l) && slot == WEIGHTS &&
           (ptq_attr_int(l->node, PTQ_TFLITE_DYNAMIC_INPUT, 0) ||
            (type->kind == PTQ_PER_BLOCK && l->op.code == TFL_FULLY_CONNECTED));
}

static ptq_constant_need need_of(const ptq_raising *r, const layer *l, size_t operand)
{
    const int32_t code = l->op.code;
    const int slot = input_slot(l, operand);
    const bool is_dynamic = slot == WEIGHTS && ptq_attr_int(l->node, PTQ_TFLITE_DYNAMIC_INPUT, 0);

    return (ptq_constant_need){
        .order = ptq_tflite_operand_order(&l->op, operand),
        .original = original_operand(r, l, operand),
        .keeps_shape = code == TFL_PACK,
        .takes_int4 =
            code == TFL_CONV_2D || code == TFL_DEPTHWISE_CONV_2D || code == TFL_FULLY_CONNECTED,
        .wants_int64 = is_weighted(l) && slot == BIAS && l->output && l->output->storage == PTQ_I16,
        .channel_axis = is_dynamic && code == TFL_DEPTHWISE_CONV_2D ? 4
                        : is_dynamic && code == TFL_TRANSPOSE_CONV  ? 1
                                                                    : 0,
    };
}

static ptq_status raise_operand(ptq_raising *r, const layer *l, size_t operand, int32_t *inputs,
                                ptq_error *err)
{
    const int slot = input_slot(l, operand);
    int32_t *index = &inputs[operand];
    const ptq_qtype *type;

    *index = PTQ_NO_TENSOR;
    if (slot == PARAMETER)
        return raise_parameter(r, l, operand, index, err);

    const ptq_constant_need need = need_of(r, l, operand);
    const ptq_value *value = ptq_node_input(l->node, (size_t)slot);
    if (!value)
        return raise_absent(r, l, inputs, &need, index, err);
    if (l->output && value->constant && is_extra(l, slot))
        return raise_extra(r, l, *value->constant, value->name, &need, index, err);
    PTQ_TRY(ptq_raise_type_behind(value, &type, err));
    if (!type || (!l->output && !reads_codes(l, slot, type)))
        return ptq_raise_value(r, value, &need, index, err);
    if (l->rule && l->rule->per_tensor_weights && type->kind != PTQ_PER_TENSOR)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "LiteRT's kernel takes one scale for all its weights; use granularity: "
                        "tensor for it");
    return ptq_raise_codes(r, value, &need, index, err);
}

static ptq_status raise_inputs(ptq_raising *r, layer *l, ptq_error *err)
{
    const size_t given = l->original ? l->original->inputs.count : 0;
    size_t count = operand_count(l);
    int32_t *inputs;

    PTQ_NEW(inputs, r->arena, count, err);
    for (size_t operand = 0; operand < count; operand++)
        PTQ_TRY(raise_operand(r, l, operand, inputs, err));
    while (count > given && inputs[count - 1] == PTQ_NO_TENSOR)
        count--;
    l->op.inputs = (ptq_flat_vector){inputs, count};
    return PTQ_OK;
}

/* The dimensions that MEAN leaves of `dims`. */
static ptq_status reduce_dimensions(ptq_raising *r, const ptq_tflite_operator *mean,
                                    ptq_flat_vector *dims, ptq_error *err)
{
    const ptq_bytes axes = r->made.tensors.items[ptq_tflite_input(mean, 1)].data;
    const int32_t rank = (int32_t)dims->count;
    int32_t *kept;
    size_t count = 0;

    PTQ_NEW(kept, r->arena, dims->count, err);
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

/* The name and the shape of a result. */
static ptq_status describe_result(ptq_raising *r, const layer *l, size_t slot,
                                  const ptq_value *value, ptq_tflite_tensor *record, ptq_error *err)
{
    const ptq_tflite_tensor *own = value->source;

    if (l->original) {
        *record = r->original->tensors.items[ptq_flat_int_at(l->original->outputs, slot)];
        record->name = own ? own->name : record->name;
        return PTQ_OK;
    }
    if (own) {
        *record = *own;
        record->name = value->name;
        return PTQ_OK;
    }
    /* A rewrite has made it, from one activation and perhaps a constant. */
    const bool constant_first = r->made.tensors.items[ptq_tflite_input(&l->op, 0)].data.size;
    *record =
        r->made.tensors.items[ptq_tflite_input(&l->op, constant_first && l->op.inputs.count > 1)];
    record->name = value->name;
    if (l->op.code == TFL_MEAN) {
        PTQ_TRY(reduce_dimensions(r, &l->op, &record->shape, err));
        PTQ_TRY(reduce_dimensions(r, &l->op, &record->signature, err));
    }
    return PTQ_OK;
}

static ptq_status raise_outputs(ptq_raising *r, layer *l, const ptq_node *last, ptq_error *err)
{
    int32_t *outputs, *intermediates;

    PTQ_NEW(outputs, r->arena, last->outputs.count, err);
    for (size_t slot = 0; slot < last->outputs.count; slot++) {
        const ptq_value *value = last->outputs.items[slot];
        ptq_tflite_tensor record;

        PTQ_TRY(describe_result(r, l, slot, value, &record, err));
        if (is_opaque(l))
            PTQ_TRY(ptq_raise_tensor(r, record, &outputs[slot], err));
        else
            PTQ_TRY(ptq_raise_activation(r, record, l->output, &outputs[slot], err));
        r->tensor_of[value->id] = outputs[slot];
        if (l->output)
            r->tensor_of[ptq_sole_consumer(value)->outputs.items[0]->id] = outputs[slot];
    }
    l->op.outputs = (ptq_flat_vector){outputs, last->outputs.count};

    PTQ_NEW(intermediates, r->arena, l->op.intermediates.count, err);
    for (size_t i = 0; i < l->op.intermediates.count; i++)
        PTQ_TRY(ptq_raise_copy(r, ptq_flat_int_at(l->op.intermediates, i), &intermediates[i], err));
    l->op.intermediates.items = intermediates;
    return PTQ_OK;
}

static void set_options(layer *l)
{
    const int64_t dynamic = ptq_attr_int(l->node, PTQ_TFLITE_DYNAMIC_INPUT, 0);
    const int32_t code = l->op.code;

    if (code == TFL_SOFTMAX && !is_opaque(l)) /* the graph has any other beta as a Mul */
        l->op.options.fields[0] = ptq_flat_number(4, FLOAT_ONE_BITS);
    if (dynamic && (code == TFL_FULLY_CONNECTED || code == TFL_BATCH_MATMUL)) {
        const bool is_fc = code == TFL_FULLY_CONNECTED;

        l->op.options.type = is_fc ? TFL_OPTIONS_FULLY_CONNECTED : TFL_OPTIONS_BATCH_MATMUL;
        set_byte(&l->op, is_fc ? TFL_FC_ASYMMETRIC : TFL_MATMUL_ASYMMETRIC,
                 dynamic == PTQ_TFLITE_ASYMMETRIC);
    }
    if (l->output && l->output->storage == PTQ_I16 && (code == TFL_ADD || code == TFL_SUB)) {
        l->op.options.type = code == TFL_ADD ? TFL_OPTIONS_ADD : TFL_OPTIONS_SUB;
        set_byte(&l->op, TFL_ADD_POWER_OF_TWO_SCALES, false);
    }
}

/* After an integer operator that fuses no activation, a clamp is an operator of its own, unless
 * the range of the codes does its work. */
static ptq_status raise_unfused_clamp(ptq_raising *r, const layer *l, ptq_error *err)
{
    const ptq_node *quantize = ptq_sole_consumer(l->clamp->outputs.items[0]);
    int32_t *codes = &r->tensor_of[quantize->outputs.items[0]->id];

    if (ptq_qtype_implies(l->output, l->bounds->min, l->bounds->max))
        return PTQ_OK;
    return ptq_raise_unary(r, l->bounds->code, *codes, l->output, codes, err);
}

static ptq_status raise_layer(ptq_raising *r, layer *l, ptq_error *err)
{
    const ptq_tflite_builtin *builtin = ptq_tflite_builtin_of(l->op.code);
    const ptq_node *next =
        l->node->outputs.count == 1 ? ptq_sole_consumer(l->node->outputs.items[0]) : NULL;

    l->operands = is_opaque(l) ? "" : builtin->operands;
    l->rule = ptq_target_rule(&ptq_target_litert, l->node);
    l->bounds = is_opaque(l) ? NULL : clamp_bounds(next);
    l->clamp = l->bounds ? next : NULL;
    PTQ_TRY(decide_integer(l, err));

    const bool can_fuse = builtin->fuses && l->op.options.type && !is_opaque(l);
    const bool fuses = can_fuse && l->bounds && l->bounds->fused;
    if (can_fuse)
        set_byte(&l->op, builtin->fused_field, fuses ? l->bounds->fused : TFL_FUSED_NONE);
    if (!fuses && !l->output)
        l->clamp = NULL;
    set_options(l);
    PTQ_TRY(raise_inputs(r, l, err));
    PTQ_TRY(raise_outputs(r, l, l->clamp ? l->clamp : l->node, err));
    PTQ_PUSH(r->made.operators, r->arena, err, l->op);
    return l->clamp && !fuses ? raise_unfused_clamp(r, l, err) : PTQ_OK;
}

ptq_status ptq_raise_node(ptq_raising *r, const ptq_node *node, ptq_error *err)
{
    const ptq_tflite_origin *origin = node->source;
    const ptq_value *output = ptq_node_output(node, 0);
    layer l = {.node = node};

    /* These are raised along with the operators that they serve. */
    if ((origin && origin->role == PTQ_TFLITE_ADAPTER) || ptq_node_is(node, PTQ_QUANTIZE) ||
        ptq_node_is(node, PTQ_DEQUANTIZE) || (output && r->tensor_of[output->id] != PTQ_NO_TENSOR))
        return PTQ_OK;
    PTQ_TRY(choose_operator(&l, err));
    return raise_layer(r, &l, err);
}
