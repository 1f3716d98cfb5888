#include "formats/tflite/import/importing.h"
#include "formats/tflite/tflite.h"

#include "base/buffer.h"

#include <string.h>

bool ptq_tflite_recognizes(ptq_bytes file)
{
    return file.size >= 8 && memcmp(file.data + 4, TFL_IDENTIFIER, 4) == 0;
}

static ptq_status refuse_signature(const ptq_tflite_file *file, const char *key, ptq_error *err)
{
    ptq_buffer keys = {0};

    for (size_t i = 0; i < file->signatures.count && keys.size < sizeof err->message; i++)
        ptq_buffer_printf(&keys, "%s'%s'", i ? ", " : "", file->signatures.items[i].key);
    ptq_error_set(err, "it has no signature '%s'; it has %s", key, keys.size ? keys.data : "none");
    ptq_buffer_free(&keys);
    return PTQ_ERR_CONFIG;
}

/* NULL for a file without signatures, whose first subgraph is the model. */
static ptq_status find_signature(const ptq_tflite_file *file, const char *key,
                                 const ptq_tflite_signature **signature, ptq_error *err)
{
    *signature = NULL;
    for (size_t i = 0; i < file->signatures.count && !*signature; i++)
        if (!key || strcmp(file->signatures.items[i].key, key) == 0)
            *signature = &file->signatures.items[i];
    return key && !*signature ? refuse_signature(file, key, err) : PTQ_OK;
}

enum { LONGEST_NAME = 4096 }; /* names are copied often, and one text may serve every tensor */

static ptq_status declare(ptq_importing *im, const ptq_tflite_subgraph *subgraph, size_t index,
                          ptq_error *err)
{
    const ptq_tflite_tensor *record = &subgraph->tensors.items[index];
    const char *name = record->name ? record->name : "";
    ptq_value *value;

    if (im->tensors[index].value)
        return PTQ_OK;
    if (!name[0] || strnlen(name, LONGEST_NAME) == LONGEST_NAME)
        name = ptq_arena_printf(im->graph->arena, "tensor_%zu", index);
    else if (ptq_names_get(&im->graph->root->taken_names, name))
        name = ptq_arena_printf(im->graph->arena, "%s_%zu", name, index);
    PTQ_TRY_MEMORY(name, err);
    PTQ_TRY(ptq_value_derive(im->graph, name, "", &value, err));
    value->source = record;
    value->type = ptq_tflite_dtype(record);
    value->shape = ptq_tflite_shape(record);
    value->has_shape = record->has_rank || record->shape.count;
    im->tensors[index] = (ptq_imported_tensor){.record = record, .value = value};
    return PTQ_OK;
}

/* Inputs and outputs come first, so that they keep their names where those repeat. */
static ptq_status declare_tensors(ptq_importing *im, const ptq_tflite_subgraph *subgraph,
                                  ptq_error *err)
{
    for (size_t i = 0; i < subgraph->inputs.count; i++) {
        const size_t index = (size_t)ptq_flat_int_at(subgraph->inputs, i);

        if (im->tensors[index].value)
            return ptq_fail(err, PTQ_ERR_MODEL, "it lists the input '%s' twice",
                            im->tensors[index].value->name);
        PTQ_TRY(declare(im, subgraph, index, err));
        im->tensors[index].is_computed = im->tensors[index].value->has_shape = true;
        PTQ_PUSH(im->graph->inputs, im->graph->arena, err, im->tensors[index].value);
    }
    for (size_t i = 0; i < subgraph->outputs.count; i++)
        PTQ_TRY(declare(im, subgraph, (size_t)ptq_flat_int_at(subgraph->outputs, i), err));
    for (size_t index = 0; index < subgraph->tensors.count; index++)
        PTQ_TRY(declare(im, subgraph, index, err));
    return PTQ_OK;
}

static bool is_ordinary(const ptq_importing *im, const ptq_imported_tensor *tensor)
{
    return !tensor || (ptq_tflite_dtype(tensor->record) && !tensor->record->is_exotic &&
                       (!tensor->record->is_variable || im->builtin->import == ptq_import_lstm));
}

