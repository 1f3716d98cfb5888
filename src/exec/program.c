#include "base/pointer_map.h"
#include "exec/flow.h"
#include "exec/tasks.h"
#include "graph/subgraphs.h"
#include "ops/basis_change.h"
#include "ops/streamed.h"

#include <stdlib.h>

ptq_status ptq_step_call(const ptq_program *program, const ptq_step *step, ptq_arena *arena,
                         ptq_call *call, const ptq_tensor ***in, ptq_error *err)
{
    const ptq_node *node = step->node;
    const ptq_op *named = step->delivers ? step->op : ptq_op_find(node->op);
    const size_t inputs =
        named->max_inputs == PTQ_ANY_COUNT ? 0 : PTQ_MAX(named->max_inputs, step->op->max_inputs);
    const size_t outputs = named->max_outputs == PTQ_ANY_COUNT ? 0 : named->max_outputs;

    *call = (ptq_call){
        .node = node,
        .kernels = program->kernels,
        .target = program->target,
        .in_count = node->inputs.count,
        .out_count = node->outputs.count,
        .arena = arena,
        .packed = step->packed,
        .absorbed = step->absorbed,
    };
    PTQ_NEW(*in, arena, PTQ_MAX(inputs, call->in_count), err);
    PTQ_NEW(call->out, arena, PTQ_MAX(outputs, call->out_count), err);
    call->in = *in;
    return PTQ_OK;
}

ptq_dtype ptq_step_input_type(const ptq_step *step, ptq_dtype type)
{
    return step->op->widens_halves && (type == PTQ_F16 || type == PTQ_BF16) ? PTQ_F32 : type;
}

ptq_status ptq_step_locate(const ptq_step *step, ptq_status status, ptq_error *err)
{
    if (status == PTQ_ERR_MODEL || status == PTQ_ERR_DATA || status == PTQ_ERR_MEMORY)
        ptq_error_locate(err, "%s node '%s'", step->node->op, ptq_node_label(step->node));
    return status;
}

static ptq_status infer_same(ptq_call *call, ptq_error *err)
{
    (void)err;
    call->out[0] = *call->in[0];
    return PTQ_OK;
}

static ptq_status refuse_sequence(const char *port, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "'%s' is a sequence; export the model with a tensor for each of its items",
                    port);
}

/* A file need not declare an output's type. */
static ptq_status infer_result(ptq_call *call, ptq_error *err)
{
    return call->in[0]->type == PTQ_SEQUENCE ? refuse_sequence(call->node->name, err)
                                             : infer_same(call, err);
}

static const ptq_op result_delivery = {.name = "output", .max_inputs = 1, .infer = infer_result};
static const ptq_op plain_delivery = {.name = "output", .max_inputs = 1, .infer = infer_same};
static const ptq_op any_delivery = {
    .name = "output", .max_inputs = 1, .layout = PTQ_TAKES_ANY_LAYOUT, .infer = infer_same};

/* A last step for one output, into a value of the program's own. */
static ptq_status add_delivery(ptq_program *program, const ptq_op *delivery, ptq_value *output,
                               ptq_error *err)
{
    ptq_node *node;
    ptq_value *plain;

    PTQ_NEW(node, &program->arena, 1, err);
    PTQ_NEW(plain, &program->arena, 1, err);
    *plain = (ptq_value){.id = program->value_count++, .name = output->name};
    *node = (ptq_node){.op = delivery->name, .name = output->name};
    PTQ_PUSH(node->inputs, &program->arena, err, output);
    PTQ_PUSH(node->outputs, &program->arena, err, plain);
    PTQ_PUSH(program->outputs, &program->arena, err, plain);
    PTQ_PUSH(program->steps, &program->arena, err,
             (ptq_step){.node = node, .op = delivery, .delivers = true});
    return PTQ_OK;
}

/* Consecutive nodes. */
typedef struct span {
    const ptq_node *first, *last;
} span;

/* A walk back from a range's outputs, which ends once it has passed all their producers. */
typedef struct tracing {
    const ptq_graph *graph;
    ptq_arena *arena;
    ptq_pointer_map given, needed; /* sets of the graph's own values */
} tracing;

static ptq_status trace(tracing *t, ptq_value *const *values, size_t count, bool given,
                        ptq_error *err)
{
    for (size_t i = 0; i < count; i++) {
        ptq_value *value = values[i] ? t->graph->root->values.items[values[i]->id] : NULL;

        if (!value || value->constant || ptq_pointer_map_get(&t->given, value) ||
            ptq_pointer_map_get(&t->needed, value))
            continue;
        PTQ_TRY(ptq_pointer_map_set(given ? &t->given : &t->needed, t->arena, value, value, err));
    }
    return PTQ_OK;
}

