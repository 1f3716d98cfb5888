#include "search/parts.h"

#include "check/ports.h"
#include "check/stored.h"
#include "graph/qdq.h"
#include "graph/subgraphs.h"
#include "ops/layer.h"
#include "ops/table.h"
#include "plan/cost.h"

typedef struct cutter {
    const ptq_trial *trial;
    const ptq_target *target;
    const ptq_engine *engine;
    ptq_arena *arena;
    ptq_run_sizes float_seen, quantized_seen;
    ptq_counterpart *counterparts; /* by id in the quantized graph */
    size_t *visited;               /* likewise: the last layer to reach it, from 1 */
    bool lengths_differ;           /* the data decides them, and the two runs came to others */
} cutter;

/* A name alone proves nothing: the two must also have been seen with one shape, and in types of
 * which one can be made from the other. */
static void pair(const cutter *c, ptq_value *value, const ptq_value *original,
                 const ptq_qtype *type)
{
    const ptq_tensor *ours = &c->quantized_seen.of[value->id];
    const ptq_tensor *theirs = original ? &c->float_seen.of[original->id] : NULL;

    if (!theirs || !ours->type || ours->shape.rank != theirs->shape.rank ||
        !(c->lengths_differ || ptq_shape_equal(&ours->shape, &theirs->shape)))
        return;
    const bool both_float = ptq_dtypes[ours->type].is_float && ptq_dtypes[theirs->type].is_float;
    if (type
            ? type->kind == PTQ_PER_TENSOR && type->storage == ours->type && theirs->type == PTQ_F32
            : both_float || ours->type == theirs->type)
        c->counterparts[value->id] = (ptq_counterpart){value, original, type, ours->type};
}

static ptq_status survey_both(cutter *c, ptq_error *err)
{
    const ptq_runnable *reference = &c->trial->reference, *quantized = &c->trial->quantized;
    const size_t count = reference->graph->inputs.count;
    ptq_tensor *inputs, *encoded;
    ptq_port *ports;

    PTQ_NEW(inputs, c->arena, count, err);
    PTQ_NEW(encoded, c->arena, count, err);
    PTQ_TRY(ptq_ports_pair(&reference->graph->inputs, &quantized->graph->inputs, "inputs", c->arena,
                           &ports, err));
    PTQ_TRY(ptq_samples_read(c->trial->samples, c->trial->chosen[0], c->arena, inputs, err));
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(ptq_port_encode(&ports[i], &inputs[i], c->arena, &encoded[ports[i].index], err));
    PTQ_TRY(ptq_run_sizes_find(reference, inputs, c->arena, &c->float_seen, err));
    PTQ_TRY(ptq_run_sizes_find(quantized, encoded, c->arena, &c->quantized_seen, err));
    for (size_t i = 0;
         i < PTQ_MIN(reference->fused->outputs.count, quantized->fused->outputs.count); i++)
        c->lengths_differ |=
            !ptq_shape_equal(&c->float_seen.of[reference->fused->outputs.items[i]->id].shape,
                             &c->quantized_seen.of[quantized->fused->outputs.items[i]->id].shape);
    for (size_t i = 0; i < count; i++)
        pair(c, quantized->fused->inputs.items[ports[i].index], reference->fused->inputs.items[i],
             ports[i].type);
    return PTQ_OK;
}

static ptq_status pair_outputs(const cutter *c, const ptq_names *originals, const ptq_node *node,
                               ptq_error *err)
{
    const bool quantizes = ptq_node_has(node, PTQ_OP_QUANTIZES);
    const ptq_qtype *type = node->fusion.output;

    if (quantizes)
        PTQ_TRY(ptq_conversion_type(node, &type, err));
    for (size_t slot = 0; slot < node->outputs.count; slot++) {
        ptq_value *value = node->outputs.items[slot];

        if (!value)
            continue;
        const char *other_name = quantizes ? node->inputs.items[0]->name : value->alias;
        const ptq_value *original = other_name ? ptq_names_get(originals, other_name) : NULL;
        pair(c, value, original ? original : ptq_names_get(originals, value->name), type);
    }
    return PTQ_OK;
}

static ptq_status pair_values(const cutter *c, ptq_error *err)
{
    const ptq_values *values = &c->trial->reference.fused->values;
    ptq_names originals = {0};

    for (size_t id = 0; id < values->count; id++) {
        ptq_value *value = values->items[id];

        if (c->float_seen.of[id].type && value->producer && !value->producer->graph->owner)
            PTQ_TRY(ptq_names_set(&originals, c->arena, value->name, value, err));
    }
    for (size_t i = 0; i < c->trial->reference.fused->inputs.count; i++) {
        ptq_value *input = c->trial->reference.fused->inputs.items[i];

        PTQ_TRY(ptq_names_set(&originals, c->arena, input->name, input, err));
    }
    PTQ_EACH_NODE (node, c->trial->quantized.fused)
        PTQ_TRY(pair_outputs(c, &originals, node, err));
    return PTQ_OK;
}

