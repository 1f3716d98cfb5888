#include "quant/sequential.h"

#include "graph/codes.h"
#include "quant/evidence.h"
#include "quant/layer_problem.h"
#include "rewrite/layer_edit.h"

#include <math.h>

/* Its Hessian and factor then take 2 GiB, and there are too few rows to learn more from. */
enum { MOST_COLUMNS = 16384 };

typedef struct sequence {
    ptq_plan *plan;
    bool thorough;
    ptq_model_walk walk;
    ptq_arena shadow_weights; /* of the layer that runs next */
} sequence;

static double weight_sqnr_db(const ptq_problem *problem, const ptq_rounded *rounded,
                             float *row_values)
{
    double signal = 0, noise = 0;

    for (size_t row = 0; row < problem->rows; row++) {
        const float *weights = problem->weights + row * problem->columns;

        ptq_decode_row(problem, rounded, row, row_values);
        for (size_t i = 0; i < problem->columns; i++) {
            signal += weights[i] * weights[i];
            noise += (weights[i] - row_values[i]) * (weights[i] - row_values[i]);
        }
    }
    return noise > 0 ? 10 * log10(signal / noise) : INFINITY;
}

static ptq_status solve(sequence *s, size_t stop, const ptq_layer *layer, ptq_arena *scratch,
                        ptq_error *err)
{
    ptq_plan *plan = s->plan;
    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    float *least_scales, *shifts, *bias, *row_values;
    ptq_weight_codes *weights;
    ptq_evidence evidence;
    ptq_problem problem;
    ptq_rounded rounded;

    if (layer->columns > MOST_COLUMNS)
        return PTQ_OK;
    PTQ_TRY(ptq_gather_evidence(&s->walk, stop, layer, s->thorough, scratch, &evidence, err));
    chosen->underdetermined = evidence.fitted < layer->columns;
    if (evidence.fitted < 2 || !evidence.held)
        return PTQ_OK;
    evidence.has_bias = ptq_layer_bias_place(plan, layer).node;

    PTQ_NEW(least_scales, scratch, layer->rows, err);
    PTQ_NEW(shifts, scratch, layer->rows, err);
    PTQ_NEW(row_values, scratch, layer->columns, err);
    PTQ_TRY(ptq_layer_problem(plan, layer, scratch, &problem, err));
    PTQ_TRY(ptq_layer_guard_bias(plan, layer, scratch, least_scales, err));
    problem.least_scales = least_scales;
    PTQ_TRY(ptq_fit_steps(&problem, scratch, &rounded, err));
    PTQ_TRY(ptq_round_diffusing(&problem, scratch, &rounded, err));
    PTQ_TRY(ptq_fit_layer(&problem, &evidence, s->thorough, s->walk.engine->pool, &rounded, shifts,
                          err));

    PTQ_NEW(weights, &plan->arena, 1, err);
    PTQ_TRY(ptq_layer_encode(layer, &problem, &rounded, scratch, &plan->arena, weights, err));
    weights->sqnr_db = weight_sqnr_db(&problem, &rounded, row_values);
    PTQ_TRY(ptq_layer_planned_bias(plan, layer, &plan->arena, &bias, err));
    for (size_t row = 0; row < layer->rows; row++)
        bias[row] += shifts[row];
    chosen->weights = weights;
    chosen->bias = evidence.has_bias ? bias : NULL;
    return PTQ_OK;
}

static ptq_status set_shadow_constant(ptq_node *node, size_t slot, ptq_tensor values,
                                      ptq_dtype type, ptq_arena *arena, ptq_error *err)
{
    PTQ_TRY(ptq_tensor_load(&values, type, arena, &values, err));
    return ptq_replace_constant(node, slot, &values, err);
}

static ptq_status update_shadow(sequence *s, size_t stop, const ptq_layer *layer, ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(s->plan, layer->node);
    const ptq_use place = ptq_layer_bias_place(s->plan, layer);
    const ptq_dtype type = layer->weights->constant->type;
    const ptq_tensor bias = {
        .type = PTQ_F32, .shape = {1, {(int64_t)layer->rows}}, .data = (void *)chosen->bias};
    ptq_node *node = s->walk.stops.items[stop].nodes[PTQ_SHADOW_LANE];
    ptq_tensor weights = {.type = PTQ_F32, .shape = chosen->weights->codes.shape};

    ptq_arena_free(&s->shadow_weights);
    PTQ_TRY(ptq_tensor_alloc(&weights, &s->shadow_weights, err));
    ptq_dequantize_tensor(&chosen->weights->codes, &chosen->weights->type, &weights);
    PTQ_TRY(set_shadow_constant(node, 1, weights, type, &s->shadow_weights, err));
    if (!chosen->bias)
        return PTQ_OK;
    return set_shadow_constant(
        place.node == layer->node ? node : ptq_sole_consumer(node->outputs.items[0]), place.slot,
        bias, type, &s->walk.arena, err);
}

static ptq_status take_stop(void *context, size_t stop, size_t worker, ptq_error *err)
{
    sequence *s = context;
    ptq_arena scratch = {0};
    ptq_layer layer;

    (void)worker;
    ptq_layer_find(s->walk.stops.items[stop].planned, &layer);
    PTQ_TRY(ptq_model_walk_to(&s->walk, stop, err));

    const ptq_status status =
        layer.weights->uses.count == 1 && !ptq_plan_of(s->plan, layer.node)->tied
            ? solve(s, stop, &layer, &scratch, err)
            : PTQ_OK;
    ptq_arena_free(&scratch);
    if (status != PTQ_OK || s->walk.lanes == 1 || stop + 1 == s->walk.stops.count)
        return status;
    return update_shadow(s, stop, &layer, err);
}

ptq_status ptq_plan_sequentially(ptq_plan *plan, const ptq_split *split, ptq_fitting fitting,
                                 const ptq_engine *engine, ptq_error *err)
{
    sequence s = {.plan = plan,
                  .thorough = fitting.thorough,
                  .walk = {.lanes = fitting.refits ? PTQ_LANES : 1}};
    ptq_status status = ptq_model_walk_start(&s.walk, plan, split, engine, err);

    if (status == PTQ_OK)
        status = ptq_progress_run(&engine->progress, "fitting layers", NULL, s.walk.stops.count,
                                  take_stop, &s, err);
    ptq_arena_free(&s.shadow_weights);
    ptq_model_walk_free(&s.walk);
    return status;
}
