#include "exec/fuse.h"

#include "exec/unsigned_codes.h"
#include "graph/qdq.h"
#include "ops/quantized/integer.h"
#include "ops/round_to_range.h"
#include "tensor/convert.h"

/* A node as it would be on integers. The graph changes only once its operator accepts that. */
typedef struct candidate {
    ptq_node node;
    const ptq_node *original;
    const ptq_target *target;
    const ptq_op *op;
    const ptq_integer_rule *rule;
    ptq_node *clamp;
} candidate;

static bool is_activation_type(const ptq_qtype *type)
{
    return type && type->kind == PTQ_PER_TENSOR && type->expressed == PTQ_F32 &&
           (type->storage == PTQ_U8 || type->storage == PTQ_I16);
}

static bool takes_type(const candidate *c, const ptq_qtype *type)
{
    return is_activation_type(type) && ptq_target_runs_codes(c->target, c->original, type);
}

/* Takes the codes behind each dequantized input. False where an activation has none. */
static ptq_status take_codes(candidate *c, bool *found, ptq_error *err)
{
    ptq_node *node = &c->node;
    const bool weighted = c->rule->role == PTQ_WEIGHTED;

    *found = false;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        ptq_value **input = &node->inputs.items[slot];
        const ptq_qtype **type = &node->fusion.inputs[slot];
        const bool activation = weighted ? slot == 0 : ptq_op_is_data_input(c->op, slot);

        if (!*input || (!weighted && !activation))
            continue;
        if (ptq_producer_with(*input, PTQ_OP_DEQUANTIZES))
            PTQ_TRY(ptq_conversion_type((*input)->producer, type, err));
        if (*type)
            *input = (*input)->producer->inputs.items[0];
        if (activation)
            PTQ_TRY(ptq_make_constant_unsigned(node->graph, input, type, err));
        if (activation ? !takes_type(c, *type) : slot == 1 && !*type)
            return PTQ_OK;
    }
    *found = true;
    return PTQ_OK;
}

/* The Relu or Clip that alone reads the node's one output, or NULL. */
static ptq_node *clamp_after(const ptq_node *node, ptq_fusion *fusion)
{
    ptq_node *next = node->outputs.count == 1 ? ptq_sole_consumer(node->outputs.items[0]) : NULL;

    if (!next || next->graph != node->graph || !ptq_node_output(next, 0) ||
        !ptq_node_clamp(next, &fusion->min, &fusion->max))
        return NULL;
    return next;
}

/* Finds the quantize after each output, and the clamp before it. */
static ptq_status find_results(candidate *c, bool *found, ptq_error *err)
{
    ptq_fusion *fusion = &c->node.fusion;
    const ptq_qtype *type;

    c->clamp = clamp_after(&c->node, fusion);
    PTQ_TRY(ptq_results_type(c->clamp ? c->clamp : &c->node, &type, err));
    if (takes_type(c, type) && (!c->clamp || !c->target->fuses_clamp ||
                                c->target->fuses_clamp(type, fusion->min, fusion->max)))
        fusion->output = type;
    else
        c->clamp = NULL;
    fusion->clamps = c->clamp && !ptq_qtype_implies(type, fusion->min, fusion->max);
    *found = fusion->output || c->rule->float_output;
    return PTQ_OK;
}

static bool has_float_bias(const candidate *c)
{
    const size_t slot = c->op->traits.weights.bias;

    return slot && ptq_node_input(&c->node, slot) && !c->node.fusion.inputs[slot];
}

static bool keeps_one_type(const ptq_node *node)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (node->fusion.inputs[slot] &&
            !ptq_qtype_equal(node->fusion.inputs[slot], node->fusion.output))
            return false;
    return !node->fusion.clamps;
}

/* On codes, Pad fills with the code of its value. */
static ptq_status quantize_pad_value(ptq_node *pad, bool *done, ptq_error *err)
{
    const ptq_qtype *type = pad->fusion.output;
    const ptq_tensor *given = ptq_node_constant(pad, 2);
    ptq_tensor code = {.type = type->storage};
    ptq_value *value;

    *done = given ? ptq_tensor_count(given) == 1 : !ptq_node_input(pad, 2);
    if (!*done)
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_alloc(&code, pad->graph->arena, err));
    ptq_element_set_int(code.data, code.type, 0,
                        ptq_qtype_code(type, given ? (float)ptq_tensor_real(given, 0) : 0));
    PTQ_TRY(ptq_constant_derive(pad->graph, ptq_node_label(pad), "_fill", &code, &value, err));
    return ptq_node_set_input(pad, 2, value, err);
}

