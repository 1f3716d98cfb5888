#include "methods/sequential/layer_pass.h"

#include "base/pointer_map.h"
#include "config/memory.h"
#include "exec/fuse.h"
#include "exec/runner.h"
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

/* The sample's number with its bits reversed, as a fraction. It joins at any share above that. */
static double turn_of(const ptq_layer_pass *pass, size_t sample)
{
    size_t number = sample < pass->split->fitted ? sample : sample - pass->split->fitted;
    double turn = 0;

    for (size_t bit = 2; number; number /= 2, bit *= 2)
        turn += (double)(number % 2) / (double)bit;
    return turn;
}

bool ptq_layer_pass_has_sample(const ptq_layer_pass *pass, size_t sample)
{
    return turn_of(pass, sample) < pass->share;
}

/* The type of 8 bits in which all its readers take the value, if the pass compresses such. */
static const ptq_qtype *compressed_type(const ptq_layer_pass *pass, size_t id)
{
    const ptq_node *reader = ptq_sole_consumer(pass->plan->graph->values.items[id]);
    const ptq_qtype *type = pass->plan->stored[id];

    if (!type && reader && ptq_layer_use(reader) && reader->inputs.items[0]->id == id &&
        ptq_plan_of(pass->plan, reader)->mode == PTQ_STATIC)
        type = ptq_plan_of(pass->plan, reader)->inputs[0];
    return pass->is_light && type && ptq_dtypes[type->storage].bits == 8 ? type : NULL;
}

static ptq_coding coding_of(const ptq_qtype *type)
{
    return (ptq_coding){type->scales[0], type->zeros[0] - (int32_t)type->min,
                        .max = (uint8_t)(type->max - type->min)};
}

static void fake_quantize(const ptq_layer_pass *pass, float *to, const float *from, size_t count,
                          const ptq_qtype *type)
{
    const ptq_vector_kernels *kernels = &pass->engine->kernels.vector;
    const ptq_coding coding = coding_of(type);
    uint8_t codes[2048];

    if (ptq_dtypes[type->storage].bits != 8) {
        ptq_fake_quantize_values(to, from, count, type);
        return;
    }
    for (size_t done = 0; done < count; done += sizeof codes) {
        const size_t piece = PTQ_MIN(count - done, sizeof codes);

        kernels->quantize_by(codes, from + done, piece, 1 / coding.scale, &coding);
        kernels->dequantize(to + done, codes, piece, &coding);
    }
}

static ptq_status make_live(ptq_layer_pass *pass, ptq_model_copy copy, size_t id, ptq_error *err)
{
    const ptq_qtype *type = compressed_type(pass, id);

    if (pass->activations[copy][id])
        return PTQ_OK;
    PTQ_PUSH(pass->live[copy], &pass->arena, err, id);
    PTQ_TRY(ptq_activations_create(&pass->store, &pass->activations[copy][id], err));
    /* The float copy's 16 bits span a sample's range, which its padding must not widen. */
    if (!type || (copy == PTQ_FLOAT_COPY && pass->padding.count))
        return PTQ_OK;

    const ptq_coding coding = coding_of(type);
    ptq_activations_compress(pass->activations[copy][id], &pass->engine->kernels.vector,
                             copy == PTQ_FAKE_QUANT_COPY ? &coding : NULL);
    return PTQ_OK;
}

static ptq_status make_inputs_live(ptq_layer_pass *pass, ptq_model_copy copy, ptq_error *err)
{
    const ptq_values *inputs = &pass->plan->graph->inputs;

    for (size_t i = 0; i < inputs->count; i++)
        PTQ_TRY(make_live(pass, copy, inputs->items[i]->id, err));
    return PTQ_OK;
}

/* In the fake-quantized copy: whether the layer rounds what the node before it has made. */
static bool rounds_input(const ptq_layer_pass *pass, size_t index)
{
    const ptq_node *node = pass->layers.items[index].planned;
    const ptq_node_plan *chosen = ptq_plan_of(pass->plan, node);

    return chosen->mode == PTQ_DYNAMIC || chosen->input.type ||
           (chosen->mode == PTQ_STATIC &&
            chosen->inputs[0] != pass->rounded_to[node->inputs.items[0]->id]);
}

