#include "search/mix_rules.h"

#include "config/keys.h"
#include "ops/recurrent/recurrent.h"
#include "ops/table.h"
#include "plan/rules.h"

#include <string.h>

ptq_rule ptq_precision_rule(const char *name, const char *op, ptq_node_precision precision)
{
    const uint64_t types = ptq_key_bit(ptq_key_find("weights.type", true)) |
                           ptq_key_bit(ptq_key_find("activations.type", true));
    const uint64_t granularity = ptq_key_bit(ptq_key_find("weights.granularity", true));
    const uint64_t blocks = granularity | ptq_key_bit(ptq_key_find("weights.block_size", true));
    const uint64_t rounding = ptq_key_bit(ptq_key_find("activations.rounding", true));

    return (ptq_rule){
        name,
        op,
        "the choice of precision",
        {.weights = {precision.weights, precision.one_scale ? PTQ_BY_TENSOR : PTQ_BY_BLOCK,
                     .block_size = precision.block},
         .activations = {precision.activations, .rounding = precision.rounding}},
        types | (precision.rounding ? rounding : 0) | (precision.block ? blocks : 0) |
            (precision.one_scale ? granularity : 0),
        .is_chosen = true};
}

/* All the nodes of one operator. */
typedef struct family {
    ptq_node_precision precision;
    bool differs, has_rule;
} family;

typedef struct writer {
    const ptq_mix_problem *problem;
    const ptq_mix *mix;
    const ptq_graph *own;
    ptq_arena *arena, scratch;
    ptq_options *options;
    ptq_names families;
} writer;

/* NULL for a node that stays as it is. */
static const ptq_mix_option *raised_option(const writer *w, const ptq_node *node)
{
    const size_t unit = ptq_mix_unit_named(w->problem, node);

    return unit != PTQ_NO_UNIT && w->mix[unit] ? ptq_mix_option_of(w->problem, w->mix, unit) : NULL;
}

static bool has_weights(ptq_node *node)
{
    return ptq_layer_find(node, &(ptq_layer){0}) || ptq_node_recurs(node);
}

/* Only a layer takes an input that is rounded as it runs, or a choice of that rounding. */
static ptq_node_precision precision_for(ptq_node *node, const ptq_mix_option *option)
{
    ptq_node_precision precision = option->precision;

    if (!has_weights(node) && precision.activations > PTQ_ACTIVATIONS_INT16)
        precision = (ptq_node_precision){precision.weights, PTQ_ACTIVATIONS_FLOAT,
                                         .block = precision.block};
    return precision;
}

static ptq_status find_families(writer *w, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, w->own) {
        const ptq_mix_option *option = raised_option(w, node);
        family *f = ptq_names_get(&w->families, node->op);

        if (!f) {
            PTQ_NEW(f, &w->scratch, 1, err);
            f->precision = option ? precision_for(node, option) : f->precision;
            PTQ_TRY(ptq_names_set(&w->families, &w->scratch, node->op, f, err));
        }
        f->differs |= !option || !ptq_same_precision(f->precision, precision_for(node, option));
    }
    return PTQ_OK;
}

static bool is_only_one_of_its_operator(const writer *w, const ptq_node *node)
{
    PTQ_EACH_NODE_DEEP (other, w->own)
        if (other != node && ptq_node_is(other, node->op))
            return false;
    return true;
}

/* The node's name, with backslashes if as a pattern it would match another too. */
static const char *pattern_for(const writer *w, const ptq_node *node)
{
    const char *label = ptq_node_label(node);
    const ptq_rule plain = {label, .op = node->op};
    char *pattern = ptq_arena_alloc(w->arena, 2 * strlen(label) + 1, 1), *end = pattern;
    bool escapes = false;

    if (strpbrk(label, "*?[\\"))
        PTQ_EACH_NODE_DEEP (other, w->own)
            escapes |= strcmp(ptq_node_label(other), label) != 0 && ptq_rule_matches(&plain, other);
    for (; pattern && *label; *end++ = *label++)
        if (escapes && strchr("*?[\\", *label))
            *end++ = '\\';
    return pattern;
}

/* One rule serves all the nodes of an operator where it can. */
static ptq_status add_rule(writer *w, ptq_node *node, ptq_error *err)
{
    family *f = ptq_names_get(&w->families, node->op);
    const bool for_all = !f->differs && (f->has_rule || !is_only_one_of_its_operator(w, node));
    const char *name = for_all ? "*" : pattern_for(w, node);
    const char *op = ptq_arena_printf(w->arena, "%s", node->op);

    if (for_all && f->has_rule)
        return PTQ_OK;
    f->has_rule = true;
    PTQ_TRY_MEMORY(name && op, err);
    PTQ_PUSH(w->options->rules, w->arena, err,
             ptq_precision_rule(name, op, precision_for(node, raised_option(w, node))));
    return PTQ_OK;
}

/* Many nodes between layers follow those by themselves. A plan shows which do not. */
static ptq_status add_rules_that_lack(writer *w, const ptq_plan *plan, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, w->own) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        const ptq_mix_option *option = raised_option(w, node);

        if (!option || has_weights(node))
            continue;
        if ((chosen->mode == PTQ_STATIC && !option->narrow &&
             chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT8) ||
            (ptq_table_find(node, &(ptq_layer){0}) &&
             chosen->scheme.weights.type != option->precision.weights))
            PTQ_TRY(add_rule(w, node, err));
    }
    return PTQ_OK;
}

static ptq_status write_rules(writer *w, const ptq_target *target, ptq_error *err)
{
    ptq_plan plan;

    PTQ_TRY(find_families(w, err));
    PTQ_EACH_NODE_DEEP (node, w->own)
        if (has_weights(node) && raised_option(w, node))
            PTQ_TRY(add_rule(w, node, err));

    const ptq_options so_far = *w->options;
    ptq_status status = ptq_plan_modes(&plan, w->own, &so_far, target, NULL, err);
    if (status == PTQ_OK)
        status = add_rules_that_lack(w, &plan, err);
    ptq_arena_free(&plan.arena);
    return status;
}

ptq_status ptq_options_for_mix(const ptq_options *given, const ptq_mix_problem *problem,
                               const ptq_mix *mix, const ptq_graph *own, const ptq_target *target,
                               ptq_arena *arena, ptq_options **options, ptq_error *err)
{
    PTQ_TRY_MEMORY(*options = ptq_arena_copy(arena, given, sizeof *given), err);
    (*options)->rules.capacity = given->rules.count; /* so that the list is copied as it grows */

    writer w = {problem, mix, own, arena, .options = *options};
    const ptq_status status = write_rules(&w, target, err);
    ptq_arena_free(&w.scratch);
    return status;
}

static const char *word_for(const char *key, int choice)
{
    return ptq_key_find(key, true)->choices[choice];
}

ptq_status ptq_rule_to_report(const ptq_rule *rule, ptq_report *report, ptq_rule_report *entry,
                              ptq_error *err)
{
    const ptq_rounding rounding = rule->scheme.activations.rounding;

    *entry = (ptq_rule_report){
        ptq_arena_printf(&report->arena, "%s", rule->name),
        ptq_arena_printf(&report->arena, "%s", rule->op),
        word_for("weights.type", rule->scheme.weights.type),
        word_for("activations.type", rule->scheme.activations.type),
        rounding ? word_for("activations.rounding", rounding) : NULL,
        rule->scheme.weights.block_size,
        rule->scheme.weights.granularity == PTQ_BY_TENSOR,
    };
    return entry->name && entry->op ? PTQ_OK : ptq_no_memory(err);
}
