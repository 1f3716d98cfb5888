/* A node as work for a kernel. */
#include "plan/cost/work.h"

#include "ops/recurrent/recurrent.h"
#include "ops/table.h"

#include <string.h>

static const ptq_tensor *computed(const ptq_run_sizes *sizes, const ptq_value *value)
{
    return value && value->id < sizes->count && sizes->of[value->id].type ? &sizes->of[value->id]
                                                                          : NULL;
}

const ptq_tensor *ptq_meter_tensor(const ptq_meter *meter, const ptq_value *value)
{
    /* What a transform has added since the run scales a tensor, and keeps its shape. */
    while (value && value->id >= meter->sizes->count && value->producer)
        value = ptq_node_input(value->producer, 0);
    if (!value || value->constant)
        return value ? value->constant : NULL;

    const ptq_node *clamp = ptq_consumer_with(value, PTQ_OP_CLAMPS); /* the run fuses it */
    const ptq_tensor *own = computed(meter->sizes, value);
    return own || !clamp ? own : computed(meter->sizes, ptq_node_output(clamp, 0));
}

double ptq_meter_count(const ptq_meter *meter, const ptq_value *value)
{
    const ptq_tensor *tensor = ptq_meter_tensor(meter, value);

    return tensor ? (double)ptq_tensor_count(tensor) : 0;
}

static double last_length(const ptq_tensor *tensor)
{
    const int rank = tensor ? tensor->shape.rank : 0;

    return rank && tensor->shape.dims[rank - 1] ? (double)tensor->shape.dims[rank - 1] : 1;
}

static ptq_kernel_form form_of(const ptq_node_plan *chosen, bool has_weights)
{
    const bool int4 = has_weights && chosen->scheme.weights.type == PTQ_WEIGHTS_INT4;

    switch (chosen->mode) {
    case PTQ_STATIC:
        if (chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16)
            return PTQ_FORM_INT16;
        return int4 ? PTQ_FORM_INT8_4 : PTQ_FORM_INT8;
    case PTQ_DYNAMIC:
        return int4 ? PTQ_FORM_DYNAMIC_4 : PTQ_FORM_DYNAMIC;
    case PTQ_WEIGHT_ONLY:
    case PTQ_TABLE:
        return int4 ? PTQ_FORM_WEIGHTS_4 : PTQ_FORM_WEIGHTS;
    default:
        return PTQ_FORM_FLOAT;
    }
}

static void describe_layer(const ptq_layer *layer, ptq_work *work)
{
    ptq_amounts *amounts = &work->amounts;
    const double pixels = amounts->results / (double)layer->rows;

    amounts->weights = (double)layer->rows * (double)layer->columns;
    amounts->products = pixels * amounts->weights;
    amounts->rows = pixels * (double)layer->taps;
    if (!layer->convolves) {
        work->kind = pixels > 1 ? PTQ_MATRIX_PRODUCT : PTQ_VECTOR_PRODUCT;
    } else if (ptq_layer_use(layer->node) == PTQ_AS_TRANSPOSED_FILTER) {
        const double sources = amounts->inputs / (double)(layer->groups * layer->group_inputs);

        work->kind = PTQ_TRANSPOSED_CONV;
        amounts->products = sources * amounts->weights;
        amounts->rows = sources * (double)(layer->taps * layer->groups);
    } else if (layer->groups == 1) {
        work->kind = layer->taps == 1 ? PTQ_POINTWISE : PTQ_CONV;
    } else if (layer->group_inputs == 1 && layer->group_outputs == 1) {
        work->kind = PTQ_DEPTHWISE;
    } else {
        work->kind = PTQ_GROUPED_CONV;
        amounts->rows *= (double)layer->groups;
    }
}

static void describe_recurrent(const ptq_meter *meter, const ptq_node *node, ptq_work *work)
{
    ptq_amounts *amounts = &work->amounts;

    work->kind = strstr(node->op, "LSTM") ? PTQ_LSTM : PTQ_RECURRENT;
    for (size_t slot = 1; slot < node->inputs.count; slot++) {
        const ptq_tensor *weights = ptq_node_constant(node, slot);

        if (weights && weights->shape.rank > 1)
            amounts->weights += (double)ptq_tensor_count(weights);
    }
    amounts->rows = amounts->inputs / last_length(ptq_meter_tensor(meter, node->inputs.items[0]));
    amounts->products = amounts->rows * amounts->weights;
    if (ptq_node_recurs(node)) /* its gates, whichever outputs it gives */
        amounts->results =
            amounts->rows *
            (double)ptq_shape_span(&ptq_node_constant(node, PTQ_RNN_WEIGHTS)->shape, 0, 2);
}

static void describe_pool(const ptq_node *node, ptq_work *work)
{
    const ptq_ints window = ptq_attr_ints(node, "kernel_shape");

    work->kind = PTQ_REDUCTION;
    if (!window.count)
        return;
    work->kind = ptq_node_has(node, PTQ_OP_AVERAGES) ? PTQ_AVERAGE_POOL : PTQ_MAX_POOL;
    work->amounts.products = work->amounts.results;
    for (size_t axis = 0; axis < window.count; axis++)
        work->amounts.products *= (double)window.items[axis];
}