ptq_status ptq_layer_pass_input(const ptq_layer_pass *pass, size_t index, ptq_model_copy copy,
                                size_t sample, ptq_arena *arena, ptq_tensor *input, ptq_error *err)
{
    const ptq_node *node = pass->layers.items[index].planned;
    const ptq_node_plan *chosen = ptq_plan_of(pass->plan, node);
    const size_t id = node->inputs.items[0]->id;
    float *rounded;

    PTQ_TRY(ptq_activations_get(pass->activations[copy][id], sample, arena, input, err));
    if (copy == PTQ_FLOAT_COPY || !rounds_input(pass, index) || input->type != PTQ_F32 ||
        (chosen->mode == PTQ_STATIC && chosen->inputs[0] == compressed_type(pass, id)))
        return PTQ_OK;

    const size_t count = ptq_tensor_count(input);
    PTQ_RESERVE(rounded, arena, count, err);
    if (chosen->mode == PTQ_STATIC)
        fake_quantize(pass, rounded, input->data, count, chosen->inputs[0]);
    else if (chosen->input.type)
        ptq_round_input(&chosen->input, input->data, count,
                        (size_t)input->shape.dims[input->shape.rank - 1], rounded);
    else
        round_to_own_range(rounded, input->data, count);
    input->data = rounded;
    return PTQ_OK;
}

/* The nodes between two layers, in one copy. */
typedef struct segment {
    ptq_model_copy copy;
    size_t first, last; /* from layer `first - 1` to just before layer `last` */
    const ptq_node *last_node;
    ptq_values inputs, outputs;
    ptq_program *program; /* NULL without outputs */
    ptq_runner **runners;
} segment;

/* Segments that each of some samples takes in turn. */
typedef struct route {
    ptq_layer_pass *pass;
    double least_turn; /* of those samples, which the pass has */
    bool reads_samples;
    PTQ_LIST(segment) segments;
    ptq_arena arena;
} route;

static ptq_status round_result(void *user, const ptq_node *node, const ptq_tensor *outputs,
                               ptq_error *err)
{
    const ptq_layer_pass *pass = user;
    const ptq_value *result = ptq_node_output(node, 0);

    (void)err;
    if (result && pass->rounded_to[result->id] && outputs->type == PTQ_F32)
        fake_quantize(pass, outputs->data, outputs->data, ptq_tensor_count(outputs),
                      pass->rounded_to[result->id]);
    return PTQ_OK;
}

static ptq_status run_segment(ptq_layer_pass *pass, const segment *s, size_t sample, size_t worker,
                              ptq_arena *scratch, ptq_error *err)
{
    ptq_activations *const *activations = pass->activations[s->copy];
    const ptq_value *layer_input =
        s->first ? pass->layers.items[s->first - 1].nodes[s->copy]->inputs.items[0] : NULL;
    const ptq_tap tap = {round_result, .user = pass};
    ptq_runner **runner = &s->runners[worker];
    ptq_tensor *inputs;

    if (!*runner) {
        PTQ_TRY(ptq_runner_create(s->program, runner, err));
        ptq_runner_narrow_taps(*runner, pass->is_rounded);
    }
    PTQ_NEW(inputs, scratch, s->inputs.count, err);
    for (size_t i = 0; i < s->inputs.count; i++) {
        if (s->inputs.items[i] == layer_input)
            PTQ_TRY(ptq_layer_pass_input(pass, s->first - 1, s->copy, sample, scratch, &inputs[i],
                                         err));
        else
            PTQ_TRY(ptq_activations_get(activations[s->inputs.items[i]->id], sample, scratch,
                                        &inputs[i], err));
    }
    PTQ_TRY(ptq_runner_run(*runner, inputs, s->copy == PTQ_FAKE_QUANT_COPY ? &tap : NULL, err));
    for (size_t i = 0; i < s->outputs.count; i++)
        PTQ_TRY(ptq_activations_put(activations[s->outputs.items[i]->id], sample,
                                    &ptq_runner_outputs(*runner)[i], err));
    for (size_t i = 0; i < s->inputs.count; i++)
        if (pass->last_segment[s->inputs.items[i]->id] <= s->last)
            ptq_activations_drop(activations[s->inputs.items[i]->id], sample);
    return PTQ_OK;
}

