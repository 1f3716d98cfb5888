#include "gradient/backward.h"

#include "gradient/tape.h"
#include "gradient/tensors.h"
#include "tensor/convert.h"

#include <stdlib.h>

typedef struct value_state {
    float *gradient; /* in the layout that the run had for the value */
    bool is_incomplete;
} value_state;

typedef struct pass {
    const ptq_backward *task;
    ptq_tape tape;
    value_state *values; /* by id */
} pass;

/* One node on the way back. */
typedef struct stage {
    const ptq_taped_node *step;
    ptq_gradient_call call;
    ptq_tensor input; /* input 0 in the graph's shape */
    float **parts;    /* the memory of `call.to`, until a value takes it */
    ptq_arena scratch;
} stage;

static ptq_tensor gradient_of(const pass *p, const ptq_value *value)
{
    const ptq_tensor *seen = &p->tape.values[value->id].seen;

    return (ptq_tensor){PTQ_F32, seen->shape, seen->layout, .data = p->values[value->id].gradient};
}

static bool wants_gradient(const pass *p, const ptq_value *value)
{
    const ptq_taped_value *taped = &p->tape.values[value->id];

    return taped->varies && ptq_dtypes[taped->seen.type].is_float &&
           ptq_tensor_count(&taped->seen) && !p->values[value->id].is_incomplete;
}

static void drop_gradients(const pass *p, const ptq_values *values)
{
    for (size_t i = 0; i < values->count; i++) {
        if (!values->items[i])
            continue;
        free(p->values[values->items[i]->id].gradient);
        p->values[values->items[i]->id].gradient = NULL;
    }
}

/* The first part becomes the gradient, and `*part` is then NULL. */
static ptq_status add_part(const pass *p, const ptq_value *value, ptq_layout layout, float **part,
                           ptq_error *err)
{
    ptq_tensor sum = gradient_of(p, value);
    const ptq_tensor given = {PTQ_F32, sum.shape, layout, .data = *part};
    float *total = sum.data;

    if (layout != sum.layout && !ptq_layouts_coincide(&sum.shape)) {
        PTQ_TRY_MEMORY(sum.data = malloc(ptq_tensor_bytes(&sum)), err);
        ptq_tensor_copy(&sum, &given);
        free(*part);
        *part = sum.data;
    }
    if (total) {
        p->task->kernels->vector.binary(total, total, *part, ptq_tensor_count(&sum), PTQ_BINARY_ADD,
                                        PTQ_UNBOUNDED);
        return PTQ_OK;
    }
    p->values[value->id].gradient = *part;
    *part = NULL;
    return PTQ_OK;
}

/* All that the node reads, but for the set `spared`, misses a part of its gradient. */
static void mark_incomplete(const pass *p, const ptq_taped_node *step, uint32_t spared)
{
    for (size_t slot = 0; slot < step->reads.count; slot++) {
        const ptq_value *read = step->reads.items[slot];
        const ptq_taped_value *taped = read ? &p->tape.values[read->id] : NULL;

        if (taped && taped->carries && ptq_tensor_count(&taped->seen) &&
            !(step->still & PTQ_INPUT(slot)) &&
            !(spared & PTQ_INPUT(slot) && ptq_dtypes[taped->seen.type].is_float))
            p->values[read->id].is_incomplete = true;
    }
}

static ptq_status visit_values(const pass *p, const ptq_values *values, ptq_arena *scratch,
                               ptq_error *err)
{
    for (size_t i = 0; p->task->watched && i < values->count; i++) {
        const ptq_value *value = values->items[i];
        ptq_tensor tensor;

        if (!value || !p->task->watched[value->id] || !p->values[value->id].gradient ||
            p->values[value->id].is_incomplete)
            continue;

        const ptq_tensor gradient = gradient_of(p, value);
        PTQ_TRY(ptq_tape_read(&p->tape, value, scratch, &tensor, err));
        PTQ_TRY(p->task->visit_value(p->task->user, value, &tensor, &gradient, err));
    }
    return PTQ_OK;
}

static ptq_status take_input(const pass *p, stage *s, size_t slot, ptq_error *err)
{
    const ptq_value *value = s->step->node->inputs.items[slot];
    const ptq_layout_need need = s->step->op->layout;
    ptq_tensor *in = &s->call.in[slot];

    *in = value->constant ? *value->constant : p->tape.values[value->id].seen;
    if (s->step->needed & PTQ_INPUT(slot))
        PTQ_TRY(ptq_tape_read(&p->tape, value, &s->scratch, in, err));
    if (!slot && s->step->node->channels_last)
        return ptq_change_layout(in, PTQ_PLAIN, &s->scratch, err);
    if (need == PTQ_TAKES_ANY_LAYOUT && !s->step->is_table)
        return PTQ_OK;
    return ptq_change_layout(
        in, !slot && need == PTQ_NEEDS_CHANNELS_LAST ? PTQ_CHANNELS_LAST : PTQ_PLAIN, &s->scratch,
        err);
}