static double count_work(const ptq_runnable *model, const ptq_run_sizes *sizes)
{
    enum { FOR_A_NODE = 50000, FOR_A_VALUE = 40 };
    double work = 0;

    PTQ_EACH_NODE_DEEP (node, model->fused) {
        const ptq_value *output = ptq_node_output(node, 0);
        const double values = output ? (double)ptq_tensor_count(&sizes->of[output->id]) : 0;
        ptq_layer layer;
        ptq_stored stored;

        work += FOR_A_NODE + values * FOR_A_VALUE;
        if (ptq_layer_find(node, &layer))
            work += values * (double)layer.columns;
        else if (!ptq_node_looks_up(node) && ptq_stored_find(node, &stored))
            work += (double)stored.count * FOR_A_VALUE;
    }
    return work;
}

static bool has_counterpart(const cutter *c, const ptq_value *value)
{
    return c->counterparts[value->id].original;
}

/* Where the layer's work ends: after its scales and bias, or at the first tensor with a
 * counterpart. The nodes on the way there go into `pending`. */
typedef PTQ_LIST(ptq_node *) node_list;
static ptq_status find_result(const cutter *c, ptq_node *node, ptq_part *part, node_list *pending,
                              ptq_error *err)
{
    enum { FARTHEST = 8 };
    ptq_stored stored;
    const ptq_value *end =
        ptq_stored_find(node, &stored) && has_counterpart(c, stored.result) ? stored.result : NULL;

    while (node && pending->count < FARTHEST) {
        const ptq_value *value = NULL;

        PTQ_PUSH(*pending, c->arena, err, node);
        for (size_t slot = 0; !value && slot < node->outputs.count; slot++)
            value = node->outputs.items[slot];
        if (!value)
            break;
        c->visited[value->id] = part->layer + 1;
        if (end ? value == end : has_counterpart(c, value)) {
            part->result = c->counterparts[value->id];
            break;
        }
        node = ptq_sole_consumer(value);
    }
    return PTQ_OK;
}

/* Goes back from the pending nodes to the nearest counterparts. With another layer's weights on the
 * way the part would answer for both, and loses its result. But where folded scales leave the
 * layers inside a branch without counterparts, its last one does answer for them. */
static ptq_status find_sources(const cutter *c, const ptq_node *layer, ptq_part *part,
                               node_list *pending, ptq_error *err)
{
    while (pending->count && part->result.original) {
        ptq_node *node = pending->items[--pending->count];
        ptq_values reads;

        if (!node || (node != layer && !node->graph->has_folded_scales &&
                      ptq_stored_find(node, &(ptq_stored){0}))) {
            part->result.original = NULL;
            break;
        }
        PTQ_TRY(ptq_node_reads(node, c->arena, &reads, err));
        for (size_t i = 0; i < reads.count; i++) {
            const ptq_value *value = reads.items[i];

            if (!value || value->constant || c->visited[value->id] == part->layer + 1)
                continue;
            c->visited[value->id] = part->layer + 1;
            if (has_counterpart(c, value))
                PTQ_PUSH(part->sources, c->arena, err, c->counterparts[value->id]);
            else
                PTQ_PUSH(*pending, c->arena, err, value->producer);
        }
    }
    return PTQ_OK;
}

static ptq_status cut_part(const cutter *c, ptq_node *layer, size_t index, ptq_parts *parts,
                           ptq_error *err)
{
    ptq_part found = {.layer = index};
    node_list pending = {0};
    ptq_value **inputs;

    PTQ_TRY(find_result(c, layer, &found, &pending, err));
    PTQ_TRY(find_sources(c, layer, &found, &pending, err));

    const ptq_value *original = found.result.original;
    if (!original || parts->giving[original->id] || c->float_seen.of[original->id].type != PTQ_F32)
        return PTQ_OK;
    PTQ_NEW(inputs, c->arena, found.sources.count, err);
    for (size_t i = 0; i < found.sources.count; i++)
        inputs[i] = found.sources.items[i].value;
    PTQ_PUSH(parts->list, c->arena, err, found);
    parts->giving[original->id] = parts->list.count;

    ptq_part *part = &parts->list.items[parts->list.count - 1];
    const ptq_range range = {inputs, &part->result.value, part->sources.count, .output_count = 1};
    return ptq_program_create(c->trial->quantized.fused, &range, c->target, c->engine,
                              &part->program, err);
}

