#include "methods/sequential/layer_pass.h"

#include "exec/fuse.h"
#include "exec/runner.h"
#include "exec/tasks.h"
#include "graph/edit.h"
#include "graph/subgraphs.h"
#include "ops/transformer/experts.h"
#include "storage/codes.h"

static void round_to_own_range(float *to, const float *from, size_t count)
{
    float min = 0, max = 0;

    for (size_t i = 0; i < count; i++) {
        min = PTQ_MIN(min, from[i]);
        max = PTQ_MAX(max, from[i]);
    }
    ptq_round_to_steps(to, from, count, max > min ? (max - min) / 255 : 1, -255, 255);
}

ptq_status ptq_layer_pass_input(const ptq_layer_pass *pass, size_t index, ptq_model_copy copy,
                                size_t sample, ptq_arena *arena, ptq_tensor *input, ptq_error *err)
{
    const ptq_node *node = pass->layers.items[index].planned;
    const ptq_node_plan *chosen = ptq_plan_of(pass->plan, node);
    const size_t id = node->inputs.items[0]->id;
    const bool rounds = chosen->mode == PTQ_DYNAMIC || chosen->input.type ||
                        (chosen->mode == PTQ_STATIC && chosen->inputs[0] != pass->rounded_to[id]);

    PTQ_TRY(ptq_activations_get(pass->activations[copy][id], sample, arena, input, err));
    if (copy == PTQ_FLOAT_COPY || !rounds || input->type != PTQ_F32)
        return PTQ_OK;

    const float *exact = input->data;
    PTQ_TRY(ptq_tensor_alloc(input, arena, err));
    if (chosen->mode == PTQ_STATIC)
        ptq_fake_quantize_values(input->data, exact, ptq_tensor_count(input), chosen->inputs[0]);
    else if (chosen->input.type)
        ptq_round_input(&chosen->input, exact, ptq_tensor_count(input),
                        (size_t)input->shape.dims[input->shape.rank - 1], input->data);
    else
        round_to_own_range(input->data, exact, ptq_tensor_count(input));
    return PTQ_OK;
}

/* The nodes between two layers, in one copy. */
typedef struct segment {
    ptq_layer_pass *pass;
    size_t first, last; /* from layer `first - 1` to just before layer `last` */
    ptq_model_copy copy;
    ptq_arena arena;
    ptq_values inputs, outputs;
    ptq_program *program;
    ptq_runner **runners;
} segment;

static ptq_status round_result(void *user, const ptq_node *node, const ptq_tensor *outputs,
                               ptq_error *err)
{
    const ptq_layer_pass *pass = user;
    const ptq_value *result = ptq_node_output(node, 0);

    (void)err;
    if (result && pass->rounded_to[result->id] && outputs->type == PTQ_F32)
        ptq_fake_quantize_values(outputs->data, outputs->data, ptq_tensor_count(outputs),
                                 pass->rounded_to[result->id]);
    return PTQ_OK;
}

static ptq_status run_with(const segment *s, size_t sample, ptq_runner *runner, ptq_arena *scratch,
                           ptq_error *err)
{
    ptq_layer_pass *pass = s->pass;
    ptq_activations *const *activations = pass->activations[s->copy];
    const ptq_value *layer_input =
        s->first ? pass->layers.items[s->first - 1].nodes[s->copy]->inputs.items[0] : NULL;
    const bool rounds = s->copy == PTQ_FAKE_QUANT_COPY && pass->rounds_results;
    const ptq_tap tap = {round_result, .user = pass};
    ptq_tensor *inputs;

    PTQ_NEW(inputs, scratch, s->inputs.count, err);
    for (size_t i = 0; i < s->inputs.count; i++) {
        if (s->inputs.items[i] == layer_input)
            PTQ_TRY(ptq_layer_pass_input(pass, s->first - 1, s->copy, sample, scratch, &inputs[i],
                                         err));
        else
            PTQ_TRY(ptq_activations_get(activations[s->inputs.items[i]->id], sample, scratch,
                                        &inputs[i], err));
    }
    PTQ_TRY(ptq_runner_run(runner, inputs, rounds ? &tap : NULL, err));
    for (size_t i = 0; i < s->outputs.count; i++)
        PTQ_TRY(ptq_activations_put(activations[s->outputs.items[i]->id], sample,
                                    &ptq_runner_outputs(runner)[i], err));
    return PTQ_OK;
}

static ptq_status run_sample(void *context, size_t sample, size_t worker, ptq_error *err)
{
    const segment *s = context;
    ptq_arena scratch = {0};

    if (!s->runners[worker])
        PTQ_TRY(ptq_runner_create(s->program, &s->runners[worker], err));
    const ptq_status status = run_with(s, sample, s->runners[worker], &scratch, err);
    ptq_arena_free(&scratch);
    return status;
}

