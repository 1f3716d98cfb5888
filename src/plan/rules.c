#include "plan/rules.h"

#include "config/nearest.h"
#include "ops/table.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

/* A name such as "block[0]" also matches as it is written. */
static bool name_matches(const char *pattern, const char *name)
{
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

bool ptq_rule_matches(const ptq_rule *rule, const ptq_node *node)
{
    return (!rule->name || name_matches(rule->name, ptq_node_label(node)) ||
            (node->other_name && name_matches(rule->name, node->other_name))) &&
           (!rule->op || strcasecmp(rule->op, node->op) == 0);
}

static ptq_status refuse_unmatched(const ptq_plan *plan, const ptq_rule *rule, ptq_error *err)
{
    const ptq_rule op_alone = {.op = rule->op};
    ptq_nearest names = {.wanted = rule->name ? rule->name : ""},
                ops = {.wanted = rule->op ? rule->op : ""};

    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        ptq_nearest_offer(&ops, node->op, strlen(node->op));
        if (ptq_rule_matches(&op_alone, node))
            ptq_nearest_offer(&names, ptq_node_label(node), strlen(ptq_node_label(node)));
    }
    if (rule->op && !names.count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the rule matches nothing: no node has the operator '%s'; the nearest "
                        "are %s",
                        rule->place, rule->op, ptq_nearest_print(&ops).text);
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: the rule matches nothing: no %s%snode is named '%s'; the nearest are %s",
                    rule->place, ops.wanted, rule->op ? " " : "", names.wanted,
                    ptq_nearest_print(&names).text);
}

/* At 8 bits for each row a table costs next to no accuracy, and at 4 it costs as much as the
 * layers. */
ptq_scheme ptq_scheme_before_rules(const ptq_plan *plan, ptq_node *node)
{
    ptq_scheme scheme = plan->options->scheme;
    ptq_layer table;

    if (scheme.weights.type != PTQ_WEIGHTS_FLOAT && ptq_table_find(node, &table)) {
        scheme.weights.type = PTQ_WEIGHTS_INT8;
        scheme.weights.granularity = PTQ_BY_CHANNEL;
        scheme.weights.symmetric = PTQ_SYMMETRY_AUTO;
    }
    if (plan->target->start_scheme)
        plan->target->start_scheme(plan, node, &scheme);
    return scheme;
}

static ptq_status refuse_small_floats(const ptq_plan *plan, ptq_error *err)
{
    static const char advice[] = "that is for checkpoints, with the target compressed-tensors";
    const ptq_target *target = plan->target;

    if (plan->options->kv_cache == PTQ_CACHE_FP8 && !target->has_fp8_cache)
        return ptq_plan_refuse(plan, &(ptq_node_plan){0}, err, "takes no kv_cache; %s", advice);
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        const ptq_weight_type type = chosen->scheme.weights.type;

        if (type == PTQ_WEIGHTS_NVFP4 && !target->has_nvfp4)
            return ptq_plan_refuse(plan, chosen, err, "has no nvfp4; %s", advice);
        if ((type == PTQ_WEIGHTS_FP8 || chosen->scheme.activations.type == PTQ_ACTIVATIONS_FP8) &&
            !target->has_fp8)
            return ptq_plan_refuse(plan, chosen, err, "has no fp8; %s, or for ONNX with tensorrt",
                                   advice);
    }
    return PTQ_OK;
}

ptq_status ptq_plan_schemes(ptq_plan *plan, ptq_error *err)
{
    const ptq_options *options = plan->options;

    PTQ_EACH_NODE_DEEP (node, plan->graph)
        ptq_plan_of(plan, node)->scheme = ptq_scheme_before_rules(plan, node);
    for (size_t i = 0; i < options->rules.count; i++) {
        const ptq_rule *rule = &options->rules.items[i];
        bool matched = false;

        PTQ_EACH_NODE_DEEP (node, plan->graph) {
            ptq_node_plan *chosen = ptq_plan_of(plan, node);

            if (!ptq_rule_matches(rule, node))
                continue;
            ptq_rule_apply(rule, &chosen->scheme);
            chosen->user_rule = rule;
            matched = true;
        }
        if (!matched)
            return refuse_unmatched(plan, rule, err);
    }
    return refuse_small_floats(plan, err);
}
