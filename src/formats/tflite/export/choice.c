/* Which operator a node becomes, whether that runs on integers, and its options. */
#include "formats/tflite/export/exporting.h"

#include <string.h>

enum { GATHER_INDICES = 1, PAD_VALUE = 2 };
enum { FLOAT_ONE_BITS = 0x3f800000 };

static const struct {
    const char *op;
    int32_t code;
    uint8_t options;
} standalone[] = {
    {"Add", TFL_ADD, TFL_OPTIONS_ADD},          {"Div", TFL_DIV, TFL_OPTIONS_DIV},
    {"Mul", TFL_MUL, TFL_OPTIONS_MUL},          {"ReduceMean", TFL_MEAN, TFL_OPTIONS_REDUCER},
    {"Sub", TFL_SUB, TFL_OPTIONS_SUB},          {"Cast", TFL_CAST, 0},
    {"Gather", TFL_GATHER, TFL_OPTIONS_GATHER}, {"Max", TFL_MAXIMUM, TFL_OPTIONS_MAXIMUM_MINIMUM},
    {"Pad", TFL_PAD, TFL_OPTIONS_PAD},          {"ReduceSum", TFL_SUM, TFL_OPTIONS_REDUCER},
};

static void give_options(ptq_tflite_operator *op, uint8_t type)
{
    if (op->options.type != type)
        op->options = (ptq_tflite_options){.type = type};
}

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

static ptq_status choose_operator(ptq_tflite_layer *l, ptq_error *err)
{
    const ptq_tflite_origin *origin = l->node->source;
    const ptq_tflite_clamp *bounds = clamp_bounds(l->node);

    if (origin && origin->imported_as && ptq_node_is(l->node, origin->imported_as)) {
        l->original = origin->op;
        l->op = *origin->op;
        l->is_opaque = origin->role == PTQ_TFLITE_OPAQUE;
        return PTQ_OK;
    }
    if (bounds) {
        l->op.code = bounds->code;
        return PTQ_OK;
    }
    for (size_t i = 0; i < PTQ_COUNT(standalone); i++)
        if (ptq_node_is(l->node, standalone[i].op)) {
            l->op.code = standalone[i].code;
            give_options(&l->op, standalone[i].options);
            if (standalone[i].options == TFL_OPTIONS_REDUCER)
                set_byte(&l->op, 0, ptq_attr_int(l->node, "keepdims", 1) != 0);
            return PTQ_OK;
        }
    return ptq_fail(err, PTQ_ERR_MODEL, "TFLite has no operator for this %s", l->node->op);
}

int ptq_export_input_slot(const ptq_tflite_layer *l, size_t operand)
{
    if (!l->operands)
        return (int)operand;
    return operand < strlen(l->operands) && l->operands[operand] != '-' ? l->operands[operand] - '0'
                                                                        : PTQ_NO_SLOT;
}

bool ptq_export_is_extra(const ptq_tflite_layer *l, int slot)
{
    return (l->is_weighted && slot == PTQ_BIAS_SLOT) ||
           (l->op.code == TFL_PADV2 && slot == PAD_VALUE);
}

static bool is_index(const ptq_tflite_layer *l, int slot)
{
    return slot == GATHER_INDICES && ptq_node_is(l->node, "Gather");
}

static bool has_fused_field(const ptq_tflite_layer *l)
{
    return ptq_tflite_builtin_of(l->op.code)->fuses && l->op.options.type && !l->is_opaque;
}

static bool fuses_clamp(const ptq_tflite_layer *l)
{
    return has_fused_field(l) && l->bounds && l->bounds->fused;
}

static bool kernel_takes(const ptq_tflite_layer *l, int slot, const ptq_qtype *type,
                         const ptq_qtype *output)
{
    if (!type)
        return is_index(l, slot) ||
               (ptq_export_is_extra(l, slot) && ptq_node_constant(l->node, (size_t)slot));
    if (l->is_weighted && slot == PTQ_BIAS_SLOT)
        return type->storage == PTQ_I32;
    if (l->is_weighted &&
        slot == PTQ_WEIGHTS_SLOT) /* which may be an activation, with any zero point */
        return l->op.code == TFL_BATCH_MATMUL || type->storage == PTQ_U8 ||
               (ptq_dtypes[type->storage].bits <= 8 && type->zeros[0] == 0);
    if (l->rule->role == PTQ_SAME_SCALE)
        return ptq_qtype_equal(type, output);
    return type->kind == PTQ_PER_TENSOR && type->storage == output->storage;
}

/* These two operators have no 16-bit form. */
static bool clamps_only_int8(const ptq_tflite_layer *l)
{
    const bool clamps_apart = l->bounds && !fuses_clamp(l);
    const int32_t code = clamps_apart ? l->bounds->code : l->op.code;

    return code == TFL_RELU_N1_TO_1 || code == TFL_RELU_0_TO_1;
}

