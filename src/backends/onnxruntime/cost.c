/* The time of ONNX Runtime's CPU provider.
 *
 * Its fast convolutions take only some numbers of channels, and keep their tensors in a layout of
 * their own: channels last for int8, and on x86 blocks of channels for float. The layout carries
 * through some other operators, and is changed wherever one needs the file's own. */
#include "backends/onnxruntime/backend.h"
#include "backends/onnxruntime/rates.h"

/* How far a layout is followed through other operators. */
enum { FARTHEST = 8 };

/* The channels in a block of floats; 0 where the runtime has no such layout. */
static size_t float_block(ptq_cpu cpu)
{
    return cpu == PTQ_CPU_ARM ? 0 : cpu == PTQ_CPU_VNNI ? 16 : 8;
}

/* As in its NchwcTransformer. */
static bool takes_blocks(const ptq_layer *layer, ptq_cpu cpu)
{
    const size_t block = float_block(cpu);

    if (!block || layer->weights->constant->shape.rank != 4)
        return false;
    if (layer->groups == 1)
        return layer->group_inputs < block || layer->group_inputs % 4 == 0;
    if (layer->group_inputs == 1 && layer->group_outputs == 1)
        return layer->groups % 4 == 0;
    return layer->group_inputs % block == 0 && layer->group_outputs % block == 0;
}

/* As in MLAS's convsym.cpp. Other int8 convolutions sum into a buffer, and rescale that. */
static bool has_direct_int8_kernel(const ptq_layer *layer, ptq_cpu cpu)
{
    const size_t outputs = cpu == PTQ_CPU_ARM ? 16 : cpu == PTQ_CPU_VNNI ? 4 : 8;

    if (layer->groups > 1)
        return layer->group_inputs == 1 && layer->group_outputs == 1 &&
               layer->groups % (cpu == PTQ_CPU_ARM ? 8 : 16) == 0;
    if (cpu == PTQ_CPU_ARM && (layer->taps == 1 || layer->group_inputs < 64))
        return false;
    return layer->rows >= 16 && layer->rows % outputs == 0 && layer->group_inputs % 4 == 0;
}

static bool find_convolution(const ptq_node *node, ptq_layer *layer)
{
    return ptq_layer_use(node) == PTQ_AS_FILTER && ptq_layer_find((ptq_node *)node, layer);
}

static void fit_convolution(const ptq_meter *meter, const ptq_layer *layer, ptq_work *work)
{
    const bool int8 = ptq_work_is_int8(work);
    const size_t block = float_block(meter->cpu);

    /* What it gathers, or loads once for each tile of outputs. */
    work->amounts.inputs = work->amounts.products / (double)layer->group_outputs;
    if (work->kind == PTQ_DEPTHWISE)
        work->amounts.inputs = 0;
    if (int8 ? has_direct_int8_kernel(layer, meter->cpu)
             : work->form == PTQ_FORM_FLOAT && takes_blocks(layer, meter->cpu)) {
        if (!int8 && layer->groups == 1 && layer->group_inputs < block)
            work->kind = PTQ_SHALLOW_CONV;
        ptq_work_pad(work, layer, int8 ? 16 : block,
                     int8 || work->kind == PTQ_SHALLOW_CONV ? 1 : block);
        return;
    }
    work->kind = work->kind == PTQ_DEPTHWISE   ? PTQ_GENERAL_DEPTHWISE
                 : work->kind == PTQ_POINTWISE ? PTQ_GENERAL_POINTWISE
                                               : PTQ_GENERAL_CONV;
    if (int8 && work->kind != PTQ_GENERAL_DEPTHWISE)
        ptq_work_pad(work, layer, 16, 1);
    if (!int8 || work->kind != PTQ_GENERAL_DEPTHWISE)
        work->amounts.calls = (double)layer->groups;
}

