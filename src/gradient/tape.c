#include "gradient/tape.h"

#include "graph/subgraphs.h"
#include "ops/table.h"

static bool is_watched(const ptq_backward *task, const ptq_value *value)
{
    return task->watched && task->watched[value->id];
}

static bool read_varies(const ptq_tape *tape, const ptq_taped_node *step, size_t slot)
{
    const ptq_value *read = step->reads.items[slot];

    return read && !(step->still & PTQ_INPUT(slot)) && tape->values[read->id].varies;
}

static void keep_for_rule(const ptq_tape *tape, ptq_taped_node *step, size_t varying)
{
    const ptq_gradient_rule *rule = step->rule;

    for (size_t slot = 0; slot < step->reads.count; slot++) {
        const bool varies = read_varies(tape, step, slot);

        if ((varies && rule->reads_own & PTQ_INPUT(slot)) ||
            (varying > varies && rule->reads_others))
            step->needed |= PTQ_INPUT(slot);
    }
    if (rule->reads_output && ptq_node_output(step->node, 0))
        tape->kept[step->node->outputs.items[0]->id] = true;
}

static ptq_status plan_node(ptq_tape *tape, const ptq_backward *task, ptq_node *node,
                            ptq_error *err)
{
    ptq_taped_node step = {node, ptq_op_find(node->op), .rule = ptq_gradient_rule_for(node)};
    size_t varying = 0;
    ptq_layer matrix;

    if (!step.op) /* no output depends on it, or there would be no program */
        return PTQ_OK;
    PTQ_TRY(ptq_node_reads(node, &tape->arena, &step.reads, err));
    step.is_layer = ptq_layer_find(node, &matrix);
    step.is_table = ptq_table_find(node, &matrix);
    if (step.op->reads_shapes_only || step.op->traits.flags & PTQ_OP_DECIDES)
        step.still = PTQ_ALL_INPUTS;
    else if (step.rule)
        step.still = step.rule->still | step.op->shape_inputs;

    for (size_t slot = 0; slot < step.reads.count; slot++)
        varying += read_varies(tape, &step, slot);
    if (step.rule && varying)
        keep_for_rule(tape, &step, varying);

    const bool is_visited = task->visit_layer && (step.is_layer || step.is_table);
    if (is_visited)
        step.needed |= PTQ_INPUT(step.is_table ? 1 : 0);
    /* Weights stay in their file. */
    if (step.is_layer || step.is_table)
        step.needed &= ~PTQ_INPUT(step.op->traits.weights.matrix);
    for (size_t slot = 0; slot < step.reads.count; slot++)
        if (step.reads.items[slot] && step.needed & PTQ_INPUT(slot))
            tape->kept[step.reads.items[slot]->id] = true;
    for (size_t slot = 0; slot < node->outputs.count; slot++) {
        const ptq_value *output = node->outputs.items[slot];

        if (!output)
            continue;
        tape->values[output->id].varies = varying || is_visited || is_watched(task, output);
        tape->kept[output->id] |= is_watched(task, output);
    }
    PTQ_PUSH(tape->nodes, &tape->arena, err, step);
    return PTQ_OK;
}

/* Only the first sight counts, since a subgraph shows the outer values that it takes again. */
static ptq_status record(const ptq_tape *tape, const ptq_value *value, const ptq_tensor *tensor,
                         ptq_error *err)
{
    if (!value || !tensor || tape->values[value->id].seen.type)
        return PTQ_OK;
    tape->values[value->id].seen =
        (ptq_tensor){tensor->type, tensor->shape, .layout = tensor->layout};
    tape->values[value->id].carries =
        ptq_dtypes[tensor->type].is_float || tensor->type == PTQ_SEQUENCE;
    return tape->kept[value->id] ? ptq_activations_put(tape->tensors, value->id, tensor, err)
                                 : PTQ_OK;
}

static ptq_status record_node(void *user, const ptq_node *node, const ptq_tensor *outputs,
                              ptq_error *err)
{
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        PTQ_TRY(record(user, node->outputs.items[slot], &outputs[slot], err));
    return PTQ_OK;
}

static bool makes_codes(const ptq_tape *tape, const ptq_taped_node *step)
{
    for (size_t slot = 0; slot < step->reads.count; slot++) {
        const ptq_taped_value *read =
            read_varies(tape, step, slot) ? &tape->values[step->reads.items[slot]->id] : NULL;

        if (read && read->carries && !ptq_dtypes[read->seen.type].is_float)
            return true;
    }
    return step->op->traits.flags & (PTQ_OP_QUANTIZES | PTQ_OP_QUANTIZES_DYNAMICALLY);
}

/* A node that ran while planning was not shown, and its results stay in the runner. */
static ptq_status finish_node(const ptq_tape *tape, const ptq_taped_node *step, ptq_error *err)
{
    for (size_t slot = 0; slot < step->node->outputs.count; slot++) {
        const ptq_value *output = step->node->outputs.items[slot];

        if (!output)
            continue;
        if (!tape->values[output->id].seen.type)
            PTQ_TRY(record(tape, output, ptq_runner_peek(tape->runner, output), err));
        tape->values[output->id].carries |= makes_codes(tape, step);
    }
    return PTQ_OK;
}

ptq_status ptq_tape_record(ptq_tape *tape, const ptq_backward *task, const ptq_tensor *inputs,
                           ptq_error *err)
{
    const ptq_values *ports = &task->graph->inputs;

    tape->store.samples = ptq_program_value_count(task->program);
    tape->store.cap = task->memory;
    PTQ_NEW(tape->values, &tape->arena, tape->store.samples, err);
    PTQ_NEW(tape->kept, &tape->arena, tape->store.samples, err);
    for (size_t i = 0; i < ports->count; i++)
        tape->values[ports->items[i]->id].varies = tape->kept[ports->items[i]->id] =
            is_watched(task, ports->items[i]);
    PTQ_EACH_NODE (node, task->graph)
        PTQ_TRY(plan_node(tape, task, node, err));

    PTQ_TRY(ptq_activations_create(&tape->store, &tape->tensors, err));
    for (size_t i = 0; i < ports->count; i++)
        PTQ_TRY(record(tape, ports->items[i], &inputs[i], err));
    PTQ_TRY(ptq_runner_create(task->program, &tape->runner, err));
    ptq_runner_narrow_taps(tape->runner, tape->kept);
    PTQ_TRY(ptq_runner_run(tape->runner, inputs, &(ptq_tap){record_node, .user = tape}, err));
    for (size_t i = 0; i < tape->nodes.count; i++)
        PTQ_TRY(finish_node(tape, &tape->nodes.items[i], err));
    return PTQ_OK;
}

void ptq_tape_drop_outputs(ptq_tape *tape)
{
    ptq_runner_free(tape->runner);
    tape->runner = NULL;
}

void ptq_tape_free(ptq_tape *tape)
{
    ptq_tape_drop_outputs(tape);
    ptq_activations_free(tape->tensors);
    ptq_arena_free(&tape->arena);
}

ptq_status ptq_tape_read(const ptq_tape *tape, const ptq_value *value, ptq_arena *arena,
                         ptq_tensor *tensor, ptq_error *err)
{
    ptq_tensor stored;

    if (value->constant)
        stored = *value->constant;
    else
        PTQ_TRY(ptq_activations_get(tape->tensors, value->id, arena, &stored, err));
    return ptq_tensor_load(&stored, ptq_dtypes[stored.type].is_float ? PTQ_F32 : stored.type, arena,
                           tensor, err);
}
