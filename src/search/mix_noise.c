#include "search/mix_noise.h"

#include "check/stored.h"
#include "search/planned_size.h"

#include <math.h>
#include <string.h>

typedef struct measuring {
    ptq_mix_problem *problem;
    const ptq_plan *plan;
    ptq_sensitivity_task task;
    const ptq_engine *engine;
    ptq_arena arena;
    ptq_parts parts;
    ptq_sensitivity *found;
} measuring;

static ptq_status measure_parts(measuring *m, ptq_error *err)
{
    size_t samples;

    m->task.parts = &m->parts;
    if (m->problem->adds_outputs)
        return ptq_sensitivity_predict(&m->task, m->engine, &m->arena, &m->found, err);
    return ptq_sensitivity_measure(&m->task, m->engine, &m->arena, &m->found, &samples, err);
}

/* As its first reader takes it, where it is not stored as codes for all. */
static const ptq_qtype *type_of(const ptq_plan *plan, const ptq_value *value)
{
    const ptq_qtype *type = plan->stored[value->id];

    for (size_t i = 0; !type && i < value->uses.count; i++) {
        const ptq_node_plan *reader = ptq_plan_of(plan, value->uses.items[i].node);

        type = reader->inputs ? reader->inputs[value->uses.items[i].slot] : NULL;
    }
    return type && ptq_dtypes[type->storage].bits == 8 ? type : NULL;
}

/* Codes that were only moved are not rounded again. */
static bool is_rounded_anew(const measuring *m, const ptq_mix_tensor *t)
{
    const ptq_qtype *type = type_of(m->plan, t->value);
    const ptq_value *source = ptq_value_before(m->plan->graph->values.items[t->value->id],
                                               PTQ_OP_COPIES | PTQ_OP_RESHAPES);
    bool moved = t->moved_from.count;

    for (size_t i = 0; i < t->moved_from.count; i++)
        moved &= type == type_of(m->plan, m->problem->tensors.items[t->moved_from.items[i]].value);
    return type && !moved && !source->constant;
}

static ptq_status measure_activations(measuring *m, ptq_error *err)
{
    const ptq_mix_problem *problem = m->problem;

    PTQ_TRY(ptq_parts_start(m->task.trial, &m->arena, &m->parts, err));
    for (size_t i = 0; i < problem->tensors.count; i++) {
        const ptq_mix_tensor *t = &problem->tensors.items[i];

        if (is_rounded_anew(m, t))
            PTQ_TRY(ptq_parts_add_activation(&m->parts, t->value, type_of(m->plan, t->value), i,
                                             &m->arena, err));
    }
    PTQ_TRY(measure_parts(m, err));
    for (size_t i = 0; i < m->parts.list.count; i++)
        memcpy(problem->tensors.items[m->parts.list.items[i].layer].noise, m->found[i].noise,
               problem->measure_count * sizeof(double));
    return PTQ_OK;
}

ptq_status ptq_measure_activations(ptq_mix_problem *problem, const ptq_plan *plan,
                                   ptq_sensitivity_task task, const ptq_engine *engine,
                                   ptq_error *err)
{
    measuring m = {problem, plan, task, .engine = engine};
    const ptq_status status = measure_activations(&m, err);

    ptq_arena_free(&m.arena);
    return status;
}

/* The layer behind a part's result, which may come after its bias and its clamp. */
static const ptq_node *layer_of(const measuring *m, const ptq_part *part)
{
    ptq_node *node = m->plan->graph->values.items[part->result.original->id]->producer;

    while (node && ptq_count_weights(node) == 0) {
        const ptq_value *input = ptq_node_input(node, ptq_node_constant(node, 0) != NULL);

        node = input ? input->producer : NULL;
    }
    return node;
}

/* Each unit's noise in the plan, and the share of it that rounding its weights is known to be. */
typedef struct unit_noise {
    double *noise, weight_error;
    ptq_weight_type type;
    bool measured;
} unit_noise;

