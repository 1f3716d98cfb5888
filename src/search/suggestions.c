#include "search/suggestions.h"

#include "report/findings.h"
#include "search/mix_rules.h"

#include <string.h>

/* One step up. False where there is none. */
static bool promote_scheme(const ptq_node_plan *chosen, bool integer_only, ptq_scheme *scheme)
{
    const ptq_activation_type wider = integer_only ? PTQ_ACTIVATIONS_INT16 : PTQ_ACTIVATIONS_FLOAT;
    const bool by_token = chosen->weights && chosen->weights->input.type;

    *scheme = chosen->scheme;
    if (chosen->weights && ptq_weight_bits(scheme->weights.type) < 8) {
        scheme->weights.type = PTQ_WEIGHTS_INT8;
    } else if (scheme->activations.type != wider &&
               (chosen->mode == PTQ_STATIC || chosen->mode == PTQ_DYNAMIC || by_token)) {
        scheme->activations.type = wider;
        return !integer_only || (chosen->rule && !chosen->rule->lacks_int16);
    } else {
        scheme->weights.type = PTQ_WEIGHTS_FLOAT;
        return chosen->weights && !integer_only;
    }
    return true;
}

/* Rules match the model's own nodes, and not those that a rewrite has added. */
static ptq_node *find_node(const ptq_graph *graph, const ptq_layer_report *layer)
{
    PTQ_EACH_NODE_DEEP (node, graph)
        if (ptq_node_is(node, layer->op) && strcmp(ptq_node_label(node), layer->name) == 0)
            return node;
    return NULL;
}

static bool is_suggested(const ptq_report *report, const ptq_layer_report *layer)
{
    for (size_t i = 0; i < report->study.rules.count; i++)
        if (strcmp(report->study.rules.items[i].name, layer->name) == 0 &&
            strcmp(report->study.rules.items[i].op, layer->op) == 0)
            return true;
    return false;
}

static ptq_status suggest(const ptq_plan *plan, const ptq_graph *own, const ptq_layer_report *layer,
                          ptq_report *report, ptq_error *err)
{
    ptq_node *node = find_node(plan->graph, layer);
    ptq_scheme scheme;

    if (!node || !find_node(own, layer) || is_suggested(report, layer) ||
        !promote_scheme(ptq_plan_of(plan, node), ptq_target_shuns_floats(plan->target), &scheme))
        return PTQ_OK;

    const ptq_layer_group group = plan->target->fused_layers ? plan->target->fused_layers(node)
                                                             : (ptq_layer_group){{node}, 1};
    for (size_t i = 0; i < group.count; i++) {
        const ptq_rule rule = ptq_precision_rule(
            ptq_node_label(group.nodes[i]), group.nodes[i]->op,
            (ptq_node_precision){scheme.weights.type, .activations = scheme.activations.type});
        ptq_rule_report entry;

        PTQ_TRY(ptq_rule_to_report(&rule, report, &entry, err));
        PTQ_PUSH(report->study.rules, &report->arena, err, entry);
    }
    return PTQ_OK;
}

ptq_status ptq_suggest_promotions(const ptq_plan *plan, const ptq_graph *own, ptq_report *report,
                                  ptq_error *err)
{
    enum { MOST_LAYERS = 8 };
    const double enough = 0.8;
    size_t worst[MOST_LAYERS];
    const size_t count =
        report->check_samples ? ptq_report_worst_layers(report, worst, MOST_LAYERS) : 0;
    double covered = 0;

    for (size_t i = 0; i < count && covered < enough; i++) {
        covered += report->layers.items[worst[i]].blame;
        PTQ_TRY(suggest(plan, own, &report->layers.items[worst[i]], report, err));
    }
    return PTQ_OK;
}
