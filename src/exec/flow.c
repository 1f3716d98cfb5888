#include "exec/flow.h"

#include "graph/subgraphs.h"
#include "ops/arguments.h"

#include <string.h>

static ptq_status enter_with(ptq_call *call, size_t index, const ptq_tensor *own,
                             ptq_arena *scratch, ptq_error *err)
{
    ptq_flow_run *run = call->state;
    const ptq_body *body = &run->flow->bodies[index];
    const size_t own_count = body->entry.outputs.count, count = body->program->inputs.count;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, scratch, count, err);
    for (size_t i = 0; i < count; i++)
        inputs[i] = i < own_count ? own[i] : *call->in[run->flow->own_inputs + i - own_count];
    if (!run->runners[index])
        PTQ_TRY(ptq_runner_create(body->program, &run->runners[index], err));
    if (run->tap && own_count)
        PTQ_TRY(run->tap->after_node(run->tap->user, &body->entry, inputs, err));
    run->running = run->runners[index];
    return ptq_runner_run(run->runners[index], inputs, run->tap, err);
}

ptq_status ptq_flow_enter(ptq_call *call, size_t body, const ptq_tensor *own,
                          const ptq_tensor **outputs, ptq_error *err)
{
    ptq_flow_run *run = call->state;
    ptq_arena scratch = {0};
    const ptq_status status = enter_with(call, body, own, &scratch, err);

    ptq_arena_free(&scratch);
    run->running = NULL;
    PTQ_TRY(status);
    *outputs = ptq_runner_outputs(run->runners[body]);
    return PTQ_OK;
}

static ptq_status take_branch(ptq_call *call, ptq_error *err)
{
    const ptq_flow_run *run = call->state;
    const ptq_tensor *outputs;
    ptq_tensor *arguments;

    PTQ_NEW(arguments, call->arena, run->flow->own_inputs, err);
    for (size_t slot = 1; slot < run->flow->own_inputs; slot++)
        arguments[slot - 1] = *call->in[slot];
    PTQ_TRY(ptq_expect_type(call, 0, PTQ_BOOL, err));
    PTQ_TRY(ptq_expect_count(call, 0, 1, err));
    PTQ_TRY(ptq_flow_enter(call, !ptq_tensor_int(call->in[0], 0), arguments, &outputs, err));
    memcpy(run->results, outputs, call->out_count * sizeof *outputs);
    return PTQ_OK;
}

static const struct kind {
    const char *op, *bodies[PTQ_MOST_BODIES];
    ptq_op_step compute;
} kinds[] = {
    {"If", {"then_branch", "else_branch"}, take_branch},
    {"Loop", {"body"}, ptq_flow_loop},
    {"Scan", {"body"}, ptq_flow_scan},
    {"tflite.IF", {"then_branch", "else_branch"}, take_branch},
    {"tflite.WHILE", {"body", "condition"}, ptq_flow_while},
};

static const struct kind *kind_of(const ptq_node *node)
{
    for (size_t i = 0; i < PTQ_COUNT(kinds); i++)
        if (ptq_node_is(node, kinds[i].op))
            return &kinds[i];
    return NULL;
}

/* Only running the subgraphs shows the outputs' shapes, so that is done here. */
static ptq_status flow_infer(ptq_call *call, ptq_error *err)
{
    ptq_flow_run *run = call->state;

    PTQ_NEW(run->results, call->arena, call->out_count, err);
    PTQ_TRY(kind_of(call->node)->compute(call, err));
    for (size_t slot = 0; slot < call->out_count; slot++)
        call->out[slot] =
            (ptq_tensor){.type = run->results[slot].type, .shape = run->results[slot].shape};
    return PTQ_OK;
}

static ptq_status flow_run(ptq_call *call, ptq_error *err)
{
    const ptq_flow_run *run = call->state;

    (void)err;
    for (size_t slot = 0; slot < call->out_count; slot++)
        if (ptq_tensor_count(&call->out[slot]))
            memcpy(call->out[slot].data, run->results[slot].data,
                   ptq_tensor_bytes(&call->out[slot]));
    return PTQ_OK;
}

static const ptq_op flow_op = {.name = "flow", .infer = flow_infer, .run = flow_run};

static ptq_status create_body(ptq_step *step, ptq_graph *graph, const ptq_target *target,
                              const ptq_engine *engine, ptq_body *body, ptq_error *err)
{
    const ptq_values *reads = &step->flow->node.inputs;
    ptq_values inputs = {0};

    for (size_t i = 0; i < graph->inputs.count; i++)
        PTQ_PUSH(inputs, &step->arena, err, graph->inputs.items[i]);
    for (size_t i = step->flow->own_inputs; i < reads->count; i++)
        PTQ_PUSH(inputs, &step->arena, err, reads->items[i]);
    body->entry = (ptq_node){.graph = graph, .op = "input", .name = "", .outputs = graph->inputs};

    const ptq_range range = {inputs.items, graph->outputs.items, inputs.count, graph->outputs.count,
                             .keeps_layouts = false};
    return ptq_program_create(graph, &range, target, engine, &body->program, err);
}

ptq_status ptq_flow_create(ptq_step *step, const ptq_target *target, const ptq_engine *engine,
                           ptq_error *err)
{
    const ptq_node *node = step->node;
    const struct kind *kind = kind_of(node);

    if (!kind)
        return ptq_fail(err, PTQ_ERR_MODEL, "the operator takes no subgraph");
    PTQ_NEW(step->flow, &step->arena, 1, err);
    *step->flow = (ptq_flow){.node = *node, .own_inputs = node->inputs.count};
    PTQ_TRY(ptq_node_reads(node, &step->arena, &step->flow->node.inputs, err));
    step->node = &step->flow->node;
    step->op = &flow_op;
    step->timing = PTQ_AS_REACHED;
    for (size_t i = 0; i < PTQ_MOST_BODIES && kind->bodies[i]; i++)
        PTQ_TRY(create_body(step, ptq_node_subgraph(node, kind->bodies[i]), target, engine,
                            &step->flow->bodies[i], err));
    return PTQ_OK;
}

void ptq_flow_free(ptq_flow *flow)
{
    for (size_t i = 0; flow && i < PTQ_MOST_BODIES; i++)
        ptq_program_free(flow->bodies[i].program);
}

void ptq_flow_run_free(ptq_flow_run *run)
{
    for (size_t i = 0; i < PTQ_MOST_BODIES; i++)
        ptq_runner_free(run->runners[i]);
}
