/* The time of OpenVINO's CPU plugin. A layer's kernel goes on with the element-wise nodes after it
 * and with the rounding of their result. Its int8 convolutions keep their channels last, and its
 * float ones keep them in blocks. */
#include "backends/openvino/backend.h"
#include "backends/openvino/rates.h"

/* How far a tensor is followed through other operators. */
enum { FARTHEST = 8 };

static size_t channel_block(ptq_cpu cpu)
{
    return cpu == PTQ_CPU_VNNI ? 16 : 8;
}

static bool is_elementwise(const ptq_node *node)
{
    return ptq_node_operation(node) || ptq_traits_of(node)->response ||
           ptq_node_has(node, PTQ_OP_CLAMPS | PTQ_OP_COMMUTES_WITH_SCALE);
}

/* The layer whose kernel computes the value, or NULL. */
static const ptq_node *computing_layer(const ptq_value *value)
{
    for (size_t steps = 0; value && value->producer && steps < FARTHEST; steps++) {
        const ptq_node *node = value->producer;

        if (ptq_layer_use(node) || !is_elementwise(node))
            return ptq_layer_use(node) ? node : NULL;
        value = ptq_node_input(node, ptq_node_constant(node, 0) != NULL);
    }
    return NULL;
}

static void fit_layer(const ptq_meter *meter, const ptq_layer *layer, ptq_work *work)
{
    const size_t block = channel_block(meter->cpu);

    if (work->form == PTQ_FORM_INT8_4) /* widened as it loads */
        work->form = PTQ_FORM_INT8;
    if (!layer->convolves)
        return;
    if (!ptq_work_is_int8(work)) /* dequantized as it loads */
        work->form = PTQ_FORM_FLOAT;
    if (work->kind == PTQ_GROUPED_CONV &&
        (layer->group_inputs % block || layer->group_outputs % block))
        work->kind = PTQ_GENERAL_CONV;
    else if (work->kind == PTQ_CONV && layer->group_inputs < 8)
        work->kind = PTQ_SHALLOW_CONV;
    else if (work->kind == PTQ_DEPTHWISE && layer->groups % block)
        work->kind = PTQ_GENERAL_DEPTHWISE;
    if (work->kind != PTQ_GENERAL_CONV)
        ptq_work_pad(work, layer, block, ptq_work_is_int8(work) ? 4 : 1);
}

static void add_node(ptq_meter *meter, const ptq_node *node, ptq_work work)
{
    ptq_layer layer;

    if (ptq_layer_find((ptq_node *)node, &layer))
        fit_layer(meter, &layer, &work);
    else if (work.kind != PTQ_BROADCAST && work.kind != PTQ_SIGMOID &&
             computing_layer(ptq_node_output(node, 0)))
        work = (ptq_work){PTQ_FUSED_ADD, work.form, {.results = work.amounts.results}};
    ptq_meter_add(meter, work);
}

/* After a convolution the rounding itself is free, and the layout changes instead. */
static void add_conversion(ptq_meter *meter, const ptq_value *value, ptq_work work)
{
    const ptq_node *layer = computing_layer(value);

    if (layer && ptq_plan_of(meter->plan, layer)->mode == PTQ_STATIC)
        work.kind = PTQ_LAYOUT;
    ptq_meter_add(meter, work);
}

const ptq_cost_model ptq_openvino_cost = {add_node, add_conversion, rates, PTQ_COUNT(rates)};
