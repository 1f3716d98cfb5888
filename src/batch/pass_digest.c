#include "batch/pass_digest.h"

#include "calibration/padding.h"
#include "exec/runner.h"
#include "graph/node.h"
#include "graph/subgraphs.h"
#include "ops/traits.h"

typedef struct sample_digests {
    ptq_digest shapes, values;
} sample_digests;

typedef struct digesting {
    const ptq_float_pass *pass;
    const ptq_target *target;
    ptq_arena arena;
    ptq_digest *digest;
    sample_digests *samples;
    /* By value id: the integers that follow from shapes, where all the samples have the same. A
     * target that fixes the shapes has them as constants, so they count as such. NULL for others.
     */
    const ptq_digest **from_shapes;
} digesting;

static void add_shape(ptq_digest *digest, const ptq_tensor *tensor)
{
    ptq_digest_add_number(digest, tensor->type);
    ptq_digest_add(digest, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
}

static ptq_digest digest_of(const ptq_tensor *tensor)
{
    ptq_digest digest = {0};

    add_shape(&digest, tensor);
    ptq_digest_add_number(&digest, tensor->layout);
    ptq_digest_add_file(&digest, (ptq_bytes){tensor->data, ptq_tensor_bytes(tensor)},
                        tensor->mapped);
    return digest;
}

static void add_tensor(ptq_digest *digest, const ptq_tensor *tensor)
{
    const ptq_digest own = digest_of(tensor);

    ptq_digest_add(digest, &own, sizeof own);
}

static ptq_status read_sample(const ptq_collection *collection, size_t index, ptq_arena *arena,
                              ptq_tensor **inputs, ptq_error *err)
{
    PTQ_NEW(*inputs, arena, collection->graph->inputs.count, err);
    return ptq_samples_read(collection->samples, index, arena, *inputs, err);
}

static ptq_status digest_sample(void *context, size_t index, size_t worker, ptq_error *err)
{
    const digesting *d = context;
    const ptq_collection *collection = &d->pass->collection;
    ptq_arena scratch = {0};
    ptq_tensor *inputs;
    const ptq_status status = read_sample(collection, index, &scratch, &inputs, err);

    (void)worker;
    for (size_t i = 0; status == PTQ_OK && i < collection->graph->inputs.count; i++) {
        add_shape(&d->samples[index].shapes, &inputs[i]);
        add_tensor(&d->samples[index].values, &inputs[i]);
    }
    ptq_arena_free(&scratch);
    return status;
}

static ptq_status add_samples(digesting *d, bool *have_one_shape, ptq_error *err)
{
    const ptq_engine *engine = d->pass->engine;
    const size_t count = ptq_samples_count(d->pass->collection.samples);

    PTQ_NEW(d->samples, &d->arena, count, err);
    PTQ_TRY(ptq_progress_run(&engine->progress, "reading samples", engine->pool, count,
                             digest_sample, d, err));
    ptq_digest_add(d->digest, d->samples, count * sizeof *d->samples);
    ptq_digest_add(d->digest, d->pass->collection.skipped, count);
    *have_one_shape = count > 0;
    for (size_t i = 1; i < count; i++)
        *have_one_shape &= ptq_digest_equal(d->samples[i].shapes, d->samples[0].shapes);
    return PTQ_OK;
}

static ptq_status note_if_from_shapes(void *user, const ptq_node *node, const ptq_tensor *outputs,
                                      bool is_computed, ptq_error *err)
{
    digesting *d = user;

    if (!is_computed || node->outputs.count != 1 || !node->outputs.items[0] ||
        ptq_dtypes[outputs->type].is_float || outputs->type == PTQ_SEQUENCE ||
        ptq_node_is_random(node) || ptq_node_has_subgraphs(node))
        return PTQ_OK;

    const ptq_digest content = digest_of(outputs);
    PTQ_TRY_MEMORY(d->from_shapes[node->outputs.items[0]->id] =
                       ptq_arena_copy(&d->arena, &content, sizeof content),
                   err);
    return PTQ_OK;
}

static ptq_status find_values_from_shapes(digesting *d, ptq_error *err)
{
    ptq_runner *runner;
    ptq_tensor *inputs;

    PTQ_TRY(read_sample(&d->pass->collection, 0, &d->arena, &inputs, err));
    PTQ_TRY(ptq_runner_create(d->pass->collection.program, &runner, err));

    const ptq_status status = ptq_runner_show_plan(runner, inputs, note_if_from_shapes, d, err);
    ptq_runner_free(runner);
    return status;
}

static void add_values(const digesting *d, const ptq_values *values)
{
    ptq_digest_add_number(d->digest, values->count);
    for (size_t i = 0; i < values->count; i++) {
        const ptq_value *value = values->items[i];

        if (!value)
            ptq_digest_add_text(d->digest, NULL);
        else if (value->constant)
            add_tensor(d->digest, value->constant);
        else if (d->from_shapes[value->id])
            ptq_digest_add(d->digest, d->from_shapes[value->id], sizeof(ptq_digest));
        else
            ptq_digest_add_number(d->digest, value->id);
    }
}

static void add_graph(const digesting *d, const ptq_graph *graph);

/* No default case: a new kind has to be added here. */
static void add_attribute(const digesting *d, const ptq_attribute *attribute)
{
    ptq_digest_add_text(d->digest, attribute->name);
    ptq_digest_add_number(d->digest, attribute->kind);
    switch (attribute->kind) {
    case PTQ_ATTR_INT:
        ptq_digest_add(d->digest, &attribute->integer, sizeof attribute->integer);
        break;
    case PTQ_ATTR_INTS:
        ptq_digest_add(d->digest, attribute->integers, attribute->count * sizeof(int64_t));
        break;
    case PTQ_ATTR_FLOAT:
        ptq_digest_add(d->digest, &attribute->real, sizeof attribute->real);
        break;
    case PTQ_ATTR_FLOATS:
        ptq_digest_add(d->digest, attribute->reals, attribute->count * sizeof(float));
        break;
    case PTQ_ATTR_TEXT:
        ptq_digest_add_text(d->digest, attribute->text);
        break;
    case PTQ_ATTR_TEXTS:
        for (size_t i = 0; i < attribute->count; i++)
            ptq_digest_add_text(d->digest, attribute->texts[i]);
        break;
    case PTQ_ATTR_TENSOR:
        add_tensor(d->digest, attribute->tensor);
        break;
    case PTQ_ATTR_GRAPH:
        add_graph(d, attribute->graph);
        break;
    case PTQ_ATTR_TYPE:
        ptq_digest_add_number(d->digest, attribute->type);
        break;
    case PTQ_ATTR_OPAQUE: /* no operator can read it */
        break;
    }
}

/* Each runtime rounds codes in its own way, and a change of basis is made for one of them. */
static bool depends_on_target(const digesting *d, const ptq_node *node)
{
    const ptq_value *output = ptq_node_output(node, 0);

    if (ptq_node_is(node, "Resize") && d->target->arithmetic->blend)
        return !output || !ptq_dtypes[output->type].is_float;
    return node->fusion.inputs || node->fusion.output || node->basis ||
           ptq_node_has(node, PTQ_OP_QUANTIZES | PTQ_OP_QUANTIZES_DYNAMICALLY |
                                  PTQ_OP_FAKE_QUANTIZES | PTQ_OP_SUMS_CODES);
}

static void add_node(const digesting *d, const ptq_node *node)
{
    const float clamp[] = {node->fusion.clamps, node->fusion.min, node->fusion.max};

    ptq_digest_add_text(d->digest, node->op);
    ptq_digest_add_text(d->digest, depends_on_target(d, node) ? d->target->name : NULL);
    ptq_digest_add_number(d->digest, node->channels_last);
    ptq_digest_add(d->digest, clamp, sizeof clamp);
    add_values(d, &node->inputs);
    add_values(d, &node->outputs);
    ptq_digest_add_number(d->digest, node->attributes.count);
    for (size_t i = 0; i < node->attributes.count; i++)
        add_attribute(d, &node->attributes.items[i]);
}

static void add_graph(const digesting *d, const ptq_graph *graph)
{
    add_values(d, &graph->inputs);
    PTQ_EACH_NODE (node, graph)
        if (!ptq_node_output(node, 0) || !d->from_shapes[node->outputs.items[0]->id])
            add_node(d, node);
    add_values(d, &graph->outputs);
}

/* Which pixel a resize picks is all that a runtime decides for floats. A function's place in the
 * build is the same in every process. */
static void add_float_arithmetic(const digesting *d)
{
    const uintptr_t nearest = (uintptr_t)d->target->arithmetic->nearest;

    ptq_digest_add_number(d->digest, nearest ? nearest - (uintptr_t)add_float_arithmetic : 0);
}

/* What is kept of a tensor depends on its readers, and what is left out on the graph around it. */
static ptq_status add_observers(digesting *d, ptq_statistics *statistics,
                                ptq_named_statistics *tensors, ptq_error *err)
{
    const ptq_graph *graph = d->pass->collection.graph;
    ptq_named_statistics measured = {0};
    ptq_padding padding;
    bool *discards_nan;

    PTQ_TRY(ptq_padding_find(graph, &d->arena, &padding, err));
    for (size_t i = 0; i < padding.count; i++)
        ptq_digest_add_number(d->digest, 2 * padding.items[i].index + padding.items[i].inverted);
    PTQ_TRY(ptq_mark_discarded_nan(graph, &d->arena, &discards_nan, err));
    PTQ_TRY(ptq_statistics_create(statistics, graph, NULL, err));
    PTQ_TRY(ptq_named_statistics_list(tensors, statistics, graph, err));
    for (size_t id = 0; id < graph->values.count; id++) {
        if (d->from_shapes[id])
            statistics->of[id] = NULL;

        const ptq_tensor_stats *stats = statistics->of[id];
        if (!stats)
            continue;
        const int64_t form[] = {
            (int64_t)id,       stats->channel_axis, (int64_t)stats->channel_count,
            !stats->effective, !stats->logits,      discards_nan[id]};
        ptq_digest_add(d->digest, form, sizeof form);
    }

    const ptq_status status = ptq_named_statistics_list(&measured, statistics, graph, err);
    for (size_t i = 0; i < measured.entries.count; i++)
        ptq_digest_add_text(d->digest, measured.entries.items[i].name);
    ptq_arena_free(&measured.arena);
    return status;
}

static ptq_status add_pass(digesting *d, ptq_statistics *statistics, ptq_named_statistics *tensors,
                           ptq_error *err)
{
    const ptq_float_pass *pass = d->pass;
    bool have_one_shape;

    PTQ_NEW(d->from_shapes, &d->arena,
            PTQ_MAX(pass->fused->values.count, pass->collection.graph->values.count), err);
    PTQ_TRY(add_samples(d, &have_one_shape, err));
    if (have_one_shape)
        PTQ_TRY(find_values_from_shapes(d, err));
    add_graph(d, pass->fused);
    add_float_arithmetic(d);
    return add_observers(d, statistics, tensors, err);
}

ptq_status ptq_pass_digest(const ptq_float_pass *pass, ptq_digest *digest,
                           ptq_named_statistics *tensors, ptq_error *err)
{
    digesting d = {pass, ptq_program_target(pass->collection.program), .digest = digest};
    ptq_statistics statistics = {0};
    const ptq_status status = add_pass(&d, &statistics, tensors, err);

    ptq_arena_adopt(&tensors->arena, &statistics.arena);
    ptq_arena_free(&d.arena);
    return status;
}