ptq_status ptq_parts_cut(const ptq_trial *trial, ptq_node *const *layers, size_t count,
                         const ptq_target *target, const ptq_engine *engine, ptq_arena *arena,
                         ptq_parts *parts, ptq_error *err)
{
    cutter c = {.trial = trial, .target = target, .engine = engine, .arena = arena};

    *parts = (ptq_parts){0};
    PTQ_NEW(parts->giving, arena, ptq_program_value_count(trial->reference.program), err);
    PTQ_NEW(c.counterparts, arena, trial->quantized.fused->values.count, err);
    PTQ_NEW(c.visited, arena, trial->quantized.fused->values.count, err);
    PTQ_TRY(survey_both(&c, err));
    PTQ_TRY(pair_values(&c, err));
    parts->work = count_work(&trial->reference, &c.float_seen);
    for (size_t i = 0; i < count; i++) {
        PTQ_TRY(ptq_pool_poll(engine->pool, err));
        if (layers[i] && !layers[i]->graph->owner)
            PTQ_TRY(cut_part(&c, layers[i], i, parts, err));
    }
    return PTQ_OK;
}

void ptq_parts_free(ptq_parts *parts)
{
    for (size_t i = 0; i < parts->list.count; i++)
        ptq_program_free(parts->list.items[i].program);
}

ptq_status ptq_parts_start(const ptq_trial *trial, ptq_arena *arena, ptq_parts *parts,
                           ptq_error *err)
{
    ptq_run_sizes sizes;

    *parts = (ptq_parts){0};
    PTQ_NEW(parts->giving, arena, ptq_program_value_count(trial->reference.program), err);
    PTQ_TRY(ptq_run_sizes_of_trial(trial, arena, &sizes, err));
    parts->work = count_work(&trial->reference, &sizes);
    return PTQ_OK;
}

ptq_status ptq_parts_add_activation(ptq_parts *parts, const ptq_value *value, const ptq_qtype *type,
                                    size_t layer, ptq_arena *arena, ptq_error *err)
{
    PTQ_PUSH(parts->list, arena, err,
             (ptq_part){layer, .result = {.original = value, .type = type}});
    parts->giving[value->id] = parts->list.count;
    return PTQ_OK;
}

static ptq_status sizes_of_sample(const ptq_trial *trial, size_t turn, ptq_arena *arena,
                                  ptq_run_sizes *sizes, ptq_error *err)
{
    ptq_tensor *inputs;

    PTQ_NEW(inputs, arena, trial->reference.graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read(trial->samples, trial->chosen[turn], arena, inputs, err));
    return ptq_run_sizes_find(&trial->reference, inputs, arena, sizes, err);
}

static bool has_subgraph(const ptq_graph *graph)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        if (node->graph != graph)
            return true;
    return false;
}

ptq_status ptq_run_sizes_of_trial(const ptq_trial *trial, ptq_arena *arena, ptq_run_sizes *sizes,
                                  ptq_error *err)
{
    enum { FOR_BRANCHES = 16 };
    const size_t count = has_subgraph(trial->reference.graph)
                             ? PTQ_MIN(trial->chosen_count, (size_t)FOR_BRANCHES)
                             : 1;
    ptq_tensor *all;

    PTQ_TRY(sizes_of_sample(trial, 0, arena, sizes, err));
    PTQ_TRY_MEMORY(sizes->of = all = ptq_arena_copy(arena, sizes->of, sizes->count * sizeof *all),
                   err);
    for (size_t i = 1; i < count; i++) {
        ptq_run_sizes more;

        PTQ_TRY(sizes_of_sample(trial, i * trial->chosen_count / count, arena, &more, err));
        for (size_t id = 0; id < more.count; id++)
            all[id] = all[id].type ? all[id] : more.of[id];
    }
    return PTQ_OK;
}

ptq_digest ptq_parts_digest(const ptq_parts *parts, const ptq_trial *trial)
{
    ptq_digest digest = {0};
    bool has_layers = false;

    ptq_digest_add(&digest, trial->chosen, trial->chosen_count * sizeof *trial->chosen);
    for (const ptq_part *part = parts->list.items; part < parts->list.items + parts->list.count;
         part++) {
        const ptq_qtype *type = part->result.type;

        ptq_digest_add_number(&digest, part->result.original->id);
        ptq_digest_add(&digest, type ? type->scales : NULL, type ? sizeof *type->scales : 0);
        ptq_digest_add_number(&digest, type ? (uint64_t)type->zeros[0] : 0);
        has_layers |= part->program != NULL;
    }
    for (size_t id = 0; has_layers && id < trial->quantized.graph->values.count; id++) {
        const ptq_tensor *constant = trial->quantized.graph->values.items[id]->constant;

        if (constant && constant->data)
            ptq_digest_add_file(&digest, (ptq_bytes){constant->data, ptq_tensor_bytes(constant)},
                                constant->mapped);
    }
    return digest;
}