/* A plain [N, ..., C] tensor is a channels-last [N, C, ...] one. */
static void move_channel_axis(ptq_tensor *tensor)
{
    const ptq_shape shape = tensor->shape;

    if (shape.rank < 3)
        return;
    for (int axis = 1; axis < shape.rank; axis++)
        tensor->shape.dims[axis] = shape.dims[axis == 1 ? shape.rank - 1 : axis - 1];
    tensor->layout = PTQ_CHANNELS_LAST;
}

static ptq_status prepare_call(const pass *p, stage *s, ptq_error *err)
{
    ptq_node *node = s->step->node;
    const ptq_value *output = ptq_node_output(node, 0);
    const size_t slots = PTQ_MAX(node->inputs.count, (size_t)PTQ_FEWEST_GRADIENT_SLOTS);
    ptq_gradient_call *c = &s->call;

    *c = (ptq_gradient_call){node, p->task->kernels, ptq_program_target(p->task->program),
                             s->step->rule->variant, .scratch = &s->scratch};
    PTQ_NEW(c->in, c->scratch, slots, err);
    PTQ_NEW(c->to, c->scratch, slots, err);
    PTQ_NEW(s->parts, c->scratch, slots, err);
    PTQ_NEW(c->result, c->scratch, node->outputs.count, err);
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (node->inputs.items[slot])
            PTQ_TRY(take_input(p, s, slot, err));
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot])
            c->result[slot] = gradient_of(p, node->outputs.items[slot]);
    if (s->step->rule->reads_output && output && p->tape.kept[output->id])
        PTQ_TRY(ptq_tape_read(&p->tape, output, c->scratch, &c->out, err));
    s->input = c->in[0];
    if (node->channels_last) {
        move_channel_axis(c->in);
        move_channel_axis(c->result);
        move_channel_axis(&c->out);
    }
    return PTQ_OK;
}

static bool shows_passed(const pass *p, const stage *s)
{
    return p->task->visit_layer && p->task->passes_inputs && s->step->is_layer;
}

static ptq_status run_rule(const pass *p, stage *s, ptq_error *err)
{
    const ptq_node *node = s->step->node;
    bool is_wanted = false;

    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];
        const size_t count = ptq_tensor_count(&s->call.in[slot]);

        if (!input || !count || s->step->still & PTQ_INPUT(slot) ||
            !(wants_gradient(p, input) || (!slot && shows_passed(p, s))))
            continue;
        s->call.to[slot] = s->parts[slot] = s->step->rule->overwrites
                                                ? malloc(count * sizeof(float))
                                                : calloc(count, sizeof(float));
        PTQ_TRY_MEMORY(s->parts[slot], err);
        is_wanted = true;
    }
    return is_wanted ? s->step->rule->run(&s->call, err) : PTQ_OK;
}

static ptq_status transpose(ptq_tensor *matrix, ptq_arena *arena, ptq_error *err)
{
    const int64_t rows = matrix->shape.dims[0], columns = matrix->shape.dims[1];
    const void *from = matrix->data;

    matrix->shape = (ptq_shape){2, {columns, rows}};
    PTQ_TRY(ptq_tensor_alloc(matrix, arena, err));
    ptq_copy_strided(matrix->data, &(ptq_strides){{rows, 1}}, from, &(ptq_strides){{1, columns}},
                     &matrix->shape, sizeof(float));
    return PTQ_OK;
}

static ptq_status visit_layer(const pass *p, stage *s, ptq_error *err)
{
    ptq_node *node = s->step->node;
    const ptq_tensor result = gradient_of(p, node->outputs.items[0]);
    ptq_tensor input = s->step->is_table ? s->call.in[1] : s->input, passed = input;

    passed.data = s->call.to[0];
    if (ptq_attr_int(node, "transA", 0) && input.shape.rank == 2) {
        PTQ_TRY(transpose(&input, &s->scratch, err));
        if (shows_passed(p, s))
            PTQ_TRY(transpose(&passed, &s->scratch, err));
    }
    return p->task->visit_layer(
        p->task->user,
        &(ptq_layer_gradient){node, &input, &result, shows_passed(p, s) ? &passed : NULL}, err);
}

static ptq_status hand_on(const pass *p, const stage *s, ptq_error *err)
{
    const ptq_node *node = s->step->node;

    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const ptq_value *input = node->inputs.items[slot];
        const ptq_layout layout = slot ? s->call.in[slot].layout : s->input.layout;

        if (s->parts[slot] && wants_gradient(p, input))
            PTQ_TRY(add_part(p, input, layout,
                             s->call.to[slot] == s->parts[slot]
                                 ? &s->parts[slot]
                                 : &p->values[node->outputs.items[0]->id].gradient,
                             err));
    }
    return PTQ_OK;
}