static ptq_status store_inputs(const ptq_layer_pass *pass, size_t sample, ptq_arena *scratch,
                               ptq_error *err)
{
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

static ptq_status run_sample(void *context, size_t sample, size_t worker, ptq_error *err)
{
    const route *r = context;
    ptq_arena scratch = {0};

    if (!ptq_layer_pass_has_sample(r->pass, sample) || turn_of(r->pass, sample) < r->least_turn)
        return PTQ_OK;

    ptq_status status = r->reads_samples ? store_inputs(r->pass, sample, &scratch, err) : PTQ_OK;
    for (size_t i = 0; status == PTQ_OK && i < r->segments.count; i++) {
        ptq_arena_free(&scratch);
        if (r->segments.items[i].program)
            status = run_segment(r->pass, &r->segments.items[i], sample, worker, &scratch, err);
    }
    ptq_arena_free(&scratch);
    return status;
}

/* Reads whatever is live and used here, and writes whatever is used later. */
static ptq_status find_ends(route *r, segment *s, ptq_error *err)
{
    ptq_layer_pass *pass = r->pass;
    const ptq_node *node =
        s->first ? pass->layers.items[s->first - 1].nodes[s->copy] : pass->graphs[s->copy]->first;
    const ptq_node *end =
        s->last < pass->layers.count ? pass->layers.items[s->last].nodes[s->copy] : NULL;
    ptq_pointer_map listed = {0};

    for (; node != end; node = node->next) {
        ptq_values reads;

        s->last_node = node;
        PTQ_TRY(ptq_node_reads(node, &r->arena, &reads, err));
        for (size_t i = 0; i < reads.count; i++) {
            ptq_value *input = reads.items[i];

            if (!input || input->constant || ptq_pointer_map_get(&listed, input) ||
                !pass->activations[s->copy][input->id])
                continue;
            PTQ_TRY(ptq_pointer_map_set(&listed, &r->arena, input, input, err));
            PTQ_TRY(ptq_values_add(&s->inputs, &r->arena, input, err));
        }
        for (size_t slot = 0; slot < node->outputs.count; slot++) {
            ptq_value *output = node->outputs.items[slot];

            if (!output || pass->last_segment[output->id] <= s->last)
                continue;
            PTQ_TRY(ptq_pointer_map_set(&listed, &r->arena, output, output, err));
            PTQ_TRY(ptq_values_add(&s->outputs, &r->arena, output, err));
            PTQ_TRY(make_live(pass, s->copy, output->id, err));
        }
    }
    return PTQ_OK;
}

static ptq_status add_segment(route *r, ptq_model_copy copy, size_t first, size_t last,
                              ptq_error *err)
{
    const ptq_layer_pass *pass = r->pass;

    PTQ_PUSH(r->segments, &r->arena, err, (segment){copy, first, .last = last});

    segment *s = &r->segments.items[r->segments.count - 1];
    PTQ_NEW(s->runners, &r->arena, ptq_pool_size(pass->engine->pool), err);
    PTQ_TRY(find_ends(r, s, err));
    if (!s->outputs.count)
        return PTQ_OK;

    const ptq_range range = {s->inputs.items,  s->outputs.items,      s->inputs.count,
                             s->outputs.count, .keeps_layouts = true, s->last_node};
    return ptq_program_create(pass->graphs[copy], &range, pass->plan->target, pass->engine,
                              &s->program, err);
}

static void free_dead_values(ptq_layer_pass *pass, ptq_model_copy copy)
{
    size_t *ids = pass->live[copy].items, kept = 0;

    for (size_t i = 0; i < pass->live[copy].count; i++)
        if (pass->last_segment[ids[i]] < pass->next_layer[copy]) {
            ptq_activations_free(pass->activations[copy][ids[i]]);
            pass->activations[copy][ids[i]] = NULL;
        } else {
            ids[kept++] = ids[i];
        }
    pass->live[copy].count = kept;
}

/* Runs the route, if `status` says that it was made, and frees it and all that is no longer live.
 */
static ptq_status take_route(route *r, ptq_status status, ptq_error *err)
{
    ptq_layer_pass *pass = r->pass;

    if (status == PTQ_OK)
        status = ptq_pool_run(pass->engine->pool, pass->store.samples, run_sample, r, err);
    for (const segment *s = r->segments.items; s < r->segments.items + r->segments.count; s++) {
        for (size_t i = 0; s->runners && i < ptq_pool_size(pass->engine->pool); i++)
            ptq_runner_free(s->runners[i]);
        ptq_program_free(s->program);
    }
    for (ptq_model_copy copy = 0; copy < pass->copies; copy++)
        free_dead_values(pass, copy);
    ptq_arena_free(&r->arena);
    return status;
}

static ptq_status take_segment(ptq_layer_pass *pass, ptq_model_copy copy, size_t index,
                               ptq_error *err)
{
    const size_t first = pass->next_layer[copy];
    route r = {.pass = pass};

    pass->next_layer[copy] = index + 1;
    return take_route(&r, add_segment(&r, copy, first, index, err), err);
}

/* A segment rounds its first layer's input and no other's, and all its nodes see that. */
static bool starts_segment(const ptq_layer_pass *pass, size_t first, size_t index)
{
    const ptq_node *opening = first ? pass->layers.items[first - 1].planned : NULL;

    return rounds_input(pass, index) || (opening && rounds_input(pass, first - 1) &&
                                         pass->last_segment[opening->inputs.items[0]->id] > index);
}

/* From the model's inputs to where the copy is, in as few segments as can be. */
static ptq_status add_segments_so_far(route *r, ptq_model_copy copy, ptq_error *err)
{
    ptq_layer_pass *pass = r->pass;

    PTQ_TRY(make_inputs_live(pass, copy, err));
    for (size_t index = 0, first = 0; index < pass->next_layer[copy]; index++)
        if (index + 1 == pass->next_layer[copy] ||
            (copy == PTQ_FAKE_QUANT_COPY && starts_segment(pass, first, index))) {
            PTQ_TRY(add_segment(r, copy, first, index, err));
            first = index + 1;
        }
    return PTQ_OK;
}

ptq_status ptq_layer_pass_admit(ptq_layer_pass *pass, double share, ptq_error *err)
{
    route r = {pass, pass->share, .reads_samples = true};
    ptq_status status = PTQ_OK;

    if (share <= pass->share)
        return PTQ_OK;
    pass->share = share;
    for (ptq_model_copy copy = 0; status == PTQ_OK && copy < pass->copies; copy++)
        status = add_segments_so_far(&r, copy, err);
    return take_route(&r, status, err);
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
    for (size_t i = 0; i < pass->live[PTQ_FLOAT_COPY].count; i++) {
        const ptq_value *value =
            pass->plan->graph->values.items[pass->live[PTQ_FLOAT_COPY].items[i]];

        for (size_t use = 0; use < value->uses.count; use++)
            if (ptq_node_operation(value->uses.items[use].node) == PTQ_ADDITION)
                return true;
    }
    return false;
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
            pass->is_rounded[id] = plan->stored[id];
        }
        exact = exact->next;
        fake_quant = fake_quant->next;
    }
    return PTQ_OK;
}