/* Moves the span's first node up to the earliest that the range needs. */
static ptq_status narrow_span(const ptq_graph *graph, const ptq_range *range, ptq_arena *arena,
                              span *nodes, ptq_error *err)
{
    tracing t = {graph, .arena = arena};
    size_t produced = 0;

    PTQ_TRY(trace(&t, range->inputs, range->input_count, true, err));
    PTQ_TRY(trace(&t, range->outputs, range->output_count, false, err));
    for (nodes->first = nodes->last;; nodes->first = nodes->first->previous) {
        const ptq_node *node = nodes->first;
        const size_t before = produced;
        ptq_values reads = {0};

        for (size_t slot = 0; slot < node->outputs.count; slot++)
            produced += node->outputs.items[slot] &&
                        ptq_pointer_map_get(&t.needed, node->outputs.items[slot]);
        if (produced > before)
            PTQ_TRY(ptq_node_reads(node, arena, &reads, err));
        PTQ_TRY(trace(&t, reads.items, reads.count, false, err));
        if (produced == t.needed.count || !node->previous)
            return PTQ_OK;
    }
}

/* NULL where it may be any. */
static const ptq_node *last_needed(const ptq_graph *graph, const ptq_range *range)
{
    if (range->last || range->output_count != 1 || range->outputs == graph->outputs.items)
        return range->last;

    const ptq_node *producer = range->outputs[0]->producer;
    return producer && producer->graph == graph ? producer : NULL;
}

static int by_id(const void *first, const void *second)
{
    const size_t a = *(const size_t *)first, b = *(const size_t *)second;

    return (a > b) - (a < b);
}

size_t ptq_program_entry(const ptq_program *program, const ptq_value *value)
{
    const size_t *ids = program->ids.items;

    if (!ids)
        return value->id;

    const size_t *found = bsearch(&value->id, ids, program->ids.count, sizeof *ids, by_id);
    return found ? (size_t)(found - ids) : program->ids.count;
}

static ptq_status add_ids(ptq_program *program, ptq_value *const *values, size_t count,
                          ptq_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (values[i])
            PTQ_PUSH(program->ids, &program->arena, err, values[i]->id);
    return PTQ_OK;
}

/* Includes those that the deliveries will get. */
static ptq_status list_ids(ptq_program *program, const ptq_range *range, span nodes, ptq_error *err)
{
    size_t count = 0;

    PTQ_TRY(add_ids(program, range->inputs, range->input_count, err));
    PTQ_TRY(add_ids(program, range->outputs, range->output_count, err));
    for (const ptq_node *node = nodes.first; node != nodes.last->next; node = node->next) {
        ptq_values reads;

        PTQ_TRY(ptq_node_reads(node, &program->arena, &reads, err));
        PTQ_TRY(add_ids(program, reads.items, reads.count, err));
        PTQ_TRY(add_ids(program, node->outputs.items, node->outputs.count, err));
    }
    for (size_t i = 0; i < range->output_count; i++)
        PTQ_PUSH(program->ids, &program->arena, err, program->value_count + i);

    size_t *ids = program->ids.items;
    if (!ids)
        return PTQ_OK;
    qsort(ids, program->ids.count, sizeof *ids, by_id);
    for (size_t i = 0; i < program->ids.count; i++)
        if (!count || ids[i] != ids[count - 1])
            ids[count++] = ids[i];
    program->ids.count = count;
    return PTQ_OK;
}

typedef struct value_facts {
    bool given, needed, available;
    ptq_timing timing;
} value_facts;

static bool is_needed(const ptq_program *program, const ptq_node *node, const value_facts *facts)
{
    for (size_t slot = 0; slot < node->outputs.count; slot++) {
        const ptq_value *output = node->outputs.items[slot];

        if (output && facts[ptq_program_entry(program, output)].needed &&
            !facts[ptq_program_entry(program, output)].given)
            return true;
    }
    return false;
}

static ptq_status mark_needed(ptq_program *program, const ptq_node *node, value_facts *facts,
                              ptq_error *err)
{
    ptq_values reads;

    PTQ_TRY(ptq_node_reads(node, &program->arena, &reads, err));
    for (size_t i = 0; i < reads.count; i++)
        if (reads.items[i])
            facts[ptq_program_entry(program, reads.items[i])].needed = true;
    return PTQ_OK;
}

static bool is_whole_model(const ptq_graph *graph, const ptq_range *range)
{
    return !graph->owner && range->outputs == graph->outputs.items && !range->keeps_layouts;
}