static bool is_importable(const ptq_importing *im)
{
    const ptq_tflite_builtin *builtin = im->builtin;
    bool ordinary =
        builtin->import && !im->op->is_exotic &&
        (builtin->any_results ? im->op->outputs.count > 0 : im->op->outputs.count == 1) &&
        (!builtin->fuses || ptq_tflite_byte(im->op, builtin->fused_field) < TFL_FUSED_TANH);

    for (size_t slot = 0; slot < im->op->inputs.count; slot++)
        ordinary &= is_ordinary(im, ptq_import_tensor(im, slot));
    for (size_t slot = 0; slot < im->op->outputs.count; slot++)
        ordinary &= is_ordinary(im, ptq_import_result_tensor(im, slot));
    return ordinary;
}

static ptq_status make_origins(ptq_importing *im, const ptq_tflite_operator *op, ptq_error *err)
{
    PTQ_NEW(im->origins, im->graph->arena, PTQ_TFLITE_ROLE_COUNT, err);
    for (int role = 0; role < PTQ_TFLITE_ROLE_COUNT; role++)
        im->origins[role] = (ptq_tflite_origin){.op = op, .role = (ptq_tflite_role)role};
    return PTQ_OK;
}

static bool reads_dequantized(const ptq_importing *im)
{
    for (size_t slot = 0; slot < im->op->inputs.count; slot++) {
        const ptq_imported_tensor *tensor = ptq_import_tensor(im, slot);
        const ptq_node *producer = tensor ? tensor->value->producer : NULL;
        const ptq_tflite_origin *origin = producer ? producer->source : NULL;

        if (origin && origin->op->code == TFL_DEQUANTIZE && ptq_node_is(producer, PTQ_DEQUANTIZE))
            return true;
    }
    return false;
}

/* In the graph, a float operator between DEQUANTIZE and QUANTIZE looks like an integer one. */
static void mark_floats(ptq_importing *im, const ptq_node *before)
{
    if (im->status || !before || !reads_dequantized(im))
        return;
    for (ptq_node *node = before->next; node; node = node->next)
        PTQ_IMPORT_TRY(im, ptq_attr_set_int(node, PTQ_STAYS_FLOAT, 1, im->err));
}

static ptq_status import_operator(ptq_importing *im, const ptq_tflite_operator *op, ptq_error *err)
{
    const ptq_node *before = im->graph->last;

    im->op = op;
    im->builtin = ptq_tflite_builtin_of(op->code);
    PTQ_TRY(make_origins(im, op, err));
    if (is_importable(im))
        im->builtin->import(im);
    else
        ptq_import_opaque(im);
    mark_floats(im, before);
    for (size_t slot = 0; slot < op->outputs.count; slot++) {
        ptq_imported_tensor *result = ptq_import_result_tensor(im, slot);

        if (result->is_computed || result->value->constant || result->record->data.size)
            ptq_import_fail(im, "its output '%s' already has a value", result->value->name);
        result->is_computed = true;
    }
    return im->status;
}

static ptq_status import_body(ptq_importing *im, const ptq_tflite_subgraph *subgraph,
                              ptq_error *err)
{
    PTQ_TRY(declare_tensors(im, subgraph, err));
    for (size_t i = 0; i < subgraph->operators.count; i++)
        PTQ_TRY_AT(import_operator(im, &subgraph->operators.items[i], err), err,
                   "operator %zu (%s)", i, im->builtin->name ? im->builtin->name : "unknown");
    PTQ_TRY(make_origins(im, NULL, err)); /* a quantized constant may be an output by itself */
    for (size_t i = 0; i < subgraph->outputs.count; i++) {
        ptq_value *output =
            ptq_import_stored(im, &im->tensors[ptq_flat_int_at(subgraph->outputs, i)]);

        PTQ_TRY(im->status);
        PTQ_PUSH(im->graph->outputs, im->graph->arena, err, output);
    }
    return PTQ_OK;
}