static ptq_kernel_form weights_form(const ptq_node_plan *chosen, const ptq_node *node,
                                    const ptq_work *work)
{
    const bool int4 = work->form == PTQ_FORM_WEIGHTS_4;

    /* ConvInteger has no rates of its own, and takes about as long as a float convolution. */
    if (chosen->mode == PTQ_DYNAMIC && ptq_layer_use(node) == PTQ_AS_FILTER)
        return PTQ_FORM_FLOAT;
    if (work->form == PTQ_FORM_INT8_4 || work->form == PTQ_FORM_DYNAMIC_4) /* widened at load */
        return work->form == PTQ_FORM_INT8_4 ? PTQ_FORM_INT8 : PTQ_FORM_DYNAMIC;
    if ((work->form != PTQ_FORM_WEIGHTS && !int4) || work->kind == PTQ_LOOKUP)
        return work->form;
    if (!ptq_node_multiplies(node))
        return ptq_ort_folds_recurrent(&chosen->scheme) ? PTQ_FORM_FLOAT : PTQ_FORM_WEIGHTS_4;
    if (!chosen->packed)
        return PTQ_FORM_FLOAT;
    if (chosen->scheme.activations.rounding != PTQ_ROUNDING_INT8)
        return work->form;
    return int4 ? PTQ_FORM_BLOCKS_4 : PTQ_FORM_BLOCKS;
}

static bool is_elementwise(const ptq_node *node)
{
    return ptq_node_operation(node) || ptq_traits_of(node)->response ||
           ptq_node_has(node, PTQ_OP_CLAMPS);
}

/* Whether the node works in the layout of the convolutions around it. */
static bool carries_layout(const ptq_meter *meter, const ptq_node *node, bool int8)
{
    const ptq_tensor *result = ptq_meter_tensor(meter, ptq_node_output(node, 0));
    const size_t block = float_block(meter->cpu);
    ptq_layer layer;

    if (find_convolution(node, &layer))
        return int8 || takes_blocks(&layer, meter->cpu);
    if (int8)
        return is_elementwise(node) || ptq_node_is(node, "PRelu") ||
               ptq_node_has(node, PTQ_OP_JOINS | PTQ_OP_SPLITS | PTQ_OP_SLICES | PTQ_OP_PADS |
                                      PTQ_OP_POOLS | PTQ_OP_INTERPOLATES | PTQ_OP_TRANSPOSES);
    if (!block || !result || result->shape.rank != 4)
        return false;
    if (ptq_node_has(node, PTQ_OP_JOINS | PTQ_OP_POOLS))
        return result->shape.dims[1] % (int64_t)block == 0;
    if (ptq_node_operation(node))
        return !ptq_node_constant(node, 0) && !ptq_node_constant(node, 1);
    return is_elementwise(node) || ptq_node_has(node, PTQ_OP_INTERPOLATES);
}

static bool has_layout(const ptq_meter *meter, const ptq_value *value, bool int8)
{
    for (size_t steps = 0; value && steps < FARTHEST; steps++) {
        const ptq_node *node = value->producer;

        if (!node || !carries_layout(meter, node, int8) || ptq_node_has(node, PTQ_OP_TRANSPOSES))
            return false;
        if (ptq_layer_use(node) == PTQ_AS_FILTER)
            return true;
        value = ptq_node_input(node, ptq_node_constant(node, 0) != NULL);
    }
    return value;
}

static void add_layout_change(ptq_meter *meter, const ptq_value *value, bool int8, double share)
{
    const ptq_tensor *tensor = ptq_meter_tensor(meter, value);
    const double count = ptq_meter_count(meter, value);

    if (!tensor || tensor->shape.rank < 3 || count == 0)
        return;
    /* With one channel, or one pixel, the order stays. */
    const double channels = (double)tensor->shape.dims[1];
    const double moved = channels > 1 && channels < count ? share * count : 0;
    ptq_meter_add(meter, (ptq_work){PTQ_LAYOUT,
                                    int8 ? PTQ_FORM_INT8 : PTQ_FORM_FLOAT,
                                    {share, .results = moved, .rows = moved / channels}});
}

