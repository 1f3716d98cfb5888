/* The report's list of layers. */
#include "check/stored.h"
#include "graph/qmatrix_node.h"
#include "graph/subgraphs.h"
#include "job/check/check.h"
#include "ops/recurrent/recurrent.h"
#include "plan/branches.h"
#include "plan/layer_problem.h"
#include "report/text.h"
#include "search/planned_size.h"
#include "storage/qtype_text.h"

#include <math.h>
#include <string.h>

typedef struct lister {
    const ptq_job *job;
    const ptq_plan *plan; /* may be NULL */
    ptq_checked *checked;
    ptq_names planned; /* the plan's nodes, by label and by the name of their result */
    ptq_names stored;  /* the written graph's layers, by label */
    const ptq_measure *errors;
    double *sqnr_db; /* by value id: measured, or else the lowest before it */
} lister;

static ptq_status add(const ptq_job *job, const ptq_node *node, ptq_layer_report entry,
                      ptq_error *err)
{
    ptq_report *report = job->report;

    entry.blame = NAN;
    PTQ_TRY_MEMORY(entry.name = ptq_arena_printf(&report->arena, "%s", ptq_node_label(node)), err);
    PTQ_TRY_MEMORY(entry.op = ptq_arena_printf(&report->arena, "%s", node->op), err);
    if (entry.reason)
        PTQ_TRY_MEMORY(entry.reason = ptq_arena_printf(&report->arena, "%s", entry.reason), err);
    PTQ_TRY_MEMORY(entry.input && entry.output && (entry.weights || !entry.weight_count), err);
    PTQ_PUSH(report->layers, &report->arena, err, entry);
    return PTQ_OK;
}

static const char *const rounded_input = "dynamic int8 in blocks";
static const char *const stored_as_floats = "its weights are stored as floats";

static const char *matrix_input_type(const ptq_node *node, const ptq_qmatrix *matrix)
{
    if (matrix->storage->gguf.length && ptq_traits_of(node)->weights.use != PTQ_AS_LOOKUP)
        return rounded_input;
    return ptq_input_rounding_name(&matrix->input);
}

static bool asks_for_rounding(const ptq_node *node)
{
    return ptq_attr_int(node, "accuracy_level", 0) == 4;
}

/* What an operator that takes codes by itself does to its input. NULL for any other. */
static const char *own_input_type(const ptq_node *node)
{
    ptq_qmatrix matrix;

    if (ptq_qmatrix_find(node, &matrix))
        return matrix_input_type(node, &matrix);
    if (ptq_node_is(node, "com.microsoft.MatMulNBits"))
        return asks_for_rounding(node) ? rounded_input : "float";
    if (ptq_node_is(node, PTQ_DYNAMIC_LSTM))
        return "dynamic int8";
    const ptq_value *input = ptq_node_input(node, 0);
    return input && ptq_node_has(input->producer, PTQ_OP_QUANTIZES_DYNAMICALLY) ? "dynamic int8"
                                                                                : NULL;
}

static uint64_t count_weights(ptq_node *node, const ptq_stored *stored)
{
    ptq_stored more;

    return stored->count + (ptq_stored_find_recurrence(node, &more) ? more.count : 0);
}

static uint64_t count_bytes(const ptq_stored *stored)
{
    const ptq_value *const tables[] = {stored->matrix, stored->scales, stored->zeros};
    uint64_t bytes = 0;

    for (size_t i = 0; i < PTQ_COUNT(tables); i++)
        if (tables[i] && tables[i]->constant)
            bytes += ptq_tensor_bytes(tables[i]->constant);
    return bytes;
}

/* The check computes some layers in float that the runtime fuses, such as those on fp8. */
static bool is_fused_by_runtime(const ptq_target *target, const ptq_node *node)
{
    const bool is_simulated = target->finishes_in_float || target->int16 == PTQ_INT16_ASYMMETRIC;

    return is_simulated && ptq_target_rule(target, node) &&
           ptq_producer_with(ptq_node_input(node, 0), PTQ_OP_DEQUANTIZES);
}

