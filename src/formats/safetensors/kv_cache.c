#include "formats/safetensors/kv_cache.h"

#include "graph/qdq.h"

#include <math.h>
#include <string.h>

const char *const ptq_cache_scale_names[] = {"k_scale", "v_scale"};

enum { FIRST_CACHED_SLOT = 1 };

ptq_node *ptq_attention_before(const ptq_node *layer)
{
    const ptq_module *module = layer->source;

    if (!module || module->role != PTQ_ATTENTION_OUT)
        return NULL;

    ptq_node *node = layer->inputs.items[0]->producer;
    if (ptq_node_is(node, "Mul") &&
        ((const ptq_decoder *)layer->graph->source)->family->gates_attention)
        node = node->inputs.items[0]->producer;
    return ptq_attr_int(node, "kv_num_heads", 0) ? node : NULL;
}

/* It stands beside the layer, in the same module. NULL when memory runs out. */
static const char *tensor_name(const ptq_node *layer, size_t which)
{
    const char *name = ((const ptq_module *)layer->source)->name;

    return ptq_arena_printf(layer->graph->arena, "%.*s.%s", (int)(strrchr(name, '.') - name), name,
                            ptq_cache_scale_names[which]);
}

/* A tensor may have one scale for each head. */
static ptq_status spread_scales(const ptq_named_tensor *stored, ptq_key_heads heads,
                                ptq_graph *graph, ptq_value **scales, ptq_error *err)
{
    const size_t count = ptq_tensor_count(&stored->tensor), width = heads.count * heads.size;
    ptq_tensor spread = {.type = PTQ_F32, .shape = {1, {(int64_t)width}}};

    PTQ_TRY(ptq_tensor_alloc(&spread, graph->arena, err));
    for (size_t i = 0; i < width; i++) {
        const double scale = count == 1 || count == heads.count
                                 ? ptq_tensor_real(&stored->tensor, i / heads.size % count)
                                 : NAN;

        if (!(scale > 1e-30 && scale < 1e30))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "tensor '%s' is not one positive scale, or one for each head",
                            stored->name);
        ((float *)spread.data)[i] = (float)scale;
    }
    return ptq_constant_derive(graph, stored->name, "", &spread, scales, err);
}

static ptq_status round_input(ptq_node *attention, size_t slot, ptq_value *scales, ptq_error *err)
{
    static const char *const suffixes[] = {".steps", ".codes", ".rounded", ".cached"};
    ptq_graph *graph = attention->graph;
    ptq_value *input = attention->inputs.items[slot], *made[PTQ_COUNT(suffixes)];

    for (size_t i = 0; i < PTQ_COUNT(suffixes); i++)
        PTQ_TRY(ptq_value_derive(graph, input->name, suffixes[i], &made[i], err));
    PTQ_TRY(ptq_node_insert_call(graph, attention, "Div", (ptq_value *[]){input, scales}, 2,
                                 made[0], NULL, err));
    PTQ_TRY(ptq_cast_insert(graph, attention, made[0], PTQ_F8E4M3, made[1], err));
    PTQ_TRY(ptq_cast_insert(graph, attention, made[1], PTQ_F32, made[2], err));
    PTQ_TRY(ptq_node_insert_call(graph, attention, "Mul", (ptq_value *[]){made[2], scales}, 2,
                                 made[3], NULL, err));
    return ptq_node_set_input(attention, slot, made[3], err);
}

ptq_status ptq_kv_cache_read(ptq_model *model, const ptq_tensor_set *set, ptq_error *err)
{
    PTQ_EACH_NODE (node, model->graph)
        for (size_t i = 0; ptq_attention_before(node) && i < PTQ_COUNT(ptq_cache_scale_names);
             i++) {
            const char *name = tensor_name(node, i);
            ptq_value *scales;

            PTQ_TRY_MEMORY(name, err);

            const ptq_named_tensor *stored = ptq_tensor_set_take(set, name, "");
            if (!stored)
                continue;
            PTQ_TRY(spread_scales(
                stored, ptq_block_heads(model->source, ((const ptq_module *)node->source)->block),
                model->graph, &scales, err));
            PTQ_TRY(round_input(ptq_attention_before(node), FIRST_CACHED_SLOT + i, scales, err));
            model->rounds_cache = true;
        }
    return model->rounds_cache ? ptq_graph_link(model->graph, err) : PTQ_OK;
}

ptq_status ptq_kv_cache_list(const ptq_graph *graph, ptq_tensor_list *tensors, ptq_error *err)
{
    PTQ_EACH_NODE (node, graph)
        for (size_t i = 0; ptq_attention_before(node) && i < PTQ_COUNT(ptq_cache_scale_names);
             i++) {
            const float scale =
                ptq_attr_float(ptq_attention_before(node), ptq_cache_scale_names[i], 0);
            ptq_named_tensor named = {.tensor = {.type = PTQ_F32, .shape = {1, {1}}}};

            if (scale == 0)
                continue;
            PTQ_TRY_MEMORY(named.name = tensor_name(node, i), err);
            PTQ_TRY_MEMORY(named.tensor.data = ptq_arena_copy(graph->arena, &scale, sizeof scale),
                           err);
            PTQ_PUSH(*tensors, graph->arena, err, named);
        }
    return PTQ_OK;
}