/* Reads whatever is live and used here, and writes whatever is used later. */
static ptq_status find_ends(segment *s, ptq_error *err)
{
    const ptq_layer_pass *pass = s->pass;
    ptq_activations **activations = pass->activations[s->copy];
    const ptq_node *node =
        s->first ? pass->layers.items[s->first - 1].nodes[s->copy] : pass->graphs[s->copy]->first;
    const ptq_node *end =
        s->last < pass->layers.count ? pass->layers.items[s->last].nodes[s->copy] : NULL;
    bool *listed;

    PTQ_NEW(listed, &s->arena, pass->graphs[s->copy]->values.count, err);
    for (; node != end; node = node->next) {
        ptq_values reads;

        PTQ_TRY(ptq_node_reads(node, &s->arena, &reads, err));
        for (size_t i = 0; i < reads.count; i++) {
            ptq_value *input = reads.items[i];

            if (!input || input->constant || listed[input->id] || !activations[input->id])
                continue;
            listed[input->id] = true;
            PTQ_TRY(ptq_values_add(&s->inputs, &s->arena, input, err));
        }
        for (size_t slot = 0; slot < node->outputs.count; slot++) {
            ptq_value *output = node->outputs.items[slot];

            if (!output || pass->last_segment[output->id] <= s->last)
                continue;
            listed[output->id] = true;
            PTQ_TRY(ptq_values_add(&s->outputs, &s->arena, output, err));
            PTQ_TRY(ptq_activations_create(&s->pass->store, &activations[output->id], err));
        }
    }
    return PTQ_OK;
}

static ptq_status run_segment(segment *s, ptq_error *err)
{
    const ptq_layer_pass *pass = s->pass;

    PTQ_NEW(s->runners, &s->arena, ptq_pool_size(pass->engine->pool), err);
    PTQ_TRY(find_ends(s, err));
    if (!s->outputs.count)
        return PTQ_OK;

    const ptq_range range = {s->inputs.items, s->outputs.items, s->inputs.count, s->outputs.count,
                             .keeps_layouts = true};
    PTQ_TRY(ptq_program_create(pass->graphs[s->copy], &range, pass->plan->target, pass->engine,
                               &s->program, err));
    return ptq_pool_run(pass->engine->pool, pass->store.samples, run_sample, s, err);
}

static ptq_status take_segment(ptq_layer_pass *pass, ptq_model_copy copy, size_t index,
                               ptq_error *err)
{
    segment s = {pass, pass->next_layer[copy], index, .copy = copy};
    const ptq_status status = run_segment(&s, err);

    pass->next_layer[copy] = index + 1;
    for (size_t i = 0; s.runners && i < ptq_pool_size(pass->engine->pool); i++)
        ptq_runner_free(s.runners[i]);
    for (size_t id = 0; id < pass->plan->graph->values.count; id++)
        if (pass->activations[copy][id] && pass->last_segment[id] <= index) {
            ptq_activations_free(pass->activations[copy][id]);
            pass->activations[copy][id] = NULL;
        }
    ptq_program_free(s.program);
    ptq_arena_free(&s.arena);
    return status;
}

ptq_status ptq_layer_pass_to(ptq_layer_pass *pass, size_t index, ptq_error *err)
{
    for (ptq_model_copy copy = 0; copy < pass->copies; copy++)
        if (pass->next_layer[copy] <= index)
            PTQ_TRY(take_segment(pass, copy, index, err));
    return PTQ_OK;
}

ptq_status ptq_layer_pass_ahead(ptq_layer_pass *pass, const ptq_value *value, ptq_error *err)
{
    const size_t index = pass->next_layer[PTQ_FLOAT_COPY];

    pass->last_segment[value->id] = PTQ_MAX(pass->last_segment[value->id], index + 1);
    return take_segment(pass, PTQ_FLOAT_COPY, index, err);
}

bool ptq_layer_pass_has_shortcut(const ptq_layer_pass *pass)
{
    const ptq_values *values = &pass->plan->graph->values;

    for (size_t id = 0; id < values->count; id++)
        for (size_t i = 0;
             pass->activations[PTQ_FLOAT_COPY][id] && i < values->items[id]->uses.count; i++)
            if (ptq_node_operation(values->items[id]->uses.items[i].node) == PTQ_ADDITION)
                return true;
    return false;
}

