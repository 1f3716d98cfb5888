#include "job/importance/importance.h"

#include "base/files/mapping.h"
#include "calibration/collect.h"
#include "formats/decoder/gguf_order.h"
#include "formats/gguf/imatrix.h"
#include "report/text.h"

#include <math.h>

ptq_status ptq_importance_is_given(const ptq_options *options, bool *is_given, ptq_error *err)
{
    ptq_bytes file;

    *is_given = false;
    if (!options->calibration.statistics)
        return PTQ_OK;
    PTQ_TRY(ptq_file_map(options->calibration.statistics, PTQ_ERR_DATA, &file, err));
    *is_given = ptq_imatrix_recognizes(file);
    ptq_file_unmap(&file);
    return PTQ_OK;
}

/* The name that llama.cpp has for a layer's weights. NULL when memory runs out. */
static const char *name_of(const ptq_node *node, ptq_arena *arena)
{
    return ptq_arena_printf(arena, "%s.weight", ((const ptq_module *)node->source)->gguf_name);
}

static const ptq_module *module_of(const ptq_node *node)
{
    return node->source;
}

static bool find_layer(ptq_node *node, ptq_layer *layer)
{
    return node->source && !ptq_role_stays_float(module_of(node)->role) &&
           ptq_layer_find(node, layer);
}

/* How many layers share this one's entry, as a block's experts do. */
static size_t layers_in_entry(const ptq_node *node)
{
    const ptq_decoder *decoder = node->graph->source;

    return ptq_module_is_expert(decoder, module_of(node)) ? decoder->experts.count : 1;
}

/* The layer's input for that place of an entry, which is in GGUF's order. */
static size_t column_at(const ptq_node *node, size_t place)
{
    const ptq_decoder *decoder = node->graph->source;

    return ptq_module_has_permuted_columns(decoder, module_of(node)) &&
                   !decoder->linear.has_gguf_columns
               ? ptq_column_at_gguf_place(decoder, place)
               : place;
}

/* Each group's largest becomes 1, and none stays 0, so that no sum overflows or vanishes. */
static void normalize(const ptq_importance *importance, size_t columns)
{
    for (size_t group = 0; group < importance->groups; group++) {
        float *values = importance->values + group * columns, largest = 0;

        for (size_t i = 0; i < columns; i++)
            largest = fmaxf(largest, values[i]);
        for (size_t i = 0; i < columns; i++)
            values[i] = largest > 0 ? fmaxf(values[i] / largest, 1e-12F) : 1;
    }
}

static ptq_status take_entry(const ptq_imatrix_entry *entry, const ptq_layer *layer,
                             ptq_arena *arena, ptq_importance *importance, ptq_error *err)
{
    const size_t layers = layers_in_entry(layer->node), own = entry->count / layers;
    const float *given = entry->means + module_of(layer->node)->expert * own;

    *importance = (ptq_importance){.groups = PTQ_MAX(module_of(layer->node)->stacked, 1)};
    if (entry->count != layers * importance->groups * layer->columns)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it has %zu values for '%s', which has %zu inputs; give this model's "
                        "importance matrix",
                        entry->count, entry->name, layer->columns);
    PTQ_NEW(importance->values, arena, own, err);
    for (size_t i = 0; i < own; i++)
        importance->values[i - i % layer->columns + column_at(layer->node, i % layer->columns)] =
            given[i];
    normalize(importance, layer->columns);
    return PTQ_OK;
}

/* llama-imatrix leaves the head out, unless it is told otherwise. */
static ptq_status assign(const ptq_job *job, const ptq_imatrix *matrix, ptq_calibrated *calibrated,
                         ptq_error *err)
{
    const ptq_graph *graph = calibrated->graph;
    ptq_statistics *statistics = &calibrated->statistics;
    ptq_arena *arena = &statistics->arena;
    const char *first_missing = NULL;
    size_t found = 0, missing = 0;
    ptq_names entries = {0};
    ptq_layer layer;

    PTQ_NEW(statistics->importance, arena, graph->values.count, err);
    for (size_t i = 0; i < matrix->entries.count; i++)
        PTQ_TRY(ptq_names_set(&entries, arena, matrix->entries.items[i].name,
                              &matrix->entries.items[i], err));
    PTQ_EACH_NODE (node, graph) {
        if (!find_layer(node, &layer))
            continue;
        const ptq_value *output = node->outputs.items[0];
        const char *name = name_of(node, arena);
        PTQ_TRY_MEMORY(name, err);

        const ptq_imatrix_entry *entry = ptq_names_get(&entries, name);
        if (entry)
            PTQ_TRY(take_entry(entry, &layer, arena, &statistics->importance[output->id], err));
        else if (module_of(node)->role < PTQ_HEAD && !missing++)
            first_missing = name;
        found += entry != NULL;
    }
    if (!found)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it has none of the tensors of %s; give this model's importance matrix",
                        job->options->model);
    return missing ? ptq_warn(job->report, false, err,
                              "the importance matrix lacks %zu of the matrices, such as '%s', so "
                              "they were rounded without it",
                              missing, ptq_short_name(first_missing).text)
                   : PTQ_OK;
}

