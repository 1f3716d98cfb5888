#include "formats/decoder/decoder.h"

#include "graph/qmatrix_node.h"
#include "tensor/convert.h"

#include <math.h>

ptq_shape ptq_module_shape(const ptq_module *module)
{
    if (module->taps)
        return (ptq_shape){3, {(int64_t)module->rows, 1, (int64_t)module->taps}};
    return (ptq_shape){module->columns ? 2 : 1, {(int64_t)module->rows, (int64_t)module->columns}};
}

size_t ptq_block_window(const ptq_decoder *decoder, size_t block)
{
    const ptq_window_blocks *w = &decoder->window;
    const bool slides =
        w->listed ? w->listed[block] : block >= w->first && (!w->period || (block + 1) % w->period);

    return slides && !(w->spares_last && block + 1 == decoder->blocks) ? w->length : 0;
}

bool ptq_block_is_linear(const ptq_decoder *decoder, size_t block)
{
    const ptq_linear_blocks *linear = &decoder->linear;

    return linear->listed ? linear->listed[block] : linear->period && (block + 1) % linear->period;
}

ptq_key_heads ptq_block_heads(const ptq_decoder *decoder, size_t block)
{
    return decoder->local_heads.size && ptq_block_window(decoder, block)
               ? decoder->local_heads
               : (ptq_key_heads){decoder->key_heads, decoder->head_size};
}

size_t ptq_block_mlp_width(const ptq_decoder *decoder, size_t block)
{
    const size_t width =
        decoder->experts.count ? decoder->experts.shared_width : decoder->mlp_width;

    return decoder->borrowers_are_wide && ptq_block_borrows(decoder, block) ? 2 * width : width;
}

bool ptq_module_feeds_attention(const ptq_module *module)
{
    return module->role == PTQ_QUERY || module->role == PTQ_KEY || module->role == PTQ_VALUE ||
           module->role == PTQ_QKV;
}

bool ptq_module_is_expert(const ptq_decoder *decoder, const ptq_module *module)
{
    return ptq_family_has(decoder->family, PTQ_ROUTER) && module->role >= PTQ_GATE &&
           module->role <= PTQ_DOWN;
}

ptq_shape ptq_module_gguf_shape(const ptq_decoder *decoder, const ptq_module *module, ptq_shape own)
{
    if (module->taps)
        return (ptq_shape){2, {own.dims[0], own.dims[2]}};
    if (!ptq_module_is_expert(decoder, module))
        return own;
    return (ptq_shape){own.rank + 1, {(int64_t)decoder->experts.count, own.dims[0], own.dims[1]}};
}

bool ptq_module_lacks_one(const ptq_decoder *decoder, const ptq_module *module)
{
    return decoder->family->norms_add_one && !decoder->as_in_gguf && !module->columns &&
           !ptq_role_is_linear(module->role);
}

float ptq_module_element(const ptq_decoder *decoder, const ptq_module *module, size_t index)
{
    const float stored = (float)ptq_tensor_real(&module->weights, index);

    if (module->role == PTQ_LINEAR_DECAY && !decoder->as_in_gguf)
        return -expf(stored);
    return ptq_module_lacks_one(decoder, module) ? stored + 1 : stored;
}

/* Where a transform has changed the node's constant, it replaces the module's: a matrix as it is,
 * and a vector in float32. */
static ptq_status take_changed(const ptq_model *model, const ptq_node *node, size_t slot,
                               ptq_tensor *own, ptq_error *err)
{
    const ptq_value *value = ptq_node_input(node, slot);
    const ptq_values *originals = &model->graph->values;

    if (!own->type || !value || !value->constant ||
        (value->id < originals->count && originals->items[value->id]->constant &&
         originals->items[value->id]->constant->data == value->constant->data))
        return PTQ_OK;
    if (own->shape.rank == 2) {
        *own = *value->constant;
        return PTQ_OK;
    }

    const bool lacks_one = ptq_module_lacks_one(model->source, node->source);
    *own = (ptq_tensor){.type = PTQ_F32, .shape = own->shape};
    PTQ_TRY(ptq_tensor_alloc(own, node->graph->arena, err));
    for (size_t i = 0; i < ptq_tensor_count(own); i++)
        ptq_element_set_real(own->data, own->type, i,
                             ptq_tensor_real(value->constant, i) - lacks_one);
    return PTQ_OK;
}

ptq_status ptq_decoder_from_graph(const ptq_model *model, const ptq_graph *graph,
                                  ptq_decoder *decoder, ptq_error *err)
{
    const ptq_decoder *source = model->source;
    const size_t count = source->modules.count;
    ptq_module *modules =
        ptq_arena_copy(graph->arena, source->modules.items, count * sizeof *modules);

    PTQ_TRY_MEMORY(modules, err);
    PTQ_EACH_NODE (node, graph) {
        if (!node->source)
            continue;
        ptq_module *module = &modules[(const ptq_module *)node->source - source->modules.items];

        module->written_type =
            (ptq_dtype)ptq_attr_int(node, PTQ_WRITTEN_TYPE, module->weights.type);
        PTQ_TRY(take_changed(model, node, 2, &module->bias, err));
        if (!ptq_node_is(node, PTQ_QMATRIX_GEMM) && !ptq_node_is(node, PTQ_QMATRIX_GATHER)) {
            PTQ_TRY(take_changed(model, node, !ptq_node_is(node, "Gather"), &module->weights, err));
            continue;
        }
        module->weights = (ptq_tensor){0};
        PTQ_TRY(ptq_qmatrix_of(node, &module->quantized, err));
    }
    *decoder = *source;
    decoder->modules.items = modules;
    decoder->tied &= modules[0].quantized.codes.data == modules[count - 1].quantized.codes.data &&
                     modules[0].written_type == modules[count - 1].written_type;
    return PTQ_OK;
}
