#include "formats/decoder/folded.h"

#include "ops/traits.h"

#include <math.h>

static bool has_role(const ptq_node *node, ptq_module_role a, ptq_module_role b)
{
    const ptq_module *module = node->source;

    return module && (module->role == a || module->role == b);
}

ptq_status ptq_decoder_mark_folded(ptq_graph *graph, ptq_error *err)
{
    bool in_branch = false;

    graph->has_folded_scales = true;
    PTQ_EACH_NODE (node, graph) {
        ptq_value *result = node->outputs.items[0];

        in_branch |= has_role(node, PTQ_ATTENTION_NORM, PTQ_MLP_NORM);
        in_branch &= !has_role(node, PTQ_ATTENTION_OUT, PTQ_DOWN) &&
                     !has_role(node, PTQ_LINEAR_OUT, PTQ_SHARED_DOWN);
        if (in_branch && !result->is_output && !has_role(node, PTQ_QUERY, PTQ_KEY))
            PTQ_TRY_MEMORY(result->name = ptq_arena_printf(graph->arena, "%s.folded", result->name),
                           err);
    }
    return PTQ_OK;
}

ptq_stream_part ptq_stream_part_of(const ptq_module *module)
{
    if (!module)
        return PTQ_STREAM_APART;
    switch (module->role) {
    case PTQ_EMBEDDING:
        return PTQ_STREAM_SOURCE;
    case PTQ_ATTENTION_NORM:
    case PTQ_MLP_NORM:
    case PTQ_FINAL_NORM:
        return PTQ_STREAM_NORM;
    case PTQ_QKV:
    case PTQ_QUERY:
    case PTQ_KEY:
    case PTQ_VALUE:
    case PTQ_LINEAR_QKV:
    case PTQ_LINEAR_GATE:
    case PTQ_LINEAR_STRENGTH:
    case PTQ_LINEAR_STEP:
    case PTQ_SHARED_GATE:
    case PTQ_SHARED_UP:
    case PTQ_SHARED_ROUTER:
    case PTQ_ROUTER:
    case PTQ_GATE_UP:
    case PTQ_GATE:
    case PTQ_UP:
    case PTQ_HEAD:
        return PTQ_STREAM_READER;
    case PTQ_ATTENTION_OUT:
    case PTQ_LINEAR_OUT:
    case PTQ_SHARED_DOWN:
    case PTQ_DOWN:
        return PTQ_STREAM_WRITER;
    case PTQ_QUERY_NORM:
    case PTQ_KEY_NORM:
    case PTQ_LINEAR_CONV:
    case PTQ_LINEAR_STEP_BIAS:
    case PTQ_LINEAR_DECAY:
    case PTQ_LINEAR_NORM:
        return PTQ_STREAM_APART;
    default:
        return PTQ_STREAM_OBSTACLE;
    }
}

ptq_status ptq_decoder_mark_rotated(ptq_graph *graph, ptq_error *err)
{
    bool *rotated;

    PTQ_NEW(rotated, graph->arena, graph->values.count, err);
    PTQ_EACH_NODE (node, graph) {
        const ptq_stream_part part = ptq_stream_part_of(node->source);
        ptq_value *result = node->outputs.items[0];

        rotated[result->id] = part == PTQ_STREAM_SOURCE || part == PTQ_STREAM_WRITER;
        for (size_t i = 0; part != PTQ_STREAM_READER && i < node->inputs.count; i++)
            rotated[result->id] |= node->inputs.items[i] && rotated[node->inputs.items[i]->id];
        if (rotated[result->id] && !result->is_output)
            PTQ_TRY_MEMORY(result->name = ptq_arena_printf(graph->arena, "%s.turned", result->name),
                           err);
    }
    return PTQ_OK;
}

/* By far more than a 16-bit float would, in a few rows of two float tables. */
static bool embeddings_differ(const ptq_decoder *a, const ptq_decoder *b)
{
    enum { ROWS = 8 };
    const ptq_module *first = a->modules.items, *second = b->modules.items;
    double signal = 0, noise = 0;

    if (!first->weights.type || !second->weights.type ||
        !ptq_shape_equal(&first->weights.shape, &second->weights.shape))
        return false;
    for (size_t i = 0; i < ROWS * first->columns; i++) {
        const size_t row = i / first->columns * first->rows / ROWS;
        const size_t at = row * first->columns + i % first->columns;
        const double original = ptq_tensor_real(&second->weights, at);

        signal += original * original;
        noise += pow(ptq_tensor_real(&first->weights, at) - original, 2);
    }
    return noise > signal / 4;
}

static const ptq_node *next_norm(const ptq_node *node)
{
    while (node && !has_role(node, PTQ_ATTENTION_NORM, PTQ_MLP_NORM))
        node = node->next;
    return node;
}

/* By more than a 16-bit float would. */
static bool gains_differ(const ptq_node *a, const ptq_node *b)
{
    const ptq_tensor *first = ptq_node_constant(a, ptq_traits_of(a)->gain);
    const ptq_tensor *second = ptq_node_constant(b, ptq_traits_of(b)->gain);

    for (size_t i = 0;
         first && second && i < PTQ_MIN(ptq_tensor_count(first), ptq_tensor_count(second)); i++)
        if (fabs(ptq_tensor_real(first, i) / ptq_tensor_real(second, i) - 1) > 0.02)
            return true;
    return false;
}

ptq_status ptq_decoder_detect_folded(const ptq_model *model, const ptq_model *source,
                                     ptq_error *err)
{
    if (!ptq_model_is_decoder(model) || !ptq_model_is_decoder(source))
        return PTQ_OK;
    if (model->graph->first && source->graph->first &&
        embeddings_differ(model->source, source->source))
        return ptq_decoder_mark_rotated(model->graph, err);
    for (const ptq_node *a = next_norm(model->graph->first), *b = next_norm(source->graph->first);
         a && b; a = next_norm(a->next), b = next_norm(b->next))
        if (gains_differ(a, b))
            return ptq_decoder_mark_folded(model->graph, err);
    return PTQ_OK;
}
