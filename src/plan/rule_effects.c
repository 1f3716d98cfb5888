/* A rule must leave a mark on the plan, or ask for what is so already. */
#include "config/keys.h"
#include "ops/recurrent/recurrent.h"
#include "ops/table.h"
#include "plan/activation_type.h"
#include "plan/rules.h"

#include <string.h>

/* A node as a rule asks for it, and as the plan has settled it. */
typedef struct outcome {
    const ptq_plan *plan;
    ptq_node *node;
    const ptq_node_plan *chosen;
    const ptq_scheme *asked;
} outcome;

static bool has_weights(ptq_node *node)
{
    ptq_layer layer;

    return ptq_layer_find(node, &layer) || ptq_table_find(node, &layer) || ptq_node_recurs(node);
}

/* The table of a static Gather is an activation. */
static bool has_weight_codes(outcome o)
{
    return o.chosen->mode != PTQ_LEFT_FLOAT &&
           (o.chosen->mode != PTQ_STATIC || o.chosen->rule->role == PTQ_WEIGHTED);
}

static bool has_weight_type(outcome o)
{
    const ptq_weight_type type = o.asked->weights.type;

    if (has_weight_codes(o))
        return o.chosen->scheme.weights.type == type;
    if (o.chosen->mode == PTQ_LEFT_FLOAT)
        return type == PTQ_WEIGHTS_FLOAT ||
               (ptq_weight_bits(type) > 8 && type == o.chosen->scheme.weights.type);
    return type == PTQ_WEIGHTS_INT8 && o.asked->activations.type == PTQ_ACTIVATIONS_INT8;
}

static bool has_granularity(outcome o)
{
    const bool one_scale = !has_weight_codes(o) || (o.chosen->mode != PTQ_WEIGHT_ONLY &&
                                                    o.chosen->rule->per_tensor_weights);

    return o.chosen->mode != PTQ_LEFT_FLOAT &&
           o.asked->weights.granularity ==
               (one_scale ? PTQ_BY_TENSOR : o.chosen->scheme.weights.granularity);
}

static bool has_block_size(outcome o)
{
    return has_weight_codes(o) && o.chosen->scheme.weights.granularity == PTQ_BY_BLOCK;
}

static bool has_weight_symmetry(outcome o)
{
    return has_weight_codes(o) &&
           (o.asked->weights.symmetric == PTQ_SYMMETRY_AUTO ||
            o.asked->weights.symmetric == o.chosen->scheme.weights.symmetric);
}

/* A Relu or Clip that belongs to the node before it has that node's activations. */
static const ptq_node_plan *owner_of(outcome o)
{
    return o.chosen->mode == PTQ_ABSORBED ? ptq_plan_of(o.plan, o.node->inputs.items[0]->producer)
                                          : o.chosen;
}

static bool has_activation_type(outcome o)
{
    const ptq_activation_type type = o.asked->activations.type;
    const ptq_node_plan *owner = owner_of(o);

    if (type == PTQ_ACTIVATIONS_FLOAT || owner->mode == PTQ_DYNAMIC)
        return true;
    if (owner->input.type)
        return owner->scheme.activations.type == type;
    if (type == PTQ_ACTIVATIONS_DYNAMIC)
        return owner->mode == PTQ_WEIGHT_ONLY && owner->packed && !owner->reason;
    return owner->mode == PTQ_STATIC && owner->scheme.activations.type == type;
}

static bool has_activation_symmetry(outcome o)
{
    const ptq_node_plan *owner = owner_of(o);
    ptq_layer layer;

    if (owner->input.type)
        return o.asked->activations.symmetric != owner->input.asymmetric;
    /* A dynamic convolution has no option for it. */
    if (owner->mode == PTQ_DYNAMIC && ptq_layer_find(o.node, &layer) && layer.convolves)
        return !o.asked->activations.symmetric;
    return (owner->mode == PTQ_STATIC || owner->mode == PTQ_DYNAMIC) &&
           o.asked->activations.symmetric ==
               ptq_code_form_for(o.plan->target, &owner->scheme).symmetric;
}

static bool has_rounding(outcome o)
{
    const ptq_rounding rounding = o.asked->activations.rounding;

    return (o.chosen->packed || o.chosen->tied) && o.chosen->mode != PTQ_TABLE &&
           (rounding == PTQ_ROUNDING_AUTO || rounding == o.chosen->scheme.activations.rounding);
}

static const struct setting {
    const char *key;
    bool of_weights;
    bool (*holds)(outcome o);
    const char *hindrance; /* where the plan gives no reason */
} settings[] = {
    {"weights.type", true, has_weight_type, "its table has the type of its activations"},
    {"weights.granularity", true, has_granularity, "its weights are float, or take one scale only"},
    {"weights.block_size", true, has_block_size, "its weights.granularity is not block"},
    {"weights.symmetric", true, has_weight_symmetry, "its weights take no such zero points"},
    {"activations.type", false, has_activation_type,
     "it takes its type from the layers around it, so match those"},
    {"activations.symmetric", false, has_activation_symmetry,
     "it has no quantized activations of its own that could be so"},
    {"activations.rounding", false, has_rounding,
     "only packed weights with float activations have that choice"},
};

enum { SETTING_COUNT = PTQ_COUNT(settings) };

