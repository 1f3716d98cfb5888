/* TensorRT computes each float node in the type that the file gives it. So a node becomes float16
 * wherever the samples show that its tensors fit, and the inputs and outputs keep their types. */
#include "backends/tensorrt/backend.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

/* The first leaves room for new samples. Under the second, most values would be subnormal. */
static const float largest_activation = PTQ_LARGEST_HALF / 4, smallest_activation = 0x1p-8F;
static const float smallest_half = 0x1p-24F, largest_code = 448;

typedef struct narrowing {
    const ptq_plan *plan;
    ptq_graph *graph;
    size_t count;      /* of the values before any twin */
    bool *is_half;     /* by the id of a node's first output */
    ptq_value **twins; /* by value id: the same in the other float type */
} narrowing;

static bool is_conversion(const ptq_node *node)
{
    return ptq_node_has(node, PTQ_OP_QUANTIZES | PTQ_OP_DEQUANTIZES);
}

/* Sums, powers, roots and the like stay float32, as their results easily leave the range. */
static bool suits_halves(const ptq_node *node)
{
    const uint32_t kinds = PTQ_OP_IS_LAYER | PTQ_OP_MOVES | PTQ_OP_JOINS | PTQ_OP_PADS |
                           PTQ_OP_AVERAGES | PTQ_OP_PICKS_EXTREME | PTQ_OP_INTERPOLATES |
                           PTQ_OP_CLAMPS | PTQ_OP_COMMUTES_WITH_SCALE | PTQ_OP_SATURATES |
                           PTQ_OP_GIVES_PROBABILITY | PTQ_OP_NORMALIZES | PTQ_OP_SELECTS;

    return !strchr(node->op, '.') &&
           (ptq_node_operation(node) || ptq_node_has(node, kinds) ||
            ptq_traits_of(node)->response || ptq_node_is(node, "Gelu") ||
            ptq_node_is(node, "Softmax") || ptq_node_is(node, "BatchNormalization"));
}

/* Whether that input has the float type of the node, and is no index, shape or Resize's scale. */
static bool shares_type(const ptq_node *node, size_t slot)
{
    const ptq_value *input = ptq_node_input(node, slot);

    if (!input || is_conversion(node))
        return input && (slot == 1 || (slot == 0 && ptq_node_has(node, PTQ_OP_QUANTIZES)));
    if (ptq_op_is_data_input(ptq_op_find(node->op), slot))
        return true;
    return !ptq_node_has(node, PTQ_OP_MOVES | PTQ_OP_INTERPOLATES | PTQ_OP_SELECTS |
                                   PTQ_OP_AVERAGES | PTQ_OP_PICKS_EXTREME) &&
           (!ptq_node_has(node, PTQ_OP_PADS) || slot == 2);
}

/* It may lose values that are far under its largest, but not that one's precision. */
static bool constant_fits(const ptq_tensor *constant, float headroom)
{
    double largest = 0;

    if (constant->type != PTQ_F32)
        return false;
    for (size_t i = 0, count = ptq_tensor_count(constant); i < count; i++)
        largest = fmax(largest, fabs(ptq_tensor_real(constant, i)));
    return largest == 0 || (largest >= 0x1p-14 && largest * headroom <= PTQ_LARGEST_HALF);
}

static bool needs_float32(ptq_obstacle obstacle)
{
    return obstacle && obstacle != PTQ_UNLIKE_PARTS && obstacle != PTQ_OUTLIER_CHANNELS;
}

static bool fits(const narrowing *n, const ptq_value *value)
{
    const ptq_plan *plan = n->plan;
    const bool is_planned = value->id < plan->graph->values.count;
    const ptq_tensor_stats *stats = is_planned ? ptq_statistics_of(plan->statistics, value) : NULL;
    const ptq_node *reader = ptq_sole_consumer(value);

    if (value->constant)
        return constant_fits(value->constant, 1);
    if (ptq_node_has(value->producer, PTQ_OP_DEQUANTIZES))
        return ptq_node_constant(value->producer, 1) &&
               constant_fits(ptq_node_constant(value->producer, 1), largest_code);
    if (!stats) /* runs fuse a layer with its clamp, and a stored output has a new name */
        return reader && ptq_node_input(reader, 0) == value && ptq_node_output(reader, 0) &&
               (ptq_node_has(reader, PTQ_OP_QUANTIZES) ||
                (ptq_node_has(reader, PTQ_OP_CLAMPS) && fits(n, reader->outputs.items[0])));

    const float reach = ptq_tensor_reach(stats);
    return !stats->unbounded && !needs_float32(plan->obstacles[value->id]) &&
           reach <= largest_activation && (reach >= smallest_activation || reach == 0);
}

static bool is_half(const narrowing *n, const ptq_node *node)
{
    const ptq_value *result = ptq_node_output(node, 0);

    return node->graph == n->graph && result && result->id < n->count && n->is_half[result->id];
}

/* A conversion has the type of the nodes that it feeds, or TensorRT would not fuse them. */
static bool feeds_halves(const narrowing *n, const ptq_value *value)
{
    for (size_t i = 0; i < value->uses.count; i++)
        if (!is_half(n, value->uses.items[i].node))
            return false;
    return value->uses.count > 0;
}