/* Readers share a change of their input. */
static void add_layout_changes(ptq_meter *meter, const ptq_node *node, const ptq_work *work)
{
    const bool int8 = ptq_work_is_int8(work), carries = carries_layout(meter, node, int8);
    const bool needs = carries && ptq_layer_use(node) == PTQ_AS_FILTER;
    const ptq_value *output = ptq_node_output(node, 0);

    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (!input || input->constant || (carries && !needs))
            continue;
        if (has_layout(meter, input, int8) != (needs && work->kind != PTQ_SHALLOW_CONV))
            add_layout_change(meter, input, int8, 1 / (double)input->uses.count);
    }
    if (output && output->is_output && has_layout(meter, output, int8))
        add_layout_change(meter, output, int8, 1);
}

static bool adds_to_layer(const ptq_meter *meter, const ptq_node *add, bool int8)
{
    for (size_t slot = 0; slot < 2; slot++) {
        const ptq_value *input = ptq_node_input(add, slot);
        const bool bias = ptq_node_constant(add, !slot);
        ptq_layer layer;

        if (!input || !ptq_sole_consumer(input) || !input->producer ||
            !ptq_layer_find(input->producer, &layer))
            continue;
        if (layer.convolves ? !int8 && !bias && takes_blocks(&layer, meter->cpu) : bias && !int8)
            return true;
    }
    return false;
}

static void add_node(ptq_meter *meter, const ptq_node *node, ptq_work work)
{
    const ptq_tensor *result = ptq_meter_tensor(meter, ptq_node_output(node, 0));
    ptq_layer layer;

    if (work.amounts.weights > 0)
        work.form = weights_form(ptq_plan_of(meter->plan, node), node, &work);
    if (find_convolution(node, &layer)) {
        fit_convolution(meter, &layer, &work);
    } else if (work.kind == PTQ_ADD && adds_to_layer(meter, node, ptq_work_is_int8(&work))) {
        work.kind = PTQ_FUSED_ADD;
    } else if (result && result->shape.rank > 2 && work.amounts.results > 0 &&
               has_layout(meter, ptq_node_output(node, 0), ptq_work_is_int8(&work))) {
        work.amounts.rows = work.amounts.results / (double)result->shape.dims[1];
    } else if (work.kind == PTQ_MAX_POOL && work.form == PTQ_FORM_FLOAT) {
        work.kind = PTQ_GENERAL_POOL;
    }
    ptq_meter_add(meter, work);
    if (work.form != PTQ_FORM_INT16)
        add_layout_changes(meter, node, &work);
}

/* Whether an operator without an integer kernel lies that way, past element-wise ones alone. */
static bool meets_float_operator(const ptq_meter *meter, const ptq_value *value, bool forwards)
{
    for (size_t steps = 0; value && steps < FARTHEST; steps++) {
        const ptq_node *node = !forwards           ? value->producer
                               : value->uses.count ? value->uses.items[0].node
                                                   : NULL;

        if (!node)
            return true;
        if (!ptq_plan_of(meter->plan, node)->rule && ptq_work_of(meter, node).amounts.calls > 0 &&
            !ptq_node_has(node, PTQ_OP_CLAMPS))
            return true;
        if (!is_elementwise(node))
            return false;
        value = forwards ? ptq_node_output(node, 0)
                         : ptq_node_input(node, ptq_node_constant(node, 0) != NULL);
    }
    return false;
}

/* A border between convolutions changes the layout on both sides. One that such an operator forces
 * does not, since the runtime moves its transposes through element-wise nodes. */
static void add_conversion(ptq_meter *meter, const ptq_value *value, ptq_work work)
{
    ptq_meter_add(meter, work);
    if (!has_layout(meter, value, true) || meets_float_operator(meter, value, true) ||
        meets_float_operator(meter, value, false))
        return;
    add_layout_change(meter, value, true, 1);
    if (has_layout(meter, value, false))
        add_layout_change(meter, value, false, 1);
}

const ptq_cost_model ptq_ort_cost = {add_node, add_conversion, rates, PTQ_COUNT(rates)};
