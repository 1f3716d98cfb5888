#include "tools/tools.h"

#include "formats/decoder/decoder.h"
#include "formats/gguf/container.h"
#include "graph/qdq.h"
#include "graph/qmatrix_node.h"
#include "job/loaded.h"
#include "report/inventory.h"

#include <stdlib.h>
#include <string.h>

/* Float weights and their codes count; scales, zero points, shapes and axes do not. */
static size_t count_parameters(const ptq_value *value)
{
    for (size_t i = 0; value->constant && i < value->uses.count; i++) {
        const ptq_use use = value->uses.items[i];
        const bool converts = ptq_node_has(use.node, PTQ_OP_QUANTIZES | PTQ_OP_DEQUANTIZES);
        ptq_qmatrix matrix;

        if (use.slot != PTQ_QMATRIX_BIAS && ptq_qmatrix_find(use.node, &matrix))
            return use.slot == PTQ_QMATRIX_CODES ? matrix.rows * matrix.columns : 0;
        if (converts ? use.slot == 0 : ptq_dtypes[value->constant->type].is_float)
            return ptq_tensor_count(value->constant);
    }
    return 0;
}

static int commonest_first(const void *a, const void *b)
{
    const ptq_operator_count *first = a, *second = b;

    if (first->count != second->count)
        return first->count < second->count ? 1 : -1;
    return strcmp(first->op, second->op);
}

static ptq_status count_operators(const ptq_graph *graph, ptq_inventory *inventory, ptq_error *err)
{
    ptq_names counters = {0};
    size_t nodes = 0;

    PTQ_EACH_NODE_DEEP (node, graph)
        nodes++;
    PTQ_NEW(inventory->operators.items, graph->arena, nodes, err);
    PTQ_EACH_NODE_DEEP (node, graph) {
        ptq_operator_count *counter = ptq_names_get(&counters, node->op);

        if (!counter) {
            counter = &inventory->operators.items[inventory->operators.count++];
            PTQ_TRY(ptq_names_set(&counters, graph->arena, node->op, counter, err));
        }
        *counter = (ptq_operator_count){node->op, counter->count + 1};
    }
    qsort(inventory->operators.items, inventory->operators.count, sizeof(ptq_operator_count),
          commonest_first);
    return PTQ_OK;
}

static ptq_status list_quantized(const ptq_graph *graph, ptq_inventory *inventory, ptq_error *err)
{
    bool *listed;

    PTQ_NEW(listed, graph->arena, graph->values.count, err);
    PTQ_EACH_NODE_DEEP (node, graph) {
        const ptq_qtype *type;

        PTQ_TRY(ptq_conversion_type(node, &type, err));
        if (!type)
            continue;
        const ptq_value *codes = ptq_node_has(node, PTQ_OP_QUANTIZES) ? ptq_node_output(node, 0)
                                                                      : ptq_node_input(node, 0);
        if (!listed[codes->id])
            PTQ_PUSH(inventory->quantized, graph->arena, err, (ptq_quantized_tensor){codes, type});
        listed[codes->id] = true;
    }
    return PTQ_OK;
}

static ptq_status list_ports(const ptq_values *values, ptq_arena *arena, ptq_port **ports,
                             ptq_error *err)
{
    PTQ_NEW(*ports, arena, values->count, err);
    for (size_t i = 0; i < values->count; i++) {
        (*ports)[i] = (ptq_port){.index = i, .value = values->items[i]};
        PTQ_TRY(ptq_port_find_type(&(*ports)[i], err));
    }
    return PTQ_OK;
}

static ptq_status add_weights(const char *stem, const char *suffix, const char *type,
                              ptq_shape shape, ptq_inventory *inventory, ptq_error *err)
{
    ptq_arena *arena = inventory->model->graph->arena;
    const ptq_listed_weights entry = {ptq_arena_printf(arena, "%s%s", stem, suffix), type, shape};

    PTQ_TRY_MEMORY(entry.name && entry.type, err);
    PTQ_PUSH(inventory->weights, arena, err, entry);
    return PTQ_OK;
}