/* Into `im->graph`. */
static ptq_status import_subgraph(ptq_importing *im, size_t place, ptq_error *err)
{
    ptq_tflite_subgraph *subgraph = &im->source->file.subgraphs.items[place];
    ptq_arena *arena = im->graph->arena;
    size_t *ids;

    PTQ_TRY(ptq_import_prefer_builtins(subgraph, arena, err));
    PTQ_NEW(im->tensors, arena, subgraph->tensors.count, err);
    PTQ_NEW(ids, arena, subgraph->tensors.count, err);
    PTQ_TRY(import_body(im, subgraph, err));
    for (size_t index = 0; index < subgraph->tensors.count; index++) {
        const ptq_imported_tensor *tensor = &im->tensors[index];
        const ptq_value *real = tensor->real[PTQ_TFLITE_AS_STORED];

        ids[index] = (tensor->expands && real ? real : tensor->value)->id;
    }
    im->source->value_ids[place] = ids;
    im->graph->source = subgraph;
    return PTQ_OK;
}

static ptq_status import_callee(const ptq_importing *im, const char *name, size_t place,
                                ptq_error *err)
{
    ptq_importing inner = {im->source, .err = err};

    PTQ_TRY(ptq_subgraph_create(im->node, &inner.graph, err));
    PTQ_TRY(
        ptq_attr_set(im->node, (ptq_attribute){name, PTQ_ATTR_GRAPH, .graph = inner.graph}, err));
    PTQ_TRY_AT(import_subgraph(&inner, place, err), err, "subgraph %zu", place);
    return PTQ_OK;
}

void ptq_import_call(ptq_importing *im)
{
    static const char *const names[][TFL_CALLEES] = {{"then_branch", "else_branch"},
                                                     {"condition", "body"}};

    ptq_import_opaque(im);
    for (size_t i = 0; ptq_tflite_calls(&im->source->file, im->op) && i < TFL_CALLEES; i++)
        PTQ_IMPORT_TRY(im, import_callee(im, names[im->op->code == TFL_WHILE][i],
                                         (size_t)ptq_tflite_int(im->op, i, 0), im->err));
}

static void set_aliases(const ptq_importing *im, const ptq_tflite_bindings *bindings)
{
    for (size_t i = 0; i < bindings->count; i++)
        im->tensors[bindings->items[i].tensor].value->alias = bindings->items[i].name;
}

static const char *describe(ptq_arena *arena, const ptq_tflite_file *file,
                            const ptq_tflite_signature *signature)
{
    if (file->signatures.count > 1 && signature)
        return ptq_arena_printf(arena, "TFLite, signature '%s' of %zu", signature->key,
                                file->signatures.count);
    return "TFLite";
}

ptq_status ptq_tflite_read(ptq_model *model, const char *signature_key, ptq_error *err)
{
    ptq_arena *arena = &model->arena;
    const ptq_tflite_signature *signature;
    ptq_tflite_source *source;
    ptq_importing im = {.err = err};

    PTQ_NEW(source, arena, 1, err);
    PTQ_TRY(ptq_tflite_parse(model->files.items[0], arena, &source->file, err));
    PTQ_TRY(find_signature(&source->file, signature_key, &signature, err));
    source->subgraph = signature ? signature->subgraph : 0;
    PTQ_TRY(ptq_tflite_separate_calls(&source->file, source->subgraph, arena, err));

    im.source = source;
    PTQ_TRY(ptq_graph_create(arena, &im.graph, err));
    PTQ_NEW(source->value_ids, arena, source->file.subgraphs.count, err);
    PTQ_TRY(import_subgraph(&im, source->subgraph, err));
    if (signature)
        set_aliases(&im, &signature->inputs);

    model->graph = im.graph;
    model->source = source;
    model->signatures = source->file.signatures.count;
    PTQ_TRY_MEMORY(model->description = describe(arena, &source->file, signature), err);
    return ptq_graph_link(im.graph, err);
}