static ptq_status decide_integer(const ptq_target *target, ptq_tflite_layer *l, ptq_error *err)
{
    const ptq_qtype *output;

    PTQ_TRY(ptq_results_type(l->clamp ? l->clamp : l->node, &output, err));
    if (!l->rule || !output || ptq_attr_int(l->node, PTQ_STAYS_FLOAT, 0) ||
        !ptq_target_runs_codes(target, l->node, output) ||
        (output->storage == PTQ_I16 && clamps_only_int8(l)))
        return PTQ_OK;
    for (size_t operand = 0; operand < l->operand_count; operand++) {
        const int slot = ptq_export_input_slot(l, operand);
        const ptq_value *value = slot == PTQ_NO_SLOT ? NULL : ptq_node_input(l->node, (size_t)slot);
        const ptq_qtype *type;

        if (!value)
            continue;
        PTQ_TRY(ptq_export_type_behind(value, &type, err));
        if (!kernel_takes(l, slot, type, output))
            return PTQ_OK;
    }
    l->output = output;
    return PTQ_OK;
}

static void set_options(ptq_tflite_layer *l)
{
    const int64_t dynamic = ptq_attr_int(l->node, PTQ_DYNAMIC_INPUT, 0);
    const int32_t code = l->op.code;

    if (has_fused_field(l))
        set_byte(&l->op, ptq_tflite_builtin_of(code)->fused_field,
                 fuses_clamp(l) ? l->bounds->fused : TFL_FUSED_NONE);
    if (code == TFL_CONV_2D && strcmp(ptq_attr_text(l->node, "auto_pad", ""), "VALID") == 0 &&
        ptq_tflite_byte(&l->op, TFL_WINDOW_PADDING) != TFL_PADDING_VALID) /* a PAD took over */
        set_byte(&l->op, TFL_WINDOW_PADDING, TFL_PADDING_VALID);
    if (code == TFL_SOFTMAX && !l->is_opaque) /* the graph has any other beta as a Mul */
        l->op.options.fields[0] = ptq_flat_number(4, FLOAT_ONE_BITS);
    if (dynamic && (code == TFL_FULLY_CONNECTED || code == TFL_BATCH_MATMUL)) {
        const bool is_fc = code == TFL_FULLY_CONNECTED;

        give_options(&l->op, is_fc ? TFL_OPTIONS_FULLY_CONNECTED : TFL_OPTIONS_BATCH_MATMUL);
        set_byte(&l->op, is_fc ? TFL_FC_ASYMMETRIC : TFL_MATMUL_ASYMMETRIC,
                 dynamic == PTQ_DYNAMIC_ASYMMETRIC);
    }
    if (l->output && l->output->storage == PTQ_I16 && (code == TFL_ADD || code == TFL_SUB)) {
        give_options(&l->op, code == TFL_ADD ? TFL_OPTIONS_ADD : TFL_OPTIONS_SUB);
        set_byte(&l->op, TFL_ADD_POWER_OF_TWO_SCALES, false);
    }
}

static void list_operands(ptq_tflite_layer *l)
{
    const bool has_parameter = l->op.options.type == TFL_OPTIONS_REDUCER || l->op.code == TFL_PAD;
    const size_t given = l->original ? l->original->inputs.count : has_parameter ? 2 : 0;

    l->operands = l->is_opaque ? "" : ptq_tflite_builtin_of(l->op.code)->operands;
    l->operand_count = l->operands ? PTQ_MAX(strlen(l->operands), given) : l->node->inputs.count;
}

/* LiteRT's built-in kernel for blocks of weights ignores a fused activation. */
static ptq_status may_take_clamp(const ptq_tflite_layer *l, bool *may, ptq_error *err)
{
    const ptq_qtype *weights = NULL;

    *may = l->node->outputs.count == 1 && !l->is_opaque;
    if (*may && l->op.code == TFL_FULLY_CONNECTED)
        PTQ_TRY(ptq_export_type_behind(l->node->inputs.items[PTQ_WEIGHTS_SLOT], &weights, err));
    *may &= !weights || weights->kind != PTQ_PER_BLOCK;
    return PTQ_OK;
}

ptq_status ptq_export_choose(const ptq_target *target, const ptq_node *node, ptq_tflite_layer *l,
                             ptq_error *err)
{
    bool takes_clamp;

    *l = (ptq_tflite_layer){.node = node, .rule = ptq_target_rule(target, node)};
    l->is_weighted = l->rule && l->rule->role == PTQ_WEIGHTED;
    PTQ_TRY(choose_operator(l, err));
    list_operands(l);
    PTQ_TRY(may_take_clamp(l, &takes_clamp, err));
    if (takes_clamp) {
        const ptq_node *next = ptq_sole_consumer(node->outputs.items[0]);

        l->bounds = clamp_bounds(next);
        l->clamp = l->bounds ? next : NULL;
    }
    PTQ_TRY(decide_integer(target, l, err));
    l->clamps_apart = l->clamp && !fuses_clamp(l) && l->output;
    if (!l->clamps_apart && !fuses_clamp(l))
        l->clamp = NULL;
    set_options(l);
    return PTQ_OK;
}