ptq_status ptq_importance_load(const ptq_job *job, const ptq_source *source,
                               ptq_calibrated *calibrated, ptq_error *err)
{
    const char *path = job->options->calibration.statistics;
    ptq_imatrix matrix = {0};
    ptq_bytes file;

    if (!ptq_model_is_decoder(source->loaded.model))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: an importance matrix serves only checkpoints and GGUF files; make "
                        "this model's statistics with `quantize calibrate`",
                        path);
    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));

    const ptq_status status = ptq_imatrix_parse(file, &matrix, &calibrated->statistics.arena, err);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s", path);
    PTQ_TRY_AT(assign(job, &matrix, calibrated, err), err, "%s", path);
    calibrated->known = &calibrated->statistics;
    job->report->calibration_samples = matrix.chunks;
    return PTQ_OK;
}

static ptq_status start_entry(const ptq_layer *layer, ptq_imatrix *matrix, ptq_arena *arena,
                              ptq_error *err)
{
    const size_t experts = layers_in_entry(layer->node);
    ptq_imatrix_entry entry = {name_of(layer->node, arena), experts * layer->columns,
                               .experts = experts};

    PTQ_TRY_MEMORY(entry.name, err);
    PTQ_NEW(entry.means, arena, entry.count, err);
    PTQ_NEW(entry.tokens, arena, experts, err);
    PTQ_PUSH(matrix->entries, arena, err, entry);
    return PTQ_OK;
}

/* An expert that no token reached has no statistics. */
static ptq_status add_layer(const ptq_layer *layer, const ptq_tensor_stats *stats,
                            ptq_imatrix *matrix, ptq_arena *arena, ptq_error *err)
{
    const ptq_module *module = module_of(layer->node);

    if (!module->expert)
        PTQ_TRY(start_entry(layer, matrix, arena, err));
    if (!stats || !matrix->entries.items)
        return PTQ_OK;

    ptq_imatrix_entry *entry =
        &matrix->entries
             .items[matrix->entries.count - 1 - (module->expert ? PTQ_DOWN - module->role : 0)];
    const float tokens = entry->tokens[module->expert] = (float)stats->positions;
    for (size_t i = 0; i < layer->columns; i++)
        entry->means[module->expert * layer->columns + i] =
            (float)(ptq_exact_sum_value(&stats->channels[column_at(layer->node, i)].squares) /
                    tokens);
    return PTQ_OK;
}

static ptq_status collect(const ptq_job *job, const ptq_source *source, const ptq_data *data,
                          ptq_statistics *statistics, ptq_arena *arena, ptq_error *err)
{
    const ptq_graph *graph = source->graph;
    const ptq_collection collection = {graph, source->loaded.program, .samples = data->calibration};
    ptq_imatrix matrix = {0};
    ptq_layer layer;
    bool *wanted;

    PTQ_NEW(wanted, arena, graph->values.count, err);
    PTQ_EACH_NODE (node, graph)
        if (find_layer(node, &layer))
            wanted[node->inputs.items[0]->id] = true;
    PTQ_TRY(ptq_statistics_create(statistics, graph, wanted, err));
    PTQ_TRY(ptq_collect(statistics, &collection, job->engine, err));
    PTQ_EACH_NODE (node, graph)
        if (find_layer(node, &layer))
            PTQ_TRY(add_layer(&layer, ptq_statistics_of(statistics, node->inputs.items[0]), &matrix,
                              arena, err));
    if (!statistics->samples)
        return ptq_fail(err, PTQ_ERR_DATA, "this shard has no samples; use fewer shards");
    matrix.chunks = statistics->samples;
    return ptq_imatrix_save(&matrix, ptq_path_name(data->calibration_path), job->options->output,
                            err);
}

ptq_status ptq_importance_save(const ptq_job *job, const ptq_source *source, const ptq_data *data,
                               ptq_error *err)
{
    ptq_statistics statistics = {0};
    ptq_arena arena = {0};
    const ptq_status status = collect(job, source, data, &statistics, &arena, err);

    ptq_arena_free(&statistics.arena);
    ptq_arena_free(&arena);
    PTQ_TRY_AT(status, err, "calibrating on %s", data->calibration_path);
    return PTQ_OK;
}