/* A light pass never goes ahead, so it needs only what some layer's input depends on. */
static ptq_status find_last_uses(ptq_layer_pass *pass, ptq_error *err)
{
    size_t index = pass->layers.count;
    bool *is_read;

    PTQ_NEW(is_read, &pass->arena, pass->plan->graph->values.count, err);
    for (const ptq_node *node = pass->graphs[PTQ_FLOAT_COPY]->last; node; node = node->previous) {
        const bool is_layer = index && node == pass->layers.items[index - 1].nodes[PTQ_FLOAT_COPY];
        bool is_needed = !pass->is_light || is_layer;
        ptq_values reads;

        for (size_t slot = 0; slot < node->outputs.count; slot++)
            is_needed |= node->outputs.items[slot] && is_read[node->outputs.items[slot]->id];
        PTQ_TRY(ptq_node_reads(node, &pass->arena, &reads, err));
        for (size_t i = 0; is_needed && i < reads.count; i++)
            if (reads.items[i] && !is_read[reads.items[i]->id]) {
                is_read[reads.items[i]->id] = true;
                pass->last_segment[reads.items[i]->id] = index;
            }
        index -= is_layer;
    }
    return PTQ_OK;
}

ptq_status ptq_layer_pass_start(ptq_layer_pass *pass, const ptq_plan *plan, const ptq_split *split,
                                const ptq_engine *engine, ptq_error *err)
{
    const ptq_graph *graph = plan->graph;

    pass->plan = plan;
    pass->engine = engine;
    pass->split = split;
    pass->store.samples = split->fitted + split->held;
    pass->store.cap = ptq_plan_memory(plan).activations;
    PTQ_NEW(pass->last_segment, &pass->arena, graph->values.count, err);
    PTQ_NEW(pass->is_rounded, &pass->arena, graph->values.count, err);
    PTQ_NEW(pass->rounded_to, &pass->arena, graph->values.count, err);
    PTQ_TRY(ptq_padding_find(graph, &pass->arena, &pass->padding, err));
    for (ptq_model_copy copy = 0; copy < PTQ_COPIES; copy++)
        PTQ_TRY(ptq_graph_copy(graph, &pass->arena, &pass->graphs[copy], err));
    for (ptq_model_copy copy = 0; copy < pass->copies; copy++) {
        PTQ_NEW(pass->activations[copy], &pass->arena, graph->values.count, err);
        PTQ_TRY(make_inputs_live(pass, copy, err));
    }
    PTQ_NEW(pass->inputs, &pass->arena, graph->inputs.count, err);
    for (size_t i = 0; pass->padding.count && i < graph->inputs.count; i++)
        PTQ_TRY(ptq_activations_create(&pass->store, &pass->inputs[i], err));
    PTQ_TRY(find_layers(pass, err));
    for (ptq_model_copy copy = 0; copy < pass->copies; copy++)
        PTQ_TRY(ptq_fuse_clamps(pass->graphs[copy], err));
    PTQ_TRY(find_last_uses(pass, err));
    return pass->is_light ? PTQ_OK : ptq_layer_pass_admit(pass, 1, err);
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
