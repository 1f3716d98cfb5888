#include "quant/walk.h"

#include "exec/fuse.h"
#include "exec/runner.h"
#include "graph/edit.h"
#include "graph/subgraphs.h"
#include "solve/grid.h"

static void round_values(float *to, const float *from, size_t count, float scale, float least,
                         float most)
{
    const float per_scale = 1 / scale;

    for (size_t i = 0; i < count; i++) {
        const float steps = from[i] * per_scale, above = PTQ_MAX(steps, least);

        to[i] = ptq_round_small(PTQ_MIN(above, most)) * scale;
    }
}

static void round_to_type(float *to, const float *from, size_t count, const ptq_qtype *type)
{
    round_values(to, from, count, type->scales[0], (float)(type->min - type->zeros[0]),
                 (float)(type->max - type->zeros[0]));
}

static void round_to_own_range(float *to, const float *from, size_t count)
{
    float min = 0, max = 0;

    for (size_t i = 0; i < count; i++) {
        min = PTQ_MIN(min, from[i]);
        max = PTQ_MAX(max, from[i]);
    }
    round_values(to, from, count, max > min ? (max - min) / 255 : 1, -255, 255);
}

ptq_status ptq_model_walk_input(const ptq_model_walk *walk, size_t stop, ptq_lane lane,
                                size_t sample, ptq_arena *arena, ptq_tensor *input, ptq_error *err)
{
    const ptq_node *node = walk->stops.items[stop].planned;
    const ptq_node_plan *chosen = ptq_plan_of(walk->plan, node);
    const size_t id = node->inputs.items[0]->id;
    const bool rounds = chosen->mode == PTQ_DYNAMIC ||
                        (chosen->mode == PTQ_STATIC && chosen->inputs[0] != walk->rounded_to[id]);

    PTQ_TRY(ptq_shelf_get(walk->shelves[lane][id], sample, arena, input, err));
    if (lane == PTQ_FLOAT_LANE || !rounds || input->type != PTQ_F32)
        return PTQ_OK;

    const float *exact = input->data;
    PTQ_TRY(ptq_tensor_alloc(input, arena, err));
    if (chosen->mode == PTQ_STATIC)
        round_to_type(input->data, exact, ptq_tensor_count(input), chosen->inputs[0]);
    else
        round_to_own_range(input->data, exact, ptq_tensor_count(input));
    return PTQ_OK;
}

/* The nodes between two stops, in one lane. */
typedef struct stretch {
    ptq_model_walk *walk;
    size_t first, last; /* it starts after the stop before the first, and ends at the last */
    ptq_lane lane;
    ptq_arena arena;
    ptq_values inputs, outputs;
    ptq_program *program;
    ptq_runner **runners;
} stretch;

static ptq_status round_result(void *user, const ptq_node *node, const ptq_tensor *outputs,
                               ptq_error *err)
{
    const ptq_model_walk *walk = user;
    const ptq_value *result = ptq_node_output(node, 0);

    (void)err;
    if (result && walk->rounded_to[result->id] && outputs->type == PTQ_F32)
        round_to_type(outputs->data, outputs->data, ptq_tensor_count(outputs),
                      walk->rounded_to[result->id]);
    return PTQ_OK;
}

static ptq_status run_with(const stretch *s, size_t sample, ptq_runner *runner, ptq_arena *scratch,
                           ptq_error *err)
{
    ptq_model_walk *walk = s->walk;
    ptq_shelf *const *shelves = walk->shelves[s->lane];
    const ptq_value *layer_input =
        s->first ? walk->stops.items[s->first - 1].nodes[s->lane]->inputs.items[0] : NULL;
    const bool rounds = s->lane == PTQ_SHADOW_LANE && walk->rounds_results;
    const ptq_tap tap = {round_result, .user = walk};
    ptq_tensor *inputs;

    PTQ_NEW(inputs, scratch, s->inputs.count, err);
    for (size_t i = 0; i < s->inputs.count; i++) {
        if (s->inputs.items[i] == layer_input)
            PTQ_TRY(ptq_model_walk_input(walk, s->first - 1, s->lane, sample, scratch, &inputs[i],
                                         err));
        else
            PTQ_TRY(
                ptq_shelf_get(shelves[s->inputs.items[i]->id], sample, scratch, &inputs[i], err));
    }
    PTQ_TRY(ptq_runner_run(runner, inputs, rounds ? &tap : NULL, err));
    for (size_t i = 0; i < s->outputs.count; i++)
        PTQ_TRY(ptq_shelf_put(shelves[s->outputs.items[i]->id], sample,
                              &ptq_runner_outputs(runner)[i], err));
    return PTQ_OK;
}

