#include "backends/decoder.h"

#include "formats/decoder/decoder.h"
#include "graph/qmatrix_node.h"
#include "ops/table.h"
#include "ops/transformer/experts.h"

ptq_status ptq_decoder_check_scheme(const ptq_plan *plan, const ptq_node_plan *chosen,
                                    ptq_error *err)
{
    if (chosen->scheme.weights.granularity == PTQ_BY_TENSOR)
        return ptq_plan_refuse(
            plan, chosen, err,
            "has no single scale for a matrix; set weights.granularity to block or channel");
    if (chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT16)
        return ptq_plan_refuse(plan, chosen, err,
                               "has no int16 activations; set activations.type to float");
    return PTQ_OK;
}

ptq_node *ptq_decoder_tied_embedding(const ptq_layer *matrix)
{
    ptq_node *first = matrix->weights->uses.items[0].node;

    return first != matrix->node ? first : NULL;
}

bool ptq_decoder_is_head(const ptq_node *node)
{
    return node->source && ((const ptq_module *)node->source)->role == PTQ_HEAD;
}

ptq_node *ptq_decoder_first_expert(const ptq_node *node, bool for_all)
{
    const ptq_module *module = node->source;
    const ptq_node *dispatch = module ? ptq_dispatch_before(node) : NULL;

    if (!dispatch)
        return NULL;

    ptq_node *first = for_all ? node->graph->first : dispatch->inputs.items[1]->producer;
    while (!first->source ||
           ((const ptq_module *)first->source)->role != (for_all ? PTQ_GATE : module->role))
        first = first->next;
    return first;
}

static void copy_scheme(ptq_node_plan *to, const ptq_node_plan *from)
{
    to->scheme = from->scheme;
    to->user_rule = from->user_rule;
}

/* The last rule for any of the experts that are stored together holds for them all. */
static void spread_rules_over_experts(const ptq_plan *plan)
{
    for (int spreads = 0; spreads < 2; spreads++)
        PTQ_EACH_NODE (node, plan->graph) {
            if (!ptq_decoder_first_expert(node, true))
                continue;
            ptq_node_plan *own = ptq_plan_of(plan, node);
            ptq_node_plan *first = ptq_plan_of(plan, plan->target->fused_layers(node).nodes[0]);

            if (spreads)
                copy_scheme(own, first);
            else if (own->user_rule && (!first->user_rule || own->user_rule > first->user_rule))
                copy_scheme(first, own);
        }
}

static const char *why_float(ptq_module_role role)
{
    if (role == PTQ_BLOCK_PROJECTION)
        return "it feeds every block, and stays float as in llama.cpp's own files";
    return role > PTQ_HEAD ? "a classifier's layers stay float"
                           : "routers and tables of positions stay float";
}

ptq_status ptq_decoder_choose_modes(ptq_plan *plan, ptq_error *err)
{
    const ptq_decoder *decoder = plan->graph->source;

    if (plan->options->interface == PTQ_INTERFACE_INTEGER)
        return ptq_plan_refuse(plan, &(ptq_node_plan){0}, err,
                               "has no integer interface; leave out that key");
    if (decoder->family->is_encoder && plan->options->kv_cache)
        return ptq_plan_refuse(plan, &(ptq_node_plan){0}, err,
                               "has no KV cache for an encoder; leave out kv_cache");
    spread_rules_over_experts(plan);
    PTQ_EACH_NODE (node, plan->graph) {
        ptq_node_plan *chosen = ptq_plan_of(plan, node);
        ptq_layer matrix;
        const bool is_table = ptq_table_find(node, &matrix);

        if (!is_table && !ptq_layer_find(node, &matrix))
            continue;
        if (ptq_role_stays_float(((const ptq_module *)node->source)->role)) {
            chosen->reason = why_float(((const ptq_module *)node->source)->role);
            continue;
        }
        const ptq_node *embedding = ptq_decoder_tied_embedding(&matrix);
        if (embedding && (!chosen->user_rule || decoder->family->gguf.always_ties))
            copy_scheme(chosen, ptq_plan_of(plan, embedding));
        if (chosen->scheme.weights.type == PTQ_WEIGHTS_FLOAT) {
            PTQ_TRY(ptq_plan_cite_rule(plan, chosen, err));
            continue;
        }
        chosen->mode = is_table || ptq_decoder_is_head(node) ? PTQ_TABLE : PTQ_WEIGHT_ONLY;
        PTQ_TRY(plan->target->fit_layer(plan, &matrix, err));
        if (chosen->mode == PTQ_LEFT_FLOAT && !chosen->reason)
            PTQ_TRY(ptq_plan_cite_rule(plan, chosen, err));
    }
    return PTQ_OK;
}

ptq_status ptq_decoder_lower(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                             ptq_error *err)
{
    return ptq_qmatrix_apply(node, ptq_plan_of(a->plan, planned->node)->weights, err);
}