static ptq_status step_back(const pass *p, stage *s, ptq_error *err)
{
    const ptq_taped_node *step = s->step;
    const ptq_values *outputs = &step->node->outputs;
    const ptq_gradient_rule *rule = step->rule;
    bool arrives = false, is_lost = false;

    PTQ_TRY(visit_values(p, outputs, &s->scratch, err));
    for (size_t slot = 0; slot < outputs->count; slot++) {
        const value_state *state =
            outputs->items[slot] ? &p->values[outputs->items[slot]->id] : NULL;

        if (!state || (!state->gradient && !state->is_incomplete))
            continue;
        arrives = true;
        is_lost |= state->is_incomplete || (slot && !(step->op->traits.flags & PTQ_OP_SPLITS));
    }
    if (!arrives)
        return PTQ_OK;
    if (rule && !is_lost)
        PTQ_TRY(prepare_call(p, s, err));
    if (!rule || is_lost || (rule->covers && !rule->covers(&s->call))) {
        mark_incomplete(p, step, 0);
        return PTQ_OK;
    }
    mark_incomplete(p, step, rule->slots ? rule->slots : PTQ_INPUT(0));
    PTQ_TRY(run_rule(p, s, err));
    if (p->task->visit_layer && (step->is_layer || step->is_table))
        PTQ_TRY(visit_layer(p, s, err));
    return hand_on(p, s, err);
}

static ptq_status seed_output(const pass *p, size_t probe, size_t index, ptq_error *err)
{
    const ptq_value *value = p->task->graph->outputs.items[index];
    const ptq_tensor *output = &ptq_runner_outputs(p->tape.runner)[index];
    const size_t count = ptq_tensor_count(output);

    if (!ptq_dtypes[output->type].is_float)
        return PTQ_OK;

    float *part = malloc(PTQ_MAX(count, 1) * sizeof *part);
    PTQ_TRY_MEMORY(part, err);
    if (count)
        ptq_convert(part, PTQ_F32, output->data, output->type, count);
    p->task->seed(p->task->user, probe, index, &(ptq_tensor){PTQ_F32, output->shape, .data = part});

    const ptq_status status =
        wants_gradient(p, value) ? add_part(p, value, PTQ_PLAIN, &part, err) : PTQ_OK;
    free(part);
    return status;
}

/* The way back has passed the node and all that reads its results. */
static void forget_node(const pass *p, const ptq_node *node)
{
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (node->outputs.items[slot])
            ptq_activations_drop(p->tape.tensors, node->outputs.items[slot]->id);
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (ptq_node_constant(node, slot))
            ptq_tensor_release(ptq_node_constant(node, slot));
}

static ptq_status go_back(const pass *p, bool is_last, ptq_error *err)
{
    ptq_status status = PTQ_OK;
    ptq_arena scratch = {0};

    for (size_t i = p->tape.nodes.count; status == PTQ_OK && i-- > 0;) {
        stage s = {.step = &p->tape.nodes.items[i]};

        status = step_back(p, &s, err);
        for (size_t slot = 0; s.parts && slot < s.step->node->inputs.count; slot++)
            free(s.parts[slot]);
        ptq_arena_free(&s.scratch);
        drop_gradients(p, &s.step->node->outputs);
        if (is_last)
            forget_node(p, s.step->node);
    }
    if (status == PTQ_OK)
        status = visit_values(p, &p->task->graph->inputs, &scratch, err);
    ptq_arena_free(&scratch);
    drop_gradients(p, &p->task->graph->inputs);
    return status;
}

static ptq_status run_both_ways(pass *p, const ptq_tensor *inputs, ptq_error *err)
{
    const size_t probes = PTQ_MAX(p->task->probes, 1);

    PTQ_TRY(ptq_tape_record(&p->tape, p->task, inputs, err));
    PTQ_NEW(p->values, &p->tape.arena, p->task->graph->values.count, err);
    for (size_t probe = 0; probe < probes; probe++) {
        for (size_t i = 0; i < p->task->graph->outputs.count; i++)
            PTQ_TRY(seed_output(p, probe, i, err));
        if (probe + 1 == probes)
            ptq_tape_drop_outputs(&p->tape);
        PTQ_TRY(go_back(p, probe + 1 == probes, err));
    }
    return PTQ_OK;
}

ptq_status ptq_backward_run(const ptq_backward *task, const ptq_tensor *inputs, ptq_error *err)
{
    pass p = {.task = task};
    const ptq_status status = run_both_ways(&p, inputs, err);

    if (p.values)
        drop_gradients(&p, &task->graph->values);
    ptq_tape_free(&p.tape);
    return status;
}