static ptq_status run_sample(void *context, size_t sample, size_t worker, ptq_error *err)
{
    const stretch *s = context;
    ptq_arena scratch = {0};

    if (!s->runners[worker])
        PTQ_TRY(ptq_runner_create(s->program, &s->runners[worker], err));
    const ptq_status status = run_with(s, sample, s->runners[worker], &scratch, err);
    ptq_arena_free(&scratch);
    return status;
}

/* Reads whatever is live and used here, and writes whatever is used later. */
static ptq_status find_ends(stretch *s, ptq_error *err)
{
    const ptq_model_walk *walk = s->walk;
    ptq_shelf **shelves = walk->shelves[s->lane];
    const ptq_node *node =
        s->first ? walk->stops.items[s->first - 1].nodes[s->lane] : walk->graphs[s->lane]->first;
    const ptq_node *end =
        s->last < walk->stops.count ? walk->stops.items[s->last].nodes[s->lane] : NULL;
    bool *listed;

    PTQ_NEW(listed, &s->arena, walk->graphs[s->lane]->values.count, err);
    for (; node != end; node = node->next) {
        ptq_values reads;

        PTQ_TRY(ptq_node_reads(node, &s->arena, &reads, err));
        for (size_t i = 0; i < reads.count; i++) {
            ptq_value *input = reads.items[i];

            if (!input || input->constant || listed[input->id] || !shelves[input->id])
                continue;
            listed[input->id] = true;
            PTQ_TRY(ptq_values_add(&s->inputs, &s->arena, input, err));
        }
        for (size_t slot = 0; slot < node->outputs.count; slot++) {
            ptq_value *output = node->outputs.items[slot];

            if (!output || walk->last_stretch[output->id] <= s->last)
                continue;
            listed[output->id] = true;
            PTQ_TRY(ptq_values_add(&s->outputs, &s->arena, output, err));
            PTQ_TRY(ptq_shelf_create(&s->walk->store, &shelves[output->id], err));
        }
    }
    return PTQ_OK;
}

static ptq_status run_stretch(stretch *s, ptq_error *err)
{
    const ptq_model_walk *walk = s->walk;

    PTQ_NEW(s->runners, &s->arena, ptq_pool_size(walk->engine->pool), err);
    PTQ_TRY(find_ends(s, err));
    if (!s->outputs.count)
        return PTQ_OK;

    const ptq_range range = {s->inputs.items, s->outputs.items, s->inputs.count, s->outputs.count,
                             .keeps_layouts = true};
    PTQ_TRY(ptq_program_create(walk->graphs[s->lane], &range, walk->plan->target, walk->engine,
                               &s->program, err));
    return ptq_pool_run(walk->engine->pool, walk->store.samples, run_sample, s, err);
}

static ptq_status take_stretch(ptq_model_walk *walk, ptq_lane lane, size_t stop, ptq_error *err)
{
    stretch s = {walk, walk->next_stop[lane], stop, .lane = lane};
    const ptq_status status = run_stretch(&s, err);

    walk->next_stop[lane] = stop + 1;
    for (size_t i = 0; s.runners && i < ptq_pool_size(walk->engine->pool); i++)
        ptq_runner_free(s.runners[i]);
    for (size_t id = 0; id < walk->plan->graph->values.count; id++)
        if (walk->shelves[lane][id] && walk->last_stretch[id] <= stop) {
            ptq_shelf_free(walk->shelves[lane][id]);
            walk->shelves[lane][id] = NULL;
        }
    ptq_program_free(s.program);
    ptq_arena_free(&s.arena);
    return status;
}

ptq_status ptq_model_walk_to(ptq_model_walk *walk, size_t stop, ptq_error *err)
{
    for (ptq_lane lane = 0; lane < walk->lanes; lane++)
        if (walk->next_stop[lane] <= stop)
            PTQ_TRY(take_stretch(walk, lane, stop, err));
    return PTQ_OK;
}

ptq_status ptq_model_walk_ahead(ptq_model_walk *walk, const ptq_value *value, ptq_error *err)
{
    const size_t stop = walk->next_stop[PTQ_FLOAT_LANE];

    walk->last_stretch[value->id] = PTQ_MAX(walk->last_stretch[value->id], stop + 1);
    return take_stretch(walk, PTQ_FLOAT_LANE, stop, err);
}

bool ptq_model_walk_has_shortcut(const ptq_model_walk *walk)
{
    const ptq_values *values = &walk->plan->graph->values;

    for (size_t id = 0; id < values->count; id++)
        for (size_t i = 0; walk->shelves[PTQ_FLOAT_LANE][id] && i < values->items[id]->uses.count;
             i++)
            if (ptq_node_is(values->items[id]->uses.items[i].node, "Add"))
                return true;
    return false;
}