static ptq_kernel_kind arithmetic_kind(const ptq_meter *meter, const ptq_node *node, double results)
{
    for (size_t slot = 0; slot < 2; slot++) {
        const double count = ptq_meter_count(meter, ptq_node_input(node, slot));

        if (count > 1 && count < results)
            return PTQ_BROADCAST;
    }
    return ptq_node_operation(node) <= PTQ_SUBTRACTION ? PTQ_ADD : PTQ_MUL;
}

static ptq_kernel_kind kind_by_operator(const ptq_node *node)
{
    static const struct {
        const char *op;
        uint32_t traits;
        ptq_kernel_kind kind;
    } kinds[] = {
        {"LeakyRelu", .kind = PTQ_LEAKY_RELU},
        {"PRelu", .kind = PTQ_PRELU},
        {"HardSwish", .kind = PTQ_HARD_SWISH},
        {"HardSigmoid", PTQ_OP_CLAMPS, PTQ_CLAMP},
        {"Softmax", .kind = PTQ_SOFTMAX},
        {"LogSoftmax", .kind = PTQ_SOFTMAX},
        {"ReduceSum", .kind = PTQ_REDUCTION},
        {"Max", .kind = PTQ_ADD},
        {"Min", .kind = PTQ_ADD},
        {.traits = PTQ_OP_SATURATES, .kind = PTQ_SIGMOID},
        {.traits = PTQ_OP_JOINS, .kind = PTQ_CONCAT},
        {.traits = PTQ_OP_PADS, .kind = PTQ_PAD},
        {.traits = PTQ_OP_COPIES | PTQ_OP_RESHAPES, .kind = PTQ_RESHAPE},
        {.traits = PTQ_OP_TRANSPOSES | PTQ_OP_SHUFFLES, .kind = PTQ_TRANSPOSE},
        {.traits = PTQ_OP_MOVES, .kind = PTQ_COPY},
    };

    if (ptq_node_has(node, PTQ_OP_INTERPOLATES))
        return ptq_resize_picks_nearest(node) ? PTQ_NEAREST : PTQ_BILINEAR;
    for (size_t i = 0; i < PTQ_COUNT(kinds); i++)
        if ((kinds[i].op && ptq_node_is(node, kinds[i].op)) || ptq_node_has(node, kinds[i].traits))
            return kinds[i].kind;
    return PTQ_OTHER_KERNEL;
}

static bool is_fused_clamp(const ptq_meter *meter, const ptq_node *node)
{
    const ptq_value *input = ptq_node_input(node, 0);

    if (ptq_plan_of(meter->plan, node)->mode == PTQ_ABSORBED && !meter->in_float)
        return true;
    return ptq_node_has(node, PTQ_OP_CLAMPS) && input && ptq_sole_consumer(input) &&
           (ptq_node_multiplies(input->producer) ||
            ptq_node_operation(input->producer) == PTQ_ADDITION);
}

ptq_work ptq_work_of(const ptq_meter *meter, const ptq_node *node)
{
    ptq_work work = {.amounts = {1, .inputs = ptq_meter_count(meter, ptq_node_input(node, 0))}};
    ptq_amounts *amounts = &work.amounts;
    const ptq_tensor *result = NULL;
    ptq_layer layer;

    for (size_t slot = 0; slot < node->outputs.count; slot++) {
        result = result ? result : ptq_meter_tensor(meter, node->outputs.items[slot]);
        amounts->results += ptq_meter_count(meter, node->outputs.items[slot]);
    }
    if (!result || is_fused_clamp(meter, node))
        return (ptq_work){0};
    amounts->rows = amounts->results / last_length(result);

    if (ptq_layer_find((ptq_node *)node, &layer)) {
        describe_layer(&layer, &work);
    } else if (ptq_node_multiplies(node)) {
        work.kind = PTQ_ACTIVATION_PRODUCT;
        amounts->products =
            amounts->results * last_length(ptq_meter_tensor(meter, ptq_node_input(node, 0)));
    } else if (amounts->inputs && (ptq_node_recurs(node) || strstr(node->op, "LSTM"))) {
        describe_recurrent(meter, node, &work);
    } else if (ptq_node_has(node, PTQ_OP_AVERAGES | PTQ_OP_PICKS_EXTREME)) {
        describe_pool(node, &work);
    } else {
        work.kind = ptq_table_find((ptq_node *)node, &layer) ? PTQ_LOOKUP
                    : ptq_node_operation(node) ? arithmetic_kind(meter, node, amounts->results)
                                               : kind_by_operator(node);
        amounts->inputs = work.kind == PTQ_REDUCTION ? amounts->inputs : 0;
    }
    if (!meter->in_float)
        work.form = form_of(ptq_plan_of(meter->plan, node),
                            amounts->weights > 0 || work.kind == PTQ_LOOKUP);
    return work;
}

static double padding(size_t length, size_t tile)
{
    return (double)(ptq_divide_up(length, tile) * tile) / (double)length;
}

void ptq_work_pad(ptq_work *work, const ptq_layer *layer, size_t outputs, size_t inputs)
{
    const bool depthwise = work->kind == PTQ_DEPTHWISE || work->kind == PTQ_GENERAL_DEPTHWISE;
    const double wider = padding(depthwise ? layer->rows : layer->group_outputs, outputs);

    work->amounts.results *= wider;
    work->amounts.products *= wider * (depthwise ? 1 : padding(layer->group_inputs, inputs));
}

bool ptq_work_is_int8(const ptq_work *work)
{
    return work->form == PTQ_FORM_INT8 || work->form == PTQ_FORM_INT8_4;
}