static bool can_be_half(const narrowing *n, const ptq_node *node)
{
    const ptq_value *result = ptq_node_output(node, 0);

    if (!result || ptq_plan_of(n->plan, node)->scheme.weights.type == PTQ_WEIGHTS_FLOAT)
        return false;
    if (is_conversion(node))
        return feeds_halves(n, result);
    if (!suits_halves(node))
        return false;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (shares_type(node, slot) && !fits(n, node->inputs.items[slot]))
            return false;
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot] && !fits(n, node->outputs.items[slot]))
            return false;
    return true;
}

/* A scale must stay positive. */
static ptq_status narrow_constant(ptq_graph *graph, const ptq_value *value, bool is_scale,
                                  ptq_value **twin, ptq_error *err)
{
    ptq_tensor halves;

    PTQ_TRY(ptq_tensor_load(value->constant, PTQ_F16, graph->arena, &halves, err));
    for (size_t i = 0; is_scale && i < ptq_tensor_count(&halves); i++)
        if (ptq_tensor_real(&halves, i) == 0)
            ptq_element_set_real(halves.data, PTQ_F16, i, smallest_half);
    return ptq_constant_derive(graph, value->name, "_h", &halves, twin, err);
}

/* Gives that input of `node` the type. A Cast goes before `top`, which is the node or holds it. */
static ptq_status feed(const narrowing *n, ptq_node *top, ptq_node *node, size_t slot,
                       ptq_dtype type, ptq_error *err)
{
    ptq_value *input = node->inputs.items[slot], **twin = &n->twins[input->id];

    if (!*twin && input->constant) {
        PTQ_TRY(narrow_constant(n->graph, input, is_conversion(node), twin, err));
    } else if (!*twin) {
        PTQ_TRY(
            ptq_value_derive(n->graph, input->name, type == PTQ_F16 ? "_h" : "_f32", twin, err));
        PTQ_TRY(ptq_cast_insert(n->graph, top, input, type, *twin, err));
    }
    return ptq_node_set_input(node, slot, *twin, err);
}

static bool holds_halves(const narrowing *n, const ptq_value *value)
{
    return value && value->type == PTQ_F16 && !value->is_output && value->producer &&
           is_half(n, value->producer);
}

static ptq_status feed_inputs(const narrowing *n, ptq_node *top, ptq_node *node, bool half,
                              ptq_error *err)
{
    if (ptq_node_reads_shape(node) || ptq_node_is(node, "Cast"))
        return PTQ_OK;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const bool wants_half = half && shares_type(node, slot);

        if (wants_half != holds_halves(n, node->inputs.items[slot]))
            PTQ_TRY(feed(n, top, node, slot, wants_half ? PTQ_F16 : PTQ_F32, err));
    }
    for (ptq_graph *sub = NULL; (sub = ptq_next_subgraph(node, sub));)
        PTQ_EACH_NODE (inner, sub)
            PTQ_TRY(feed_inputs(n, top, inner, false, err));
    return PTQ_OK;
}

static ptq_status narrow_results(const narrowing *n, ptq_node *node, ptq_error *err)
{
    for (size_t slot = 0; !ptq_node_has(node, PTQ_OP_QUANTIZES) && slot < node->outputs.count;
         slot++) {
        ptq_value *result = node->outputs.items[slot];

        if (result && !result->is_output)
            result->type = PTQ_F16;
        if (!result || !result->is_output)
            continue;
        PTQ_TRY(ptq_value_derive(n->graph, result->name, "_h", &n->twins[result->id], err));
        if (!is_conversion(node)) /* whose label may be the name of the node before it */
            node->name = ptq_node_label(node);
        PTQ_TRY(ptq_node_set_output(node, slot, n->twins[result->id], err));
        PTQ_TRY(ptq_cast_insert(n->graph, node->next, n->twins[result->id], PTQ_F32, result, err));
    }
    return PTQ_OK;
}

static bool is_other_float(ptq_dtype type)
{
    return ptq_dtypes[type].is_float && ptq_dtypes[type].bits >= 16 && type != PTQ_F32;
}

/* Apart from the Casts at its inputs and outputs. */
static bool computes_in_float32(const ptq_graph *graph)
{
    PTQ_EACH_NODE_DEEP (node, graph) {
        const bool casts = ptq_node_is(node, "Cast") && ptq_node_output(node, 0);

        if (casts && is_other_float(ptq_attr_type(node, "to", PTQ_F32)) &&
            !node->outputs.items[0]->is_output)
            return false;
        for (size_t slot = 0; !casts && slot < node->inputs.count; slot++)
            if (node->inputs.items[slot] && is_other_float(node->inputs.items[slot]->type))
                return false;
    }
    return true;
}

ptq_status ptq_tensorrt_narrow_floats(const ptq_plan *plan, ptq_graph *graph, ptq_error *err)
{
    narrowing n = {plan, graph, .count = graph->values.count};

    if (!plan->statistics || !computes_in_float32(graph))
        return PTQ_OK;
    PTQ_NEW(n.is_half, graph->arena, n.count, err);
    PTQ_NEW(n.twins, graph->arena, n.count, err);
    for (const ptq_node *node = graph->last; node; node = node->previous)
        if (can_be_half(&n, node))
            n.is_half[node->outputs.items[0]->id] = true;
    for (ptq_node *node = graph->first, *next; node; node = next) {
        const bool half = is_half(&n, node);

        next = node->next;
        PTQ_TRY(feed_inputs(&n, node, node, half, err));
        if (half)
            PTQ_TRY(narrow_results(&n, node, err));
    }
    return ptq_graph_prune(graph, err);
}
