#include "formats/tflite/export/exporting.h"
#include "formats/tflite/tflite.h"

#include <string.h>

static ptq_status empty_table(ptq_arena *arena, size_t count, int32_t **table, ptq_error *err)
{
    PTQ_NEW(*table, arena, count, err);
    for (size_t i = 0; i < count; i++)
        (*table)[i] = PTQ_NO_TENSOR;
    return PTQ_OK;
}

/* The type of an input's codes, where the graph has been given an integer interface. */
static ptq_status input_type(const ptq_value *input, const ptq_qtype **type, ptq_error *err)
{
    *type = NULL;
    for (size_t i = 0; i < input->uses.count && !*type; i++)
        if (ptq_node_is(input->uses.items[i].node, PTQ_DEQUANTIZE))
            PTQ_TRY(ptq_conversion_type(input->uses.items[i].node, type, err));
    return PTQ_OK;
}

static ptq_status export_inputs(ptq_exporting *e, ptq_error *err)
{
    const ptq_values *values = &e->graph->inputs;
    int32_t *inputs;

    PTQ_NEW(inputs, e->arena, values->count, err);
    for (size_t i = 0; i < values->count; i++) {
        ptq_tflite_tensor record =
            e->original->tensors.items[ptq_flat_int_at(e->original->inputs, i)];
        const ptq_qtype *type;

        if (e->target->fixed_shapes)
            PTQ_TRY(ptq_export_fix_shape(e, &values->items[i]->shape, &record, err));
        PTQ_TRY(input_type(values->items[i], &type, err));
        if (type)
            PTQ_TRY(ptq_export_activation(e, record, type, &inputs[i], err));
        else
            PTQ_TRY(ptq_export_tensor(e, record, &inputs[i], err));
        e->tensor_of[values->items[i]->id] = inputs[i];
    }
    e->made.inputs = (ptq_flat_vector){inputs, values->count};
    return PTQ_OK;
}

static ptq_status export_outputs(ptq_exporting *e, ptq_error *err)
{
    const ptq_values *values = &e->graph->outputs;
    int32_t *outputs;

    PTQ_NEW(outputs, e->arena, values->count, err);
    for (size_t i = 0; i < values->count; i++)
        PTQ_TRY(ptq_export_value(e, values->items[i], &(ptq_constant_need){0}, &outputs[i], err));
    e->made.outputs = (ptq_flat_vector){outputs, values->count};
    return PTQ_OK;
}

static ptq_status name_interface(ptq_exporting *e, ptq_flat_vector made, ptq_flat_vector original,
                                 bool *is_named, ptq_names *taken, ptq_error *err)
{
    for (size_t i = 0; i < made.count; i++) {
        const int32_t index = ptq_flat_int_at(made, i);
        const char *name = e->original->tensors.items[ptq_flat_int_at(original, i)].name;

        e->made.tensors.items[index].name = name;
        is_named[index] = true;
        if (name)
            PTQ_TRY(ptq_names_set(taken, e->arena, name, (void *)name, err));
    }
    return PTQ_OK;
}

/* Where one tensor has become several, the interface or else the first keeps the name, and the
 * others add their type to it. Tensors that the original named alike stay so. */
static ptq_status name_tensors(ptq_exporting *e, ptq_error *err)
{
    ptq_names taken = {0};
    bool *is_named;

    PTQ_NEW(is_named, e->arena, e->made.tensors.count, err);
    PTQ_TRY(name_interface(e, e->made.inputs, e->original->inputs, is_named, &taken, err));
    PTQ_TRY(name_interface(e, e->made.outputs, e->original->outputs, is_named, &taken, err));
    for (size_t i = 0; i < e->made.tensors.count; i++) {
        ptq_tflite_tensor *tensor = &e->made.tensors.items[i];
        ptq_value *renamed;

        if (is_named[i] || !tensor->name || !tensor->name[0])
            continue;
        if (ptq_names_get(&taken, tensor->name) != tensor->name) {
            PTQ_TRY(ptq_names_set(&taken, e->arena, tensor->name, (void *)tensor->name, err));
            continue;
        }
        const char *suffix =
            ptq_arena_printf(e->arena, "_%s", ptq_dtypes[ptq_tflite_dtype(tensor)].name);
        PTQ_TRY_MEMORY(suffix, err);
        PTQ_TRY(ptq_value_derive(e->graph, tensor->name, suffix, &renamed, err));
        tensor->name = renamed->name;
    }
    return PTQ_OK;
}

static size_t count_effects(const ptq_tflite_subgraph *subgraph)
{
    size_t count = 0;

    for (size_t i = 0; i < subgraph->operators.count; i++)
        count += subgraph->operators.items[i].outputs.count == 0;
    return count;
}