/* The layer as the file stores it, before a dequantize of its weights was computed away. */
static ptq_status describe_weights(const lister *l, ptq_node *fused, ptq_layer_report *entry,
                                   ptq_error *err)
{
    ptq_node *node = ptq_scoped_get(&l->stored, fused->graph, ptq_node_label(fused));
    ptq_stored stored, more;

    if (!node || strcmp(node->op, fused->op) != 0 || !ptq_stored_find(node, &stored))
        return PTQ_OK;
    entry->weight_count = count_weights(node, &stored);
    entry->weight_bytes =
        count_bytes(&stored) + (ptq_stored_find_recurrence(node, &more) ? count_bytes(&more) : 0);
    entry->input = own_input_type(node);
    entry->rounds_by_setting = asks_for_rounding(node);
    if (!stored.as_codes)
        entry->reason = fused->fusion.output ? NULL : stored_as_floats;
    else if (stored.dequantize && !fused->fusion.inputs && !fused->fusion.output &&
             !is_fused_by_runtime(l->checked->loaded.target, node))
        entry->reason = "its weights are dequantized and it runs in float";
    return ptq_stored_summary(&stored, &l->job->report->arena, &entry->weights, err);
}

static void measure_node(const lister *l, ptq_node *node, ptq_layer_report *entry)
{
    double before = INFINITY;
    ptq_stored stored;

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
    if (l->errors && ptq_stored_find(node, &stored) && l->errors[stored.result->id].values)
        entry->sqnr_db = ptq_measure_sqnr_db(&l->errors[stored.result->id]);
    entry->drop_db = isfinite(before) ? before - entry->sqnr_db : NAN;
}

static bool plans_rounding(const ptq_node_plan *chosen)
{
    return chosen->mode == PTQ_WEIGHT_ONLY && chosen->packed &&
           chosen->scheme.activations.rounding == PTQ_ROUNDING_INT8;
}

static const char *planned_activations(const ptq_node_plan *chosen, bool output)
{
    if (plans_rounding(chosen) && !output)
        return rounded_input;
    if (chosen->mode == PTQ_DYNAMIC && !output)
        return "dynamic int8";
    if (chosen->input.type && !output)
        return ptq_input_rounding_name(&chosen->input);
    if (chosen->mode != PTQ_STATIC || (output && chosen->float_output))
        return "float";
    return chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16 ? "int16" : "int8";
}

static ptq_status list_node(const lister *l, ptq_node *node, ptq_error *err)
{
    ptq_arena *arena = &l->job->report->arena;
    const ptq_node *planned = ptq_scoped_get(&l->planned, node->graph, ptq_node_label(node));
    const ptq_node_plan *chosen = planned ? ptq_plan_of(l->plan, planned) : NULL;
    ptq_layer_report entry = {.weight_sqnr_db = NAN, .sqnr_db = NAN};

    measure_node(l, node, &entry);
    PTQ_TRY(describe_weights(l, node, &entry, err));
    if (chosen && chosen->weights && entry.weight_count)
        entry.weight_sqnr_db = chosen->weights->sqnr_db;
    if (chosen && chosen->weights && entry.weight_count &&
        !ptq_qmatrix_find(node, &(ptq_qmatrix){0})) {
        entry.weights = ptq_qmatrix_is_uniform(chosen->weights)
                            ? ptq_qtype_summary(&chosen->weights->type, arena)
                            : ptq_qmatrix_summary(chosen->weights, arena);
        if (chosen->mode != PTQ_STATIC)
            entry.reason = NULL;
        if (!node->fusion.inputs) {
            entry.input = planned_activations(chosen, false);
            entry.output = planned_activations(chosen, true);
        }
    }
    if (chosen && chosen->reason && !node->fusion.output)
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
    if (!entry.input)
        entry.input = ptq_qtype_summary(input.count ? &input : NULL, arena);
    if (!entry.output)
        entry.output = ptq_qtype_summary(output.count ? &output : NULL, arena);
    PTQ_PUSH(l->checked->layers, &l->checked->arena, err, node);
    /* Rules match the float model's operators. */
    return add(l->job, planned && entry.weight_count ? planned : node, entry, err);
}

static ptq_status index_nodes(lister *l, ptq_error *err)
{
    const ptq_plan *plan = l->plan;
    ptq_arena *arena = &l->checked->arena;

    /* Backwards, because a layer may share its label with the clamp after it. */
    for (size_t i = plan ? plan->order.count : 0; i-- > 0;)
        PTQ_TRY(ptq_scoped_set(&l->planned, arena, plan->order.items[i]->graph,
                               ptq_node_label(plan->order.items[i]), plan->order.items[i], err));
    PTQ_EACH_NODE_DEEP (node, l->checked->loaded.model->graph)
        if (ptq_stored_find(node, &(ptq_stored){0}))
            PTQ_TRY(
                ptq_scoped_set(&l->stored, arena, node->graph, ptq_node_label(node), node, err));
    return PTQ_OK;
}

static bool has_note(const ptq_plan *plan, size_t index, const char *note)
{
    const char *own = ptq_plan_of(plan, plan->order.items[index])->note;

    return own && strcmp(own, note) == 0;
}