static ptq_status measure_layers(measuring *m, unit_noise *units, ptq_error *err)
{
    PTQ_LIST(ptq_node *) layers = {0};
    ptq_stored stored;

    PTQ_EACH_NODE_DEEP (node, m->task.trial->quantized.fused)
        if (ptq_stored_find(node, &stored)) /* folding may have expanded its codes */
            PTQ_PUSH(layers, &m->arena, err, node);
    PTQ_TRY(ptq_parts_cut(m->task.trial, layers.items, layers.count, m->plan->target, m->engine,
                          &m->arena, &m->parts, err));
    PTQ_TRY(measure_parts(m, err));
    for (size_t i = 0; i < m->parts.list.count; i++) {
        const ptq_node *layer = layer_of(m, &m->parts.list.items[i]);
        const size_t unit = layer ? ptq_mix_unit_named(m->problem, layer) : PTQ_NO_UNIT;

        if (unit == PTQ_NO_UNIT)
            continue;
        units[unit].measured = true;
        for (size_t k = 0; k < m->problem->measure_count; k++)
            units[unit].noise[k] += m->found[i].noise[k];
    }
    return PTQ_OK;
}

/* A layer that cannot run by itself, as in a loop, passes its error on as a usual one does. */
static void estimate_the_rest(const measuring *m, const unit_noise *units)
{
    const size_t count = m->problem->units.count;

    for (size_t k = 0; k < m->problem->measure_count; k++) {
        double logarithms = 0, known = 0;

        for (const unit_noise *u = units; u < units + count; u++)
            if (u->noise[k] > 0 && u->weight_error > 0) {
                logarithms += log(u->noise[k] / u->weight_error);
                known++;
            }
        for (const unit_noise *u = units; u < units + count; u++)
            if (!u->measured)
                u->noise[k] = u->weight_error * exp(logarithms / fmax(known, 1));
    }
}

/* Each bit of a weight takes three quarters off its noise. */
static double weight_share(ptq_weight_type own, ptq_weight_type measured)
{
    if (own == PTQ_WEIGHTS_FLOAT || measured == PTQ_WEIGHTS_FLOAT)
        return 0;
    return pow(4, (double)ptq_weight_bits(measured) - ptq_weight_bits(own));
}

/* All options start with the noise of the same weights, so the first shows what rounding adds. */
static void give_to_options(const ptq_mix_problem *problem, const ptq_mix_unit *unit,
                            const unit_noise *found, const ptq_node_precision *only)
{
    for (size_t k = 0; k < problem->measure_count; k++) {
        const double added = fmax(found->noise[k] - unit->weight_noise[k], 0);

        if (!only)
            unit->weight_noise[k] = found->noise[k];
        for (ptq_mix_option *o = unit->options.items; o < unit->options.items + unit->options.count;
             o++)
            if (!only)
                o->noise[k] = found->noise[k] * weight_share(o->precision.weights, found->type);
            else if (only->one_scale ? o->precision.one_scale
                                     : only->block && o->precision.block == only->block)
                o->noise[k] = found->noise[k];
            else if (!only->block && o->rounds_input &&
                     o->precision.activations == only->activations)
                o->noise[k] += added;
    }
}

static ptq_status measure_weights(measuring *m, const ptq_node_precision *only, ptq_error *err)
{
    const ptq_mix_problem *problem = m->problem;
    unit_noise *units;

    PTQ_NEW(units, &m->arena, problem->units.count, err);
    for (size_t i = 0; i < problem->units.count; i++)
        PTQ_NEW(units[i].noise, &m->arena, problem->measure_count, err);
    PTQ_EACH_NODE_DEEP (node, m->plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(m->plan, node);
        const size_t unit = ptq_mix_unit_named(problem, node);

        if (!chosen->weights || unit == PTQ_NO_UNIT)
            continue;
        units[unit].type = chosen->scheme.weights.type;
        /* A node in a branch that the samples do not take has no time, and errs in none. */
        if (problem->units.items[unit].options.items[problem->tried[unit]].time > 0)
            units[unit].weight_error += pow(10, -chosen->weights->sqnr_db / 10);
    }
    if (m->task.trial)
        PTQ_TRY(measure_layers(m, units, err));
    estimate_the_rest(m, units);
    for (size_t i = 0; i < problem->units.count; i++)
        give_to_options(problem, &problem->units.items[i], &units[i], only);
    return PTQ_OK;
}