static ptq_status export_subgraph(ptq_exporting *e, ptq_error *err)
{
    e->original = e->graph->source;
    PTQ_TRY(empty_table(e->arena, e->original->tensors.count, &e->copy_of, err));
    PTQ_TRY(export_inputs(e, err));
    PTQ_EACH_NODE (node, e->graph)
        PTQ_TRY_AT(ptq_export_node(e, node, err), err, "node '%s'", ptq_node_label(node));
    PTQ_TRY(export_outputs(e, err));
    /* No output depends on such an operator, so pruning takes it for dead. */
    if (count_effects(&e->made) != count_effects(e->original))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it keeps state in resource variables, which quantizing would lose; "
                        "export it with the state as inputs and outputs");
    for (size_t i = 0; i < e->made.operators.count; i++)
        e->made.operators.items[i].version =
            ptq_tflite_version(e->target, &e->made, &e->made.operators.items[i]);
    e->made.name = e->original->name;
    PTQ_TRY(name_tensors(e, err));
    e->file->subgraphs.items[ptq_export_place(e)] = e->made;
    return PTQ_OK;
}

/* Those of IF and WHILE, at any depth. Each keeps its place in the file. */
static ptq_status export_callees(const ptq_exporting *root, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, root->graph)
        for (ptq_graph *graph = NULL; (graph = ptq_next_subgraph(node, graph));) {
            ptq_exporting callee = *root;

            callee.graph = graph;
            PTQ_TRY_AT(export_subgraph(&callee, err), err, "in '%s'", ptq_node_label(node));
        }
    return PTQ_OK;
}

static ptq_status rebind(ptq_exporting *e, ptq_flat_vector made, ptq_flat_vector original,
                         ptq_tflite_bindings *bindings, ptq_error *err)
{
    const ptq_tflite_bindings old = *bindings;

    *bindings = (ptq_tflite_bindings){0};
    for (size_t i = 0; i < old.count; i++) {
        size_t place = 0;

        while (place < original.count &&
               (uint32_t)ptq_flat_int_at(original, place) != old.items[i].tensor)
            place++;
        if (place == original.count)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "the signature's '%s' is neither an input nor an output; convert the "
                            "model again",
                            old.items[i].name);
        PTQ_PUSH(*bindings, e->arena, err,
                 (ptq_tflite_binding){old.items[i].name, (uint32_t)ptq_flat_int_at(made, place)});
    }
    return PTQ_OK;
}

/* The rest of the source's file. */
static ptq_status assemble(ptq_exporting *e, ptq_error *err)
{
    const ptq_tflite_file *old = &e->source->file;
    ptq_tflite_file *file = e->file;

    for (size_t i = 0; i < old->signatures.count; i++) {
        ptq_tflite_signature signature = old->signatures.items[i];

        if (signature.subgraph == e->source->subgraph) {
            PTQ_TRY(rebind(e, e->made.inputs, e->original->inputs, &signature.inputs, err));
            PTQ_TRY(rebind(e, e->made.outputs, e->original->outputs, &signature.outputs, err));
        }
        PTQ_PUSH(file->signatures, e->arena, err, signature);
    }
    /* Micro's memory plan gives an offset for each of the old tensors, and would corrupt the new.
     */
    for (size_t i = 0; i < old->metadata.count; i++)
        if (strcmp(old->metadata.items[i].name, TFL_MEMORY_PLAN) != 0)
            PTQ_PUSH(file->metadata, e->arena, err, old->metadata.items[i]);
    return PTQ_OK;
}

static ptq_status write_file(ptq_exporting *e, const char *path, ptq_error *err)
{
    const ptq_tflite_file *old = &e->source->file;

    e->file->subgraphs = old->subgraphs;
    PTQ_TRY_MEMORY(e->file->subgraphs.items =
                       ptq_arena_copy(e->arena, old->subgraphs.items,
                                      old->subgraphs.count * sizeof *old->subgraphs.items),
                   err);
    PTQ_TRY(empty_table(e->arena, e->graph->values.count, &e->tensor_of, err));
    PTQ_TRY(empty_table(e->arena, e->graph->values.count, &e->codes_of, err));
    PTQ_TRY(export_callees(e, err));
    PTQ_TRY(export_subgraph(e, err));
    PTQ_TRY(assemble(e, err));
    PTQ_TRY(ptq_export_share_weights(e, err));
    return ptq_tflite_serialize(e->file, e->arena, path, err);
}

ptq_status ptq_tflite_write(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                            const char *path, ptq_error *err)
{
    const ptq_tflite_source *source = model->source;
    ptq_arena arena = {0};
    ptq_tflite_file file = {source->file.bytes, .description = source->file.description};
    ptq_exporting exporting = {
        .graph = graph,
        .target = target,
        .arena = &arena,
        .source = source,
        .file = &file,
    };
    const ptq_status status = write_file(&exporting, path, err);

    ptq_arena_free(&arena);
    return status;
}