/* Of those that also have an integer form, only Concat computes nothing. */
static bool only_moves_codes(const candidate *c)
{
    return c->rule->role == PTQ_SAME_SCALE &&
           (!c->op->integer || ptq_node_has(&c->node, PTQ_OP_JOINS));
}

static ptq_status is_runnable(candidate *c, bool *runnable, ptq_error *err)
{
    const ptq_op *integer;
    ptq_error refusal;

    *runnable = ptq_op_for(&c->node, &integer, &refusal) == PTQ_OK &&
                (c->node.fusion.output || c->target->finishes_in_float || !has_float_bias(c));
    if (*runnable || !only_moves_codes(c) || !keeps_one_type(&c->node))
        return PTQ_OK;
    c->node.fusion.inputs = NULL; /* the ordinary operator moves the codes */
    *runnable = true;
    return ptq_node_has(&c->node, PTQ_OP_PADS) ? quantize_pad_value(&c->node, runnable, err)
                                               : PTQ_OK;
}

/* The name of the real tensor that `quantize` encodes. A graph's output keeps its name after the
 * conversions, and any other tensor before them. */
static const char *real_name(const ptq_node *quantize)
{
    const ptq_value *codes = quantize->outputs.items[0];

    for (size_t i = 0; i < codes->uses.count; i++) {
        const ptq_node *user = codes->uses.items[i].node;
        const ptq_value *result = ptq_node_output(user, 0);

        if (ptq_node_has(user, PTQ_OP_DEQUANTIZES) && result && result->is_output)
            return result->name;
    }
    return quantize->inputs.items[0]->name;
}

static ptq_status commit(ptq_node *node, const candidate *c, ptq_error *err)
{
    node->name = ptq_node_label(node);
    node->inputs = c->node.inputs;
    node->fusion = c->node.fusion;
    for (size_t slot = 0; node->fusion.output && slot < node->outputs.count; slot++) {
        ptq_node *quantize = ptq_sole_consumer((c->clamp ? c->clamp : node)->outputs.items[slot]);

        quantize->outputs.items[0]->alias = real_name(quantize);
        PTQ_TRY(ptq_node_set_output(node, slot, quantize->outputs.items[0], err));
        ptq_node_remove(quantize);
    }
    if (c->clamp)
        ptq_node_remove(c->clamp);
    return PTQ_OK;
}

static ptq_status fuse_integer(ptq_node *node, const ptq_target *target, ptq_error *err)
{
    candidate c = {*node, node, .target = target, .rule = ptq_target_rule(target, node)};
    ptq_arena *arena = node->graph->arena;
    const size_t count = node->inputs.count;
    ptq_error refusal;
    bool fits;

    /* A dynamic layer rounds its input afresh, even where that comes from codes. */
    if (!c.rule || ptq_attr_int(node, PTQ_DYNAMIC_INPUT, 0) ||
        ptq_attr_int(node, PTQ_STAYS_FLOAT, 0) || ptq_op_for(node, &c.op, &refusal) != PTQ_OK)
        return PTQ_OK;
    c.node.inputs.items = ptq_arena_copy(arena, node->inputs.items, count * sizeof(ptq_value *));
    c.node.inputs.capacity = count;
    PTQ_TRY_MEMORY(c.node.inputs.items, err);
    PTQ_NEW(c.node.fusion.inputs, arena, PTQ_MAX(count, c.op->max_inputs % PTQ_ANY_COUNT), err);

    PTQ_TRY(take_codes(&c, &fits, err));
    if (fits)
        PTQ_TRY(find_results(&c, &fits, err));
    if (fits)
        PTQ_TRY(is_runnable(&c, &fits, err));
    return fits ? commit(node, &c, err) : PTQ_OK;
}

static ptq_status fuse_clamp(ptq_node *node, ptq_error *err)
{
    const ptq_op *op = ptq_op_find(node->op);
    ptq_fusion fusion = {.clamps = true};

    if (!op || !op->fuses_clamp || node->fusion.inputs || node->fusion.output)
        return PTQ_OK;
    ptq_node *clamp = clamp_after(node, &fusion);
    if (!clamp)
        return PTQ_OK;
    node->name = ptq_node_label(node);
    node->fusion = fusion;
    ptq_node_remove(clamp);
    return ptq_node_set_output(node, 0, clamp->outputs.items[0], err);
}

