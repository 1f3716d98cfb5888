#include "gradient/backward.h"

#include "calibration/activation_store.h"
#include "exec/runner.h"
#include "gradient/rule.h"
#include "ops/table.h"
#include "tensor/convert.h"

typedef struct value_state {
    bool varies;               /* with some weights */
    bool is_kept;              /* on the tape */
    ptq_tensor seen, gradient; /* the first has no data */
    ptq_arena arena;           /* of the gradient */
} value_state;

typedef struct pass {
    const ptq_backward *task;
    ptq_activation_store store;
    ptq_activations *tape; /* by value id */
    ptq_runner *runner;
    value_state *values;
    ptq_arena arena;
} pass;

static const ptq_gradient_rule *rule_for(const ptq_node *node)
{
    const ptq_gradient_rule *const tables[] = {ptq_plain_gradients, ptq_attention_gradients,
                                               ptq_linear_attention_gradients,
                                               ptq_expert_gradients};

    for (size_t i = 0; i < PTQ_COUNT(tables); i++)
        for (const ptq_gradient_rule *rule = tables[i]; rule->op; rule++)
            if (ptq_node_is(node, rule->op))
                return rule;
    return NULL;
}

/* For a layer or a table, the slot of its other input; otherwise SIZE_MAX. */
static size_t visited_slot(const ptq_node *node)
{
    ptq_layer matrix;

    if (ptq_layer_find((ptq_node *)node, &matrix))
        return 0;
    return ptq_table_find((ptq_node *)node, &matrix) && matrix.columns > 1 ? 1 : SIZE_MAX;
}

static ptq_status record(void *user, const ptq_node *node, const ptq_tensor *outputs,
                         ptq_error *err)
{
    const pass *p = user;
    const ptq_gradient_rule *rule = rule_for(node);
    const size_t visited = visited_slot(node);
    bool varies = visited != SIZE_MAX;

    (void)outputs;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        varies |= node->inputs.items[slot] && p->values[node->inputs.items[slot]->id].varies;
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot])
            p->values[node->outputs.items[slot]->id].varies = varies;
    for (size_t slot = 0; rule && varies && slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];
        const ptq_tensor *tensor = input ? ptq_runner_peek(p->runner, input) : NULL;
        value_state *state = tensor ? &p->values[input->id] : NULL;

        if (!state || state->is_kept)
            continue;
        state->seen = (ptq_tensor){.type = tensor->type, .shape = tensor->shape};
        state->is_kept = rule->reads_inputs || slot == visited;
        if (state->is_kept)
            PTQ_TRY(ptq_activations_put(p->tape, input->id, tensor, err));
    }
    return PTQ_OK;
}

static ptq_status start_gradient(value_state *state, ptq_error *err)
{
    if (state->gradient.type)
        return PTQ_OK;
    state->gradient = (ptq_tensor){.type = PTQ_F32, .shape = state->seen.shape};
    return ptq_tensor_alloc(&state->gradient, &state->arena, err);
}

static ptq_status take_input(const pass *p, size_t slot, ptq_gradient_call *call, ptq_error *err)
{
    const ptq_value *input = call->node->inputs.items[slot];
    value_state *state = &p->values[input->id];

    call->in[slot] = input->constant ? *input->constant : state->seen;
    if (state->is_kept)
        PTQ_TRY(ptq_activations_get(p->tape, input->id, call->scratch, &call->in[slot], err));
    if (!state->varies || !ptq_dtypes[state->seen.type].is_float)
        return PTQ_OK;
    PTQ_TRY(start_gradient(state, err));
    call->to[slot] = state->gradient.data;
    return PTQ_OK;
}

static ptq_status step_back(const pass *p, ptq_node *node, ptq_arena *scratch, ptq_error *err)
{
    const ptq_gradient_rule *rule = rule_for(node);
    const size_t visited = visited_slot(node);
    const size_t slots = PTQ_MAX(node->inputs.count, (size_t)PTQ_FEWEST_GRADIENT_SLOTS);
    ptq_gradient_call call = {node, p->task->kernels, .scratch = scratch,
                              .result = &p->values[node->outputs.items[0]->id].gradient};

    if (!rule || !call.result->type || !ptq_tensor_count(call.result))
        return PTQ_OK;
    PTQ_NEW(call.in, scratch, slots, err);
    PTQ_NEW(call.to, scratch, slots, err);
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        if (!node->inputs.items[slot])
            continue;
        PTQ_TRY(take_input(p, slot, &call, err));
        if (rule->reads_inputs && ptq_dtypes[call.in[slot].type].is_float)
            PTQ_TRY(ptq_tensor_load(&call.in[slot], PTQ_F32, scratch, &call.in[slot], err));
    }
    if (visited != SIZE_MAX)
        PTQ_TRY(p->task->visit(p->task->user, node, &call.in[visited], call.result, err));
    return rule->run(&call, err);
}

static ptq_status run_forward(pass *p, const ptq_tensor *inputs, ptq_error *err)
{
    value_state *last = &p->values[p->task->graph->outputs.items[0]->id];

    PTQ_TRY(ptq_runner_create(p->task->program, &p->runner, err));
    PTQ_TRY(ptq_runner_run(p->runner, inputs, &(ptq_tap){record, .user = p}, err));

    const ptq_tensor *output = ptq_runner_outputs(p->runner);
    last->seen.shape = output->shape;
    PTQ_TRY(start_gradient(last, err));
    ptq_convert(last->gradient.data, PTQ_F32, output->data, output->type, ptq_tensor_count(output));
    p->task->seed(p->task->user, &last->gradient);
    return PTQ_OK;
}

static ptq_status run_both_ways(pass *p, const ptq_tensor *inputs, ptq_error *err)
{
    PTQ_NEW(p->values, &p->arena, p->store.samples, err);
    PTQ_TRY(ptq_activations_create(&p->store, &p->tape, err));

    ptq_status status = run_forward(p, inputs, err);
    ptq_runner_free(p->runner);
    for (ptq_node *node = p->task->graph->last; status == PTQ_OK && node; node = node->previous) {
        ptq_arena scratch = {0};

        if (!ptq_node_output(node, 0))
            continue;
        status = step_back(p, node, &scratch, err);
        ptq_arena_free(&scratch);
        ptq_arena_free(&p->values[node->outputs.items[0]->id].arena);
    }
    return status;
}

ptq_status ptq_backward_run(const ptq_backward *task, const ptq_tensor *inputs, ptq_error *err)
{
    pass p = {task, .store = {task->graph->values.count, .cap = task->memory}};
    const ptq_status status = run_both_ways(&p, inputs, err);

    for (size_t id = 0; p.values && id < p.store.samples; id++)
        ptq_arena_free(&p.values[id].arena);
    ptq_activations_free(p.tape);
    ptq_arena_free(&p.arena);
    return status;
}