static ptq_status store_inputs(const void *context, size_t sample, ptq_arena *scratch,
                               ptq_error *err)
{
    const ptq_layer_pass *pass = context;
    const ptq_values *values = &pass->plan->graph->inputs;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, scratch, values->count, err);
    PTQ_TRY(
        ptq_samples_read(pass->split->samples, pass->split->indices[sample], scratch, inputs, err));
    for (size_t i = 0; pass->padding.count && i < values->count; i++)
        PTQ_TRY(ptq_activations_put(pass->inputs[i], sample, &inputs[i], err));
    for (size_t i = 0; i < values->count; i++)
        for (ptq_model_copy copy = 0; copy < pass->copies; copy++)
            PTQ_TRY(ptq_activations_put(pass->activations[copy][values->items[i]->id], sample,
                                        &inputs[i], err));
    return PTQ_OK;
}

/* Before fusing, while the copies still have the plan's nodes one for one. */
static ptq_status find_layers(ptq_layer_pass *pass, ptq_error *err)
{
    const ptq_plan *plan = pass->plan;
    ptq_node *exact = pass->graphs[PTQ_FLOAT_COPY]->first,
             *fake_quant = pass->graphs[PTQ_FAKE_QUANT_COPY]->first;

    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        ptq_layer layer;

        const bool is_wanted = chosen->mode == PTQ_TABLE
                                   ? pass->takes_head
                                   : chosen->weights || chosen->mode == PTQ_WEIGHT_ONLY;
        if ((ptq_node_is_router(node) || (is_wanted && !ptq_dispatch_before(node))) &&
            ptq_layer_find(node, &layer) && !ptq_node_constant(node, 0))
            PTQ_PUSH(pass->layers, &pass->arena, err,
                     (ptq_pass_layer){node, .nodes = {exact, fake_quant}});
        /* A node that only moves values may share its input's memory, and changes nothing. */
        if (chosen->mode == PTQ_STATIC && chosen->rule->role != PTQ_SAME_SCALE) {
            const size_t id = ptq_plan_result(plan, node, 0)->id;

            pass->rounded_to[id] = plan->stored[id];
            pass->rounds_results = true;
        }
        exact = exact->next;
        fake_quant = fake_quant->next;
    }
    return PTQ_OK;
}

static void find_last_uses(const ptq_layer_pass *pass)
{
    size_t index = 0;

    PTQ_EACH_NODE_DEEP (node, pass->graphs[PTQ_FLOAT_COPY]) {
        index +=
            index < pass->layers.count && node == pass->layers.items[index].nodes[PTQ_FLOAT_COPY];
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (node->inputs.items[slot])
                pass->last_segment[node->inputs.items[slot]->id] = index;
    }
}

ptq_status ptq_layer_pass_start(ptq_layer_pass *pass, const ptq_plan *plan, const ptq_split *split,
                                const ptq_engine *engine, ptq_error *err)
{
    const ptq_graph *graph = plan->graph;

    pass->plan = plan;
    pass->engine = engine;
    pass->split = split;
    pass->store.samples = split->fitted + split->held;
    pass->store.cap = (size_t)plan->options->memory_mib << 20;
    PTQ_NEW(pass->last_segment, &pass->arena, graph->values.count, err);
    PTQ_NEW(pass->rounded_to, &pass->arena, graph->values.count, err);
    for (ptq_model_copy copy = 0; copy < PTQ_COPIES; copy++)
        PTQ_TRY(ptq_graph_copy(graph, &pass->arena, &pass->graphs[copy], err));
    for (ptq_model_copy copy = 0; copy < pass->copies; copy++) {
        PTQ_NEW(pass->activations[copy], &pass->arena, graph->values.count, err);
        for (size_t i = 0; i < graph->inputs.count; i++)
            PTQ_TRY(ptq_activations_create(
                &pass->store, &pass->activations[copy][graph->inputs.items[i]->id], err));
    }
    PTQ_TRY(ptq_padding_find(graph, &pass->arena, &pass->padding, err));
    PTQ_NEW(pass->inputs, &pass->arena, graph->inputs.count, err);
    for (size_t i = 0; pass->padding.count && i < graph->inputs.count; i++)
        PTQ_TRY(ptq_activations_create(&pass->store, &pass->inputs[i], err));
    PTQ_TRY(find_layers(pass, err));
    for (ptq_model_copy copy = 0; copy < pass->copies; copy++)
        PTQ_TRY(ptq_fuse_clamps(pass->graphs[copy], err));
    find_last_uses(pass);
    return ptq_run_tasks(engine->pool, pass->store.samples, (ptq_tasks){store_inputs, pass}, err);
}

void ptq_layer_pass_free(ptq_layer_pass *pass)
{
    for (ptq_model_copy copy = 0; copy < pass->copies; copy++)
        for (size_t id = 0; pass->activations[copy] && id < pass->plan->graph->values.count; id++)
            ptq_activations_free(pass->activations[copy][id]);
    for (size_t i = 0; pass->inputs && i < pass->plan->graph->inputs.count; i++)
        ptq_activations_free(pass->inputs[i]);
    ptq_arena_free(&pass->arena);
}