static ptq_status choose_steps(ptq_program *program, const ptq_graph *graph, const ptq_range *range,
                               span nodes, value_facts *facts, ptq_error *err)
{
    const ptq_node *first = nodes.first, *last = nodes.last;

    for (size_t i = 0; i < range->input_count; i++) {
        facts[ptq_program_entry(program, range->inputs[i])] =
            (value_facts){.given = true, .available = true, .timing = PTQ_PLANNED};
        PTQ_PUSH(program->inputs, &program->arena, err, range->inputs[i]);
    }
    for (size_t i = 0; i < range->output_count; i++)
        facts[ptq_program_entry(program, range->outputs[i])].needed = true;
    for (const ptq_node *node = last; first && node != first->previous; node = node->previous)
        if (is_needed(program, node, facts))
            PTQ_TRY(mark_needed(program, node, facts, err));

    for (const ptq_node *node = first; last && node != last->next; node = node->next) {
        ptq_step step = {.node = node};

        if (!is_needed(program, node, facts))
            continue;
        PTQ_TRY(ptq_step_locate(&step, ptq_op_for(node, &step.op, err), err));
        PTQ_PUSH(program->steps, &program->arena, err, step);
    }
    for (size_t i = 0; i < range->output_count; i++)
        PTQ_TRY(add_delivery(program,
                             is_whole_model(graph, range) ? &result_delivery
                             : range->keeps_layouts       ? &any_delivery
                                                          : &plain_delivery,
                             range->outputs[i], err));
    return PTQ_OK;
}

static ptq_status expect_tensors(const ptq_values *ports, ptq_error *err)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i]->type == PTQ_SEQUENCE)
            return refuse_sequence(ports->items[i]->name, err);
    return PTQ_OK;
}

static ptq_status time_step(const ptq_program *program, ptq_step *step, value_facts *facts,
                            ptq_error *err)
{
    const ptq_node *node = step->node;

    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];

        if (!input || input->constant)
            continue;
        if (!facts[ptq_program_entry(program, input)].available)
            return ptq_fail(err, PTQ_ERR_MODEL, "nothing computes its input '%s'", input->name);

        ptq_timing timing = facts[ptq_program_entry(program, input)].timing;
        if (timing == PTQ_PLANNED && step->op->reads_shapes_only)
            timing = PTQ_WHILE_PLANNING;
        else if (timing == PTQ_PLANNED && step->op->shape_inputs & PTQ_INPUT(slot))
            timing = PTQ_AS_REACHED;
        step->timing = PTQ_MAX(step->timing, timing);
    }
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot] &&
            !facts[ptq_program_entry(program, node->outputs.items[slot])].given)
            facts[ptq_program_entry(program, node->outputs.items[slot])] =
                (value_facts){.available = true, .timing = step->timing};
    return PTQ_OK;
}

/* Aligned copies for `pack` go to `passing`; only what `run` will read is kept. */
static ptq_status pack_with(const ptq_program *program, ptq_step *step, ptq_arena *passing,
                            ptq_error *err)
{
    const size_t count = step->node->inputs.count;
    const ptq_tensor **in;
    ptq_tensor *loaded;
    ptq_call call;

    PTQ_TRY(ptq_step_call(program, step, passing, &call, &in, err));
    PTQ_NEW(loaded, passing, count, err);
    for (size_t slot = 0; slot < count; slot++) {
        const ptq_tensor *constant = ptq_node_constant(step->node, slot);

        if (!constant)
            continue;
        PTQ_TRY(step->node->basis && slot == ptq_traits_of(step->node)->weights.matrix
                    ? ptq_read_changed_rows(step->node, constant,
                                            (ptq_band){0, (size_t)constant->shape.dims[0]}, passing,
                                            &loaded[slot], err)
                    : ptq_tensor_load(constant, ptq_step_input_type(step, constant->type), passing,
                                      &loaded[slot], err));
        in[slot] = &loaded[slot];
    }
    call.arena = &step->arena;
    PTQ_TRY(step->op->pack(&call, err));
    step->packed = call.packed;
    step->absorbed = call.absorbed;
    return PTQ_OK;
}