static ptq_status list_tensors(const ptq_tensor_set *set, ptq_inventory *inventory, ptq_error *err)
{
    for (size_t i = 0; i < set->all.count; i++) {
        const ptq_named_tensor *named = set->all.items[i];
        const char *type =
            named->storage ? named->storage->name : ptq_dtypes[named->tensor.type].name;

        PTQ_TRY(add_weights(named->name, "", type, ptq_gguf_shape_of(named), inventory, err));
    }
    return PTQ_OK;
}

/* A tied head has no tensor of its own. */
static ptq_status list_weights(const ptq_model *model, ptq_inventory *inventory, ptq_error *err)
{
    const ptq_decoder *decoder = model->source;

    if (model->gguf)
        return list_tensors(&model->gguf->tensors, inventory, err);
    for (size_t i = 0; i < decoder->modules.count - decoder->tied; i++) {
        const ptq_module *module = &decoder->modules.items[i];
        const char *name = module->name;
        const char *type = module->quantized.rows
                               ? ptq_qmatrix_summary(&module->quantized, model->graph->arena)
                               : ptq_dtypes[module->weights.type].name;

        PTQ_TRY(add_weights(name, ptq_module_suffix(module), type, ptq_module_shape(module),
                            inventory, err));
        if (module->bias.type)
            PTQ_TRY(add_weights(name, ".bias", ptq_dtypes[module->bias.type].name,
                                module->bias.shape, inventory, err));
    }
    return PTQ_OK;
}

static ptq_status list_unsupported(const ptq_graph *graph, ptq_inventory *inventory, ptq_error *err)
{
    inventory->unsupported.count = 0;
    PTQ_EACH_NODE_DEEP (node, graph) {
        const ptq_op *op;
        ptq_error why;

        if (ptq_op_for(node, &op, &why) == PTQ_OK)
            continue;
        const char *reason = ptq_arena_text(graph->arena, why.message, strlen(why.message));
        PTQ_TRY_MEMORY(reason, err);
        PTQ_PUSH(inventory->unsupported, graph->arena, err,
                 (ptq_unsupported_node){ptq_node_label(node), node->op, reason});
    }
    return PTQ_OK;
}

static ptq_status fill_inventory(const ptq_model *model, ptq_inventory *inventory, ptq_error *err)
{
    const ptq_graph *graph = model->graph;

    inventory->model = model;
    for (size_t i = 0; i < graph->values.count; i++)
        inventory->parameters += count_parameters(graph->values.items[i]);
    PTQ_TRY(count_operators(graph, inventory, err));
    PTQ_TRY(list_ports(&graph->inputs, graph->arena, &inventory->inputs, err));
    PTQ_TRY(list_ports(&graph->outputs, graph->arena, &inventory->outputs, err));
    PTQ_TRY(list_quantized(graph, inventory, err));
    if (ptq_model_is_decoder(model))
        PTQ_TRY(list_weights(model, inventory, err));
    return list_unsupported(graph, inventory, err);
}

/* Jobs run the folded graph, where a refused node may be gone or have the constants that it needs.
 * Where folding fails, the list for the file as it is stands. */
static ptq_status recheck_folded(ptq_loaded *folded, const ptq_engine *engine,
                                 const ptq_options *options, ptq_inventory *inventory,
                                 ptq_error *err)
{
    const ptq_status status = ptq_loaded_read(folded, engine, options->model,
                                              options->calibration.signature, options->target, err);

    if (status == PTQ_OK)
        return list_unsupported(folded->model->graph, inventory, err);
    return status == PTQ_ERR_MODEL ? PTQ_OK : status;
}

ptq_status ptq_job_inspect(const ptq_engine *engine, const ptq_options *options, bool as_json,
                           ptq_buffer *out, ptq_error *err)
{
    ptq_inventory inventory = {0};
    ptq_loaded folded = {0};
    ptq_model *model;

    PTQ_TRY(ptq_model_read(options->model, options->calibration.signature, &model, err));
    ptq_status status = fill_inventory(model, &inventory, err);
    if (status == PTQ_OK && inventory.unsupported.count)
        status = recheck_folded(&folded, engine, options, &inventory, err);
    if (status == PTQ_OK)
        status = (as_json ? ptq_inventory_json : ptq_inventory_text)(&inventory, out, err);
    ptq_loaded_close(&folded);
    ptq_model_free(model);
    return status;
}
