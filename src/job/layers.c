/* The report's list of layers. */
#include "graph/conversion.h"
#include "graph/qtype_text.h"
#include "job/state.h"

#include <math.h>

typedef struct lister {
    ptq_job *job;
    ptq_names planned; /* the plan's nodes, by label and by the name of their result */
    ptq_names stored;  /* the written graph's layers, by label */
    const ptq_measure *errors;
    double *sqnr_db; /* by value id: measured, or else the lowest before it */
} lister;

static ptq_status add(ptq_job *job, const ptq_node *node, ptq_layer_report entry, ptq_error *err)
{
    ptq_report *report = job->report;

    PTQ_TRY_MEMORY(entry.name = ptq_arena_printf(&report->arena, "%s", ptq_node_label(node)), err);
    PTQ_TRY_MEMORY(entry.op = ptq_arena_printf(&report->arena, "%s", node->op), err);
    if (entry.reason)
        PTQ_TRY_MEMORY(entry.reason = ptq_arena_printf(&report->arena, "%s", entry.reason), err);
    PTQ_TRY_MEMORY(entry.input && entry.output && (entry.weights || !entry.weight_count), err);
    PTQ_PUSH(report->layers, &report->arena, err, entry);
    return PTQ_OK;
}

/* The layer as the file stores it, before a dequantize of its weights was computed away. */
static ptq_status describe_weights(const lister *l, ptq_node *fused, ptq_layer_report *entry,
                                   ptq_error *err)
{
    ptq_node *node = ptq_names_get(&l->stored, ptq_node_label(fused));
    ptq_value *weights = node && ptq_node_multiplies(fused) ? ptq_node_input(node, 1) : NULL;
    const ptq_qtype *type = NULL;
    ptq_layer layer;

    if (weights && ptq_node_is(weights->producer, PTQ_DEQUANTIZE)) {
        PTQ_TRY(ptq_conversion_type(weights->producer, &type, err));
        weights = ptq_node_input(weights->producer, 0);
    }
    if (!weights || !ptq_layer_with(node, weights, &layer))
        return PTQ_OK;
    entry->weight_count = layer.rows * layer.columns;
    entry->weights = ptq_qtype_summary(type, &l->job->report->arena);
    if (!fused->fusion.inputs)
        entry->reason = type ? "its weights are dequantized and it runs in float"
                             : "its weights are stored as floats";
    return PTQ_OK;
}

static void measure_node(const lister *l, const ptq_node *node, ptq_layer_report *entry)
{
    double before = INFINITY;

    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (node->inputs.items[slot])
            before = fmin(before, l->sqnr_db[node->inputs.items[slot]->id]);
    for (size_t slot = node->outputs.count; slot-- > 0;) {
        const ptq_value *output = node->outputs.items[slot];

        if (!output)
            continue;
        entry->sqnr_db = l->errors ? ptq_measure_sqnr_db(&l->errors[output->id]) : NAN;
        l->sqnr_db[output->id] = isnan(entry->sqnr_db) ? before : entry->sqnr_db;
    }
    entry->drop_db = isfinite(before) ? before - entry->sqnr_db : NAN;
}

static ptq_status list_node(const lister *l, ptq_node *node, ptq_error *err)
{
    ptq_arena *arena = &l->job->report->arena;
    const ptq_node_plan *chosen = ptq_names_get(&l->planned, ptq_node_label(node));
    ptq_layer_report entry = {.weight_sqnr_db = NAN, .sqnr_db = NAN};

    measure_node(l, node, &entry);
    PTQ_TRY(describe_weights(l, node, &entry, err));
    if (chosen && chosen->weights && entry.weight_count) {
        entry.weight_sqnr_db = chosen->weights->sqnr_db;
        entry.weights = ptq_qtype_summary(&chosen->weights->type, arena);
        if (chosen->mode != PTQ_STATIC)
            entry.reason = NULL;
    }
    if (chosen && chosen->reason)
        entry.reason = chosen->reason;
    if (!entry.weight_count && !entry.reason && !node->fusion.inputs)
        return PTQ_OK;

    ptq_qtype input =
        node->fusion.inputs && node->fusion.inputs[0] ? *node->fusion.inputs[0] : (ptq_qtype){0};
    ptq_qtype output = node->fusion.output ? *node->fusion.output : (ptq_qtype){0};
    /* Runs hold all 8-bit activations as uint8, whatever the file says. */
    if (input.storage == PTQ_U8)
        input.storage = PTQ_I8;
    if (output.storage == PTQ_U8)
        output.storage = PTQ_I8;
    entry.input = ptq_qtype_summary(input.count ? &input : NULL, arena);
    entry.output = ptq_qtype_summary(output.count ? &output : NULL, arena);
    return add(l->job, node, entry, err);
}

static ptq_status index_nodes(lister *l, ptq_error *err)
{
    const ptq_plan *plan = &l->job->plan;
    ptq_arena *arena = &l->job->arena;

    for (size_t i = 0; i < plan->order.count; i++) {
        const ptq_node *node = plan->order.items[i];

        PTQ_TRY(
            ptq_names_set(&l->planned, arena, ptq_node_label(node), ptq_plan_of(plan, node), err));
    }
    PTQ_EACH_NODE_DEEP (node, l->job->quantized.model->graph)
        if (ptq_node_multiplies(node))
            PTQ_TRY(ptq_names_set(&l->stored, arena, ptq_node_label(node), node, err));
    return PTQ_OK;
}

ptq_status ptq_job_list_layers(ptq_job *job, const ptq_measure *errors, ptq_error *err)
{
    const ptq_graph *fused = job->quantized.fused;
    lister l = {.job = job, .errors = errors};

    PTQ_TRY(index_nodes(&l, err));
    PTQ_NEW(l.sqnr_db, &job->arena, fused->values.count, err);
    for (size_t id = 0; id < fused->values.count; id++)
        l.sqnr_db[id] = INFINITY;
    PTQ_EACH_NODE_DEEP (node, fused)
        PTQ_TRY(list_node(&l, node, err));
    return PTQ_OK;
}

static const char *planned_activations(const ptq_node_plan *chosen, bool output)
{
    if (chosen->mode == PTQ_DYNAMIC && !output)
        return "dynamic int8";
    if (chosen->mode != PTQ_STATIC || (output && chosen->float_output))
        return "float";
    return chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16 ? "int16" : "int8";
}

ptq_status ptq_job_list_planned_layers(ptq_job *job, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, job->plan.graph) {
        const ptq_node_plan *chosen = ptq_plan_of(&job->plan, node);
        ptq_layer_report entry = {.input = planned_activations(chosen, false),
                                  .output = planned_activations(chosen, true),
                                  .weight_sqnr_db = NAN,
                                  .sqnr_db = NAN,
                                  .drop_db = NAN,
                                  .reason = chosen->reason};
        ptq_layer layer;

        if (ptq_layer_find(node, &layer)) {
            entry.weight_count = layer.rows * layer.columns;
            entry.weights = chosen->scheme.weights.type == PTQ_WEIGHTS_INT4 ? "int4" : "int8";
            entry.weights = chosen->mode == PTQ_LEFT_FLOAT ? "float" : entry.weights;
        }
        if (entry.weights || entry.reason || chosen->mode == PTQ_STATIC)
            PTQ_TRY(add(job, node, entry, err));
    }
    return PTQ_OK;
}