ptq_status ptq_measure_weights(ptq_mix_problem *problem, const ptq_plan *plan,
                               const ptq_node_precision *only, ptq_sensitivity_task task,
                               const ptq_engine *engine, ptq_error *err)
{
    measuring m = {problem, plan, task, .engine = engine};
    const ptq_status status = measure_weights(&m, only, err);

    ptq_parts_free(&m.parts);
    ptq_arena_free(&m.arena);
    return status;
}

void ptq_scale_weight_noise(ptq_mix_problem *problem, double share)
{
    for (const ptq_mix_unit *u = problem->units.items;
         u < problem->units.items + problem->units.count; u++)
        for (ptq_mix_option *o = u->options.items; o < u->options.items + u->options.count; o++)
            for (size_t k = 0; k < problem->measure_count; k++)
                o->noise[k] -=
                    (1 - share) *
                    fmin(u->weight_noise[k] * weight_share(o->precision.weights,
                                                           u->options.items->precision.weights),
                         o->noise[k]);
}

static bool casts_to_integer(const ptq_node *node)
{
    const ptq_dtype type = ptq_attr_type(node, "to", PTQ_NO_TYPE);

    return ptq_node_has(node, PTQ_OP_CASTS) && type && type != PTQ_BOOL &&
           !ptq_dtypes[type].is_float;
}

static void make_pure_noise(const ptq_mix_problem *problem, const ptq_node *node)
{
    const ptq_mix_unit *unit = &problem->units.items[ptq_mix_unit_named(problem, node)];

    for (size_t i = 0; i < unit->options.count; i++) {
        const ptq_mix_option *o = &unit->options.items[i];

        if (o->narrow || (unit->weights > 0 && o->precision.weights != PTQ_WEIGHTS_FLOAT))
            for (size_t k = 0; k < problem->measure_count; k++)
                o->noise[k] = fmax(o->noise[k], 1);
    }
}

/* A length is a number that is cast to an integer, and that later layers depend on. */
ptq_status ptq_add_noise_of_lengths(ptq_mix_problem *problem, const ptq_plan *plan, ptq_error *err)
{
    enum { FEEDS_LAYER = 1, DECIDES_LENGTH = 2 };
    uint8_t *roles;

    PTQ_NEW(roles, &problem->arena, plan->graph->values.count, err);
    for (size_t i = plan->order.count; i-- > 0;) {
        ptq_node *node = plan->order.items[i];
        const ptq_op *op = ptq_op_find(node->op);
        unsigned role = ptq_count_weights(node) > 0 ? FEEDS_LAYER : 0;

        for (size_t slot = 0; slot < node->outputs.count; slot++)
            role |= node->outputs.items[slot] ? roles[node->outputs.items[slot]->id] : 0;
        if (role & DECIDES_LENGTH)
            make_pure_noise(problem, node);
        role |= role && casts_to_integer(node) ? DECIDES_LENGTH : 0;
        for (size_t slot = 0; op && !op->reads_shapes_only && slot < node->inputs.count; slot++)
            if (node->inputs.items[slot])
                roles[node->inputs.items[slot]->id] |= (uint8_t)role;
    }
    return PTQ_OK;
}

void ptq_add_unseen_noise(ptq_mix_problem *problem)
{
    const double share = 1e-3, least = 1e-12;
    const ptq_mix_unit *units = problem->units.items;
    const size_t count = problem->units.count + problem->tensors.count;

    for (size_t k = 0; k < problem->measure_count; k++) {
        double total = least;

        for (size_t i = 0; i < problem->tensors.count; i++)
            total += problem->tensors.items[i].noise[k];
        for (size_t i = 0; i < problem->units.count; i++)
            total += units[i].weight_noise[k];

        /* Of all that is known, which one huge noise must not make large for the others. */
        const double unseen = fmin(total, 1e-2) * share / (double)count;
        for (size_t i = 0; i < problem->tensors.count; i++)
            problem->tensors.items[i].noise[k] += unseen;
        for (size_t i = 0; i < problem->units.count; i++)
            for (ptq_mix_option *o = units[i].options.items;
                 o < units[i].options.items + units[i].options.count; o++)
                o->noise[k] +=
                    unseen * (o->rounds_input +
                              (units[i].weights > 0) *
                                  weight_share(o->precision.weights, PTQ_WEIGHTS_INT8) / 16);
    }
}
