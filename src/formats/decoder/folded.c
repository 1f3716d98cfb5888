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
    for (const ptq_node *a = next_norm(model->graph->first), *b = next_norm(source->graph->first);
         a && b; a = next_norm(a->next), b = next_norm(b->next))
        if (gains_differ(a, b))
            return ptq_decoder_mark_folded(model->graph, err);
    return PTQ_OK;
}