static ptq_status shelve_inputs(const ptq_model_walk *walk, size_t sample, ptq_arena *scratch,
                                ptq_error *err)
{
    const ptq_values *values = &walk->plan->graph->inputs;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, scratch, values->count, err);
    PTQ_TRY(
        ptq_samples_read(walk->split->samples, walk->split->indices[sample], scratch, inputs, err));
    for (size_t i = 0; walk->padding.count && i < values->count; i++)
        PTQ_TRY(ptq_shelf_put(walk->inputs[i], sample, &inputs[i], err));
    for (size_t i = 0; i < values->count; i++)
        for (ptq_lane lane = 0; lane < walk->lanes; lane++)
            PTQ_TRY(
                ptq_shelf_put(walk->shelves[lane][values->items[i]->id], sample, &inputs[i], err));
    return PTQ_OK;
}

static ptq_status load_sample(void *context, size_t sample, size_t worker, ptq_error *err)
{
    ptq_arena scratch = {0};
    const ptq_status status = shelve_inputs(context, sample, &scratch, err);

    (void)worker;
    ptq_arena_free(&scratch);
    return status;
}

/* Before fusing, while the copies still have the plan's nodes one for one. */
static ptq_status find_stops(ptq_model_walk *walk, ptq_error *err)
{
    const ptq_plan *plan = walk->plan;
    ptq_node *exact = walk->graphs[PTQ_FLOAT_LANE]->first,
             *shadow = walk->graphs[PTQ_SHADOW_LANE]->first;

    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        ptq_layer layer;

        if ((chosen->weights || chosen->mode == PTQ_WEIGHT_ONLY) && chosen->mode != PTQ_TABLE &&
            ptq_layer_find(node, &layer) && !ptq_node_constant(node, 0))
            PTQ_PUSH(walk->stops, &walk->arena, err, (ptq_walk_stop){node, {exact, shadow}});
        /* A node that only moves values may share its input's memory, and changes nothing. */
        if (chosen->mode == PTQ_STATIC && chosen->rule->role != PTQ_SAME_SCALE) {
            const size_t id = ptq_plan_result(plan, node, 0)->id;

            walk->rounded_to[id] = plan->stored[id];
            walk->rounds_results = true;
        }
        exact = exact->next;
        shadow = shadow->next;
    }
    return PTQ_OK;
}

static void find_last_uses(const ptq_model_walk *walk)
{
    size_t index = 0;

    PTQ_EACH_NODE_DEEP (node, walk->graphs[PTQ_FLOAT_LANE]) {
        index +=
            index < walk->stops.count && node == walk->stops.items[index].nodes[PTQ_FLOAT_LANE];
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (node->inputs.items[slot])
                walk->last_stretch[node->inputs.items[slot]->id] = index;
    }
}

ptq_status ptq_model_walk_start(ptq_model_walk *walk, const ptq_plan *plan, const ptq_split *split,
                                const ptq_engine *engine, ptq_error *err)
{
    const ptq_graph *graph = plan->graph;

    walk->plan = plan;
    walk->engine = engine;
    walk->split = split;
    walk->store.samples = split->fitted + split->held;
    walk->store.cap = (size_t)plan->options->memory_mib << 20;
    PTQ_NEW(walk->last_stretch, &walk->arena, graph->values.count, err);
    PTQ_NEW(walk->rounded_to, &walk->arena, graph->values.count, err);
    for (ptq_lane lane = 0; lane < PTQ_LANES; lane++)
        PTQ_TRY(ptq_graph_copy(graph, &walk->arena, &walk->graphs[lane], err));
    for (ptq_lane lane = 0; lane < walk->lanes; lane++) {
        PTQ_NEW(walk->shelves[lane], &walk->arena, graph->values.count, err);
        for (size_t i = 0; i < graph->inputs.count; i++)
            PTQ_TRY(ptq_shelf_create(&walk->store, &walk->shelves[lane][graph->inputs.items[i]->id],
                                     err));
    }
    PTQ_TRY(ptq_padding_find(graph, &walk->arena, &walk->padding, err));
    PTQ_NEW(walk->inputs, &walk->arena, graph->inputs.count, err);
    for (size_t i = 0; walk->padding.count && i < graph->inputs.count; i++)
        PTQ_TRY(ptq_shelf_create(&walk->store, &walk->inputs[i], err));
    PTQ_TRY(find_stops(walk, err));
    for (ptq_lane lane = 0; lane < walk->lanes; lane++)
        PTQ_TRY(ptq_fuse_clamps(walk->graphs[lane], err));
    find_last_uses(walk);
    return ptq_pool_run(engine->pool, walk->store.samples, load_sample, walk, err);
}

void ptq_model_walk_free(ptq_model_walk *walk)
{
    for (ptq_lane lane = 0; lane < walk->lanes; lane++)
        for (size_t id = 0; walk->shelves[lane] && id < walk->plan->graph->values.count; id++)
            ptq_shelf_free(walk->shelves[lane][id]);
    for (size_t i = 0; walk->inputs && i < walk->plan->graph->inputs.count; i++)
        ptq_shelf_free(walk->inputs[i]);
    ptq_arena_free(&walk->arena);
}
