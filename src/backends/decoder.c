#include "backends/decoder.h"

#include "graph/qmatrix_node.h"
#include "ops/table.h"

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

ptq_status ptq_decoder_choose_modes(ptq_plan *plan, ptq_error *err)
{
    if (plan->options->interface == PTQ_INTERFACE_INTEGER)
        return ptq_plan_refuse(plan, &(ptq_node_plan){0}, err,
                               "has no integer interface; leave out that key");
    PTQ_EACH_NODE (node, plan->graph) {
        ptq_node_plan *chosen = ptq_plan_of(plan, node);
        ptq_layer matrix;
        const bool is_table = ptq_table_find(node, &matrix);

        if (!is_table && !ptq_layer_find(node, &matrix))
            continue;
        const ptq_node *embedding = ptq_decoder_tied_embedding(&matrix);
        if (embedding && !chosen->user_rule) {
            chosen->scheme = ptq_plan_of(plan, embedding)->scheme;
            chosen->user_rule = ptq_plan_of(plan, embedding)->user_rule;
        }
        if (chosen->scheme.weights.type == PTQ_WEIGHTS_FLOAT) {
            PTQ_TRY(ptq_plan_cite_rule(plan, chosen, err));
            continue;
        }
        chosen->mode = is_table || node->outputs.items[0]->is_output ? PTQ_TABLE : PTQ_WEIGHT_ONLY;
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