static ptq_status keep_constants(ptq_step *step, ptq_error *err)
{
    PTQ_NEW(step->constants, &step->arena, step->node->inputs.count, err);
    for (size_t slot = 0; slot < step->node->inputs.count; slot++) {
        const ptq_tensor *constant = ptq_node_constant(step->node, slot);
        ptq_tensor *kept;

        if (!constant)
            continue;
        if (constant->type == PTQ_NO_TYPE)
            return ptq_fail(err, PTQ_ERR_MODEL, "the type of input %zu is not supported", slot);
        const ptq_dtype type = ptq_step_input_type(step, constant->type);
        PTQ_NEW(kept, &step->arena, 1, err);
        if (step->absorbed & PTQ_INPUT(slot) || step->op->reads_shapes_only) {
            *kept = (ptq_tensor){.type = type, .shape = constant->shape};
            ptq_tensor_release(constant);
        } else if (step->op->unaligned_inputs & PTQ_INPUT(slot) && type == constant->type) {
            *kept = *constant;
        } else {
            PTQ_TRY(ptq_tensor_load(constant, type, &step->arena, kept, err));
        }
        step->constants[slot] = kept;
    }
    return PTQ_OK;
}

static ptq_status pack_step(const void *context, size_t index, ptq_arena *passing, ptq_error *err)
{
    const ptq_program *program = context;
    ptq_step *step = &program->steps.items[index];
    const ptq_status status = step->op->pack ? pack_with(program, step, passing, err) : PTQ_OK;

    return ptq_step_locate(step, status ? status : keep_constants(step, err), err);
}

/* A part of a graph keeps its layers packed if they are no more than a transformer's block has. */
static void stream_weights(const ptq_program *program, bool whole)
{
    enum { LAYERS_IN_A_BLOCK = 7 };
    size_t layers = 0;

    for (size_t i = 0; i < program->steps.count; i++)
        layers += ptq_product_can_stream(program->steps.items[i].node);
    for (size_t i = 0; (whole || layers > LAYERS_IN_A_BLOCK) && i < program->steps.count; i++)
        if (ptq_product_can_stream(program->steps.items[i].node))
            program->steps.items[i].op = &ptq_op_streamed_product;
}

static ptq_status build(ptq_program *program, const ptq_graph *graph, const ptq_range *range,
                        const ptq_engine *engine, ptq_error *err)
{
    const ptq_node *last = last_needed(graph, range);
    span nodes = {graph->first, last ? last : graph->last};
    value_facts *facts;

    program->value_count = graph->root->values.count;
    if (last) {
        PTQ_TRY(narrow_span(graph, range, &program->arena, &nodes, err));
        PTQ_TRY(list_ids(program, range, nodes, err));
    }
    program->entry_count =
        program->ids.items ? program->ids.count + 1 : program->value_count + range->output_count;
    PTQ_NEW(facts, &program->arena, program->entry_count, err);
    PTQ_TRY(choose_steps(program, graph, range, nodes, facts, err));
    if (is_whole_model(graph, range)) {
        PTQ_TRY(expect_tensors(&graph->inputs, err));
        PTQ_TRY(expect_tensors(&graph->outputs, err));
    }
    if (graph->root->streams_weights)
        stream_weights(program, range->outputs == graph->outputs.items);
    for (size_t i = 0; i < program->steps.count; i++) {
        ptq_step *step = &program->steps.items[i];

        if (ptq_node_has_subgraphs(step->node))
            PTQ_TRY(
                ptq_step_locate(step, ptq_flow_create(step, program->target, engine, err), err));
        PTQ_TRY(ptq_step_locate(step, time_step(program, step, facts, err), err));
    }
    return ptq_run_tasks(engine->pool, program->steps.count, (ptq_tasks){pack_step, program}, err);
}

ptq_status ptq_program_create(const ptq_graph *graph, const ptq_range *range,
                              const ptq_target *target, const ptq_engine *engine,
                              ptq_program **program, ptq_error *err)
{
    const ptq_range whole = {graph->inputs.items, graph->outputs.items, graph->inputs.count,
                             graph->outputs.count, .keeps_layouts = false};
    ptq_program *made = calloc(1, sizeof *made);

    PTQ_TRY_MEMORY(made, err);
    made->kernels = &engine->kernels;
    made->target = target;
    made->pool = engine->pool;

    const ptq_status status = build(made, graph, range ? range : &whole, engine, err);
    if (status == PTQ_OK)
        *program = made;
    else
        ptq_program_free(made);
    return status;
}

size_t ptq_program_value_count(const ptq_program *program)
{
    return program->value_count;
}

const ptq_target *ptq_program_target(const ptq_program *program)
{
    return program->target;
}

void ptq_program_free(ptq_program *program)
{
    if (!program)
        return;
    for (size_t i = 0; i < program->steps.count; i++) {
        ptq_flow_free(program->steps.items[i].flow);
        ptq_arena_free(&program->steps.items[i].arena);
    }
    ptq_arena_free(&program->arena);
    free(program);
}