/* A quantize that reads a dequantize goes straight from the one type to the other. */
static ptq_status fuse_requantize(ptq_node *node, const ptq_target *target, ptq_error *err)
{
    const ptq_value *real = ptq_node_input(node, 0);
    const ptq_qtype *from, *to;
    const ptq_op *op;

    if (!target->arithmetic->requantize || !ptq_node_has(node, PTQ_OP_QUANTIZES) ||
        !ptq_producer_with(real, PTQ_OP_DEQUANTIZES) ||
        ptq_op_for(node, &op, &(ptq_error){0}) != PTQ_OK)
        return PTQ_OK;
    PTQ_TRY(ptq_conversion_type(real->producer, &from, err));
    PTQ_TRY(ptq_conversion_type(node, &to, err));
    if (!is_activation_type(from) || !is_activation_type(to))
        return PTQ_OK;
    PTQ_NEW(node->fusion.inputs, node->graph->arena, op->max_inputs, err);
    node->fusion.inputs[0] = from;
    node->fusion.output = to;
    return ptq_node_set_input(node, 0, real->producer->inputs.items[0], err);
}

/* A convolution's input has one range for each image, and a product's one for each row. */
static ptq_status round_dynamic_input(ptq_node *node, const ptq_target *target, ptq_error *err)
{
    const int64_t kind = ptq_attr_int(node, PTQ_DYNAMIC_INPUT, 0);
    const bool by_image = node->channels_last && !(target->arithmetic->ranges_pixels &&
                                                   target->arithmetic->ranges_pixels(node));
    ptq_value *input = ptq_node_input(node, 0), *rounded;
    ptq_node *rounding;

    if (!kind || !input || !target->arithmetic->round_to_range)
        return PTQ_OK;
    PTQ_TRY(ptq_value_derive(node->graph, input->name, "_rounded", &rounded, err));
    PTQ_TRY(ptq_node_insert_call(node->graph, node, PTQ_ROUND_TO_RANGE, &input, 1, rounded,
                                 &rounding, err));
    PTQ_TRY(ptq_attr_set_int(rounding, "axis", by_image ? 1 : -1, err));
    PTQ_TRY(ptq_attr_set_int(rounding, "symmetric", kind == PTQ_DYNAMIC_SYMMETRIC, err));
    return ptq_node_set_input(node, 0, rounded, err);
}

/* The product takes over the Cast of its sums. It moves up to the node that scales them, which can
 * then follow it through the cache. */
static ptq_status fuse_cast(ptq_node *node, ptq_error *err)
{
    const ptq_value *sums = ptq_node_is(node, "Cast") ? ptq_node_input(node, 0) : NULL;
    ptq_node *product = ptq_producer_with(sums, PTQ_OP_SUMS_CODES), *moved;
    ptq_value *floats = ptq_node_output(node, 0);

    if (!floats || !product || ptq_sole_consumer(sums) != node || product->graph != node->graph ||
        ptq_attr_type(node, "to", PTQ_NO_TYPE) != PTQ_F32)
        return PTQ_OK;
    ptq_node *user = ptq_sole_consumer(floats);
    if (!user || user->graph != node->graph)
        return PTQ_OK;
    ptq_node_remove(product);
    ptq_node_remove(node);
    PTQ_TRY(ptq_node_insert_call(user->graph, user, product->op, product->inputs.items,
                                 product->inputs.count, floats, &moved, err));
    moved->name = ptq_node_label(product);
    return ptq_attr_set_int(moved, PTQ_GIVES_FLOATS, 1, err);
}

ptq_status ptq_fuse(ptq_graph *graph, const ptq_target *target, ptq_error *err)
{
    PTQ_TRY(ptq_make_codes_unsigned(graph, err));
    PTQ_EACH_NODE_DEEP (node, graph) {
        PTQ_TRY(fuse_integer(node, target, err));
        PTQ_TRY(fuse_clamp(node, err));
        PTQ_TRY(fuse_requantize(node, target, err));
        PTQ_TRY(round_dynamic_input(node, target, err));
        PTQ_TRY(fuse_cast(node, err));
    }
    return ptq_graph_prune(graph, err);
}

ptq_status ptq_fuse_clamps(ptq_graph *graph, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        PTQ_TRY(fuse_clamp(node, err));
    return ptq_graph_prune(graph, err);
}