/* One warning for each way in which the plan departs from the scheme. */
static ptq_status warn_of_notes(const ptq_job *job, const ptq_plan *plan, ptq_error *err)
{
    for (size_t i = 0; i < plan->order.count; i++) {
        const char *note = ptq_plan_of(plan, plan->order.items[i])->note;
        size_t first = 0, others = 0;

        while (note && !has_note(plan, first, note))
            first++;
        if (!note || first < i)
            continue;
        for (size_t later = i + 1; later < plan->order.count; later++)
            others += has_note(plan, later, note);
        const ptq_name_text name = ptq_short_name(ptq_node_label(plan->order.items[i]));
        PTQ_TRY(others ? ptq_warn(job->report, false, err, "'%s' and %zu more: %s", name.text,
                                  others, note)
                       : ptq_warn(job->report, false, err, "'%s': %s", name.text, note));
    }
    return PTQ_OK;
}

static ptq_status warn_of_branches(const ptq_job *job, const ptq_plan *plan, const ptq_graph *graph,
                                   ptq_error *err)
{
    PTQ_EACH_NODE (node, graph)
        for (size_t i = 0; i < node->attributes.count; i++) {
            const ptq_attribute *branch = &node->attributes.items[i];

            if (branch->kind != PTQ_ATTR_GRAPH)
                continue;
            if (ptq_branch_is_untaken(plan, branch->graph))
                PTQ_TRY(ptq_warn(job->report, false, err,
                                 "no calibration sample takes the %s of %s node '%s', so its "
                                 "weights are rounded without data; add samples that do",
                                 branch->name, node->op, ptq_node_label(node)));
            else
                PTQ_TRY(warn_of_branches(job, plan, branch->graph, err));
        }
    return PTQ_OK;
}

ptq_status ptq_list_layers(const ptq_job *job, const ptq_plan *plan, const ptq_measure *errors,
                           ptq_checked *checked, ptq_error *err)
{
    const ptq_graph *fused = checked->loaded.fused;
    lister l = {job, plan, checked, .errors = errors};

    PTQ_TRY(index_nodes(&l, err));
    PTQ_NEW(l.sqnr_db, &checked->arena, fused->values.count, err);
    for (size_t id = 0; id < fused->values.count; id++)
        l.sqnr_db[id] = INFINITY;
    PTQ_EACH_NODE_DEEP (node, fused)
        PTQ_TRY(list_node(&l, node, err));
    if (!plan)
        return PTQ_OK;
    PTQ_TRY(warn_of_branches(job, plan, plan->graph, err));
    return warn_of_notes(job, plan, err);
}

/* A node that only moves codes is no layer. */
static bool computes_on_codes(const ptq_node_plan *chosen, const ptq_node *node)
{
    return chosen->mode == PTQ_STATIC &&
           (chosen->rule->role != PTQ_SAME_SCALE || ptq_op_find(node->op)->integer);
}

ptq_status ptq_list_planned_layers(const ptq_job *job, const ptq_plan *plan, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        ptq_layer_report entry = {.input = planned_activations(chosen, false),
                                  .output = planned_activations(chosen, true),
                                  .rounds_by_setting = plans_rounding(chosen),
                                  .weight_sqnr_db = NAN,
                                  .sqnr_db = NAN,
                                  .drop_db = NAN,
                                  .reason = chosen->reason};
        ptq_stored stored;
        ptq_layer layer;

        if (ptq_stored_find(node, &stored)) {
            entry.weight_count = count_weights(node, &stored);
            entry.weights = chosen->scheme.weights.type == PTQ_WEIGHTS_INT4 ? "int4" : "int8";
        }
        if (ptq_plan_find_matrix(plan, node, &layer)) {
            const ptq_qmatrix matrix = ptq_layer_storage(plan, &layer);

            if (!ptq_qmatrix_is_uniform(&matrix)) {
                entry.weights = ptq_qmatrix_summary(&matrix, &job->report->arena);
                entry.input = matrix_input_type(node, &matrix);
            }
        }
        if (entry.weights && chosen->mode == PTQ_LEFT_FLOAT) {
            entry.weights = "float";
            entry.reason = entry.reason ? entry.reason : stored_as_floats;
        }
        if (entry.weights || entry.reason || computes_on_codes(chosen, node))
            PTQ_TRY(add(job, node, entry, err));
    }
    job->report->size.quantized_bytes = ptq_planned_file_bytes(plan, job->report->size.float_bytes);
    return warn_of_notes(job, plan, err);
}