/* For one setting of one rule, over the nodes where no later rule sets it again. */
typedef struct tally {
    bool holds, changes;
    const ptq_node *missed; /* the first node that it could apply to, and does not hold for */
} tally;

typedef struct effect {
    tally tallies[SETTING_COUNT];
    const ptq_node *weightless; /* a node that got one of its settings for weights */
    const ptq_rule *overrider;
} effect;

typedef struct audit {
    const ptq_plan *plan;
    const ptq_key *keys[SETTING_COUNT];
    effect *effects; /* for each rule */
} audit;

static bool differ(const ptq_key *key, const ptq_scheme *a, const ptq_scheme *b)
{
    return memcmp((const char *)a + key->offset, (const char *)b + key->offset, key->size) != 0;
}

/* The search prints its rules in this form, to be pasted after the user's, which they may undo. */
static bool is_spelled_out(const ptq_rule *rule)
{
    const ptq_key *weights = ptq_key_find("weights.type", true);
    const ptq_key *activations = ptq_key_find("activations.type", true);
    const uint64_t both = ptq_key_bit(weights) | ptq_key_bit(activations);

    return rule->name && rule->op && (rule->given & both) == both;
}

/* Such back ends have errors of their own, except for a matrix that they leave float. */
static bool back_end_judges(outcome o, const struct setting *setting)
{
    if (o.plan->target->choose_modes)
        return !setting->of_weights || o.chosen->mode != PTQ_LEFT_FLOAT;
    return o.plan->target->integer_only && o.chosen->reason;
}

static void audit_node(const audit *a, ptq_node *node)
{
    const ptq_plan *plan = a->plan;
    ptq_scheme asked = ptq_scheme_before_rules(plan, node);
    const outcome result = {plan, node, ptq_plan_of(plan, node), &asked};
    effect *setters[SETTING_COUNT] = {0};
    bool changes[SETTING_COUNT] = {0};

    for (size_t i = 0; i < plan->options->rules.count; i++) {
        const ptq_rule *rule = &plan->options->rules.items[i];

        if (!ptq_rule_matches(rule, node))
            continue;
        for (size_t s = 0; s < SETTING_COUNT; s++) {
            if (setters[s] && is_spelled_out(rule))
                setters[s]->tallies[s].holds = true;
            if (!(rule->given & ptq_key_bit(a->keys[s])))
                continue;
            if (setters[s])
                setters[s]->overrider = rule;
            setters[s] = &a->effects[i];
            changes[s] = differ(a->keys[s], &asked, &rule->scheme);
        }
        ptq_rule_apply(rule, &asked);
    }
    for (size_t s = 0; s < SETTING_COUNT; s++) {
        tally *t = setters[s] ? &setters[s]->tallies[s] : NULL;

        if (!t)
            continue;
        if (settings[s].of_weights && !has_weights(node)) {
            setters[s]->weightless = node;
        } else if (back_end_judges(result, &settings[s]) || settings[s].holds(result)) {
            t->holds = true;
            t->changes |= changes[s];
        } else if (!t->missed) {
            t->missed = node;
        }
    }
}

static ptq_status refuse_missed(const audit *a, const ptq_rule *rule, const struct setting *setting,
                                const ptq_node *node, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(a->plan, node);
    const char *why = setting->of_weights ? chosen->note : NULL;

    if (!why && (!setting->of_weights || chosen->mode == PTQ_LEFT_FLOAT))
        why = chosen->reason ? chosen->reason : chosen->note;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: the rule has no effect: no node that it matches can take its %s (%s node "
                    "'%s': %s); change the rule, or remove it",
                    rule->place, setting->key, node->op, ptq_node_label(node),
                    why ? why : setting->hindrance);
}

static ptq_status judge(const audit *a, const ptq_rule *rule, const effect *e, ptq_error *err)
{
    bool holds = false;

    for (size_t s = 0; s < SETTING_COUNT; s++) {
        if (e->tallies[s].changes)
            return PTQ_OK;
        holds |= e->tallies[s].holds;
    }
    for (size_t s = 0; s < SETTING_COUNT; s++)
        if (e->tallies[s].missed && !e->tallies[s].holds)
            return refuse_missed(a, rule, &settings[s], e->tallies[s].missed, err);
    if (holds)
        return PTQ_OK;
    if (e->overrider)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the rule has no effect: the later one at %s overrides it, since the "
                        "last match wins; move it after that one, or remove it",
                        rule->place, e->overrider->place);
    if (!e->weightless)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: the rule has no effect: it sets only weights, and no node that it matches "
                    "has any (%s node '%s'); match a layer, or set activations",
                    rule->place, e->weightless->op, ptq_node_label(e->weightless));
}

/* The engine appends rules that may undo the user's, which were judged before. */
ptq_status ptq_plan_refuse_idle_rules(ptq_plan *plan, ptq_error *err)
{
    const size_t count = plan->options->rules.count;
    audit a = {.plan = plan};

    if (!count || plan->options->rules.items[count - 1].is_chosen)
        return PTQ_OK;
    PTQ_NEW(a.effects, &plan->arena, count, err);
    for (size_t s = 0; s < SETTING_COUNT; s++)
        a.keys[s] = ptq_key_find(settings[s].key, true);
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        audit_node(&a, node);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(judge(&a, &plan->options->rules.items[i], &a.effects[i], err));
    return PTQ_OK;
}
