/* How far the rounded layers before have moved a layer's outputs, and weights that undo it. */
#include "methods/gptq/fit.h"

#include "config/tuning.h"

#include <math.h>
#include <string.h>

float ptq_tempered_mean(float mean, double squares, size_t count)
{
    const double doubt = 4 * squares / ((double)count * (double)count), size = (double)mean * mean;

    return size > 0 ? (float)(mean * size / (size + doubt)) : 0;
}

/* What is held of the outputs' drift goes to the slice, and inputsᵀ times the rest to
 * `correlation`. */
static ptq_status correlate_outputs(const ptq_group_fit *g, ptq_slice *s, ptq_arena *scratch,
                                    float *correlation, ptq_error *err)
{
    const ptq_layer_inputs *inputs = g->task->inputs;
    const size_t rows = s->problem.rows, columns = s->problem.columns;
    const size_t count = inputs->fitted + inputs->held;
    float *drift;

    PTQ_RESERVE(drift, scratch, count * rows, err);
    PTQ_TRY(ptq_multiply_rows(g, g->drift, count, s->problem.weights, rows, drift, err));
    PTQ_TRY(ptq_centre_inputs(inputs, drift, rows, NULL, &s->arena, &s->mean_drift, err));
    PTQ_TRY(ptq_multiply_strided(
        g->task->kernels,
        (ptq_strided_product){columns, rows, inputs->fitted, ptq_columns_at(g->inputs, columns),
                              ptq_rows_at(drift, rows), .out = correlation},
        err));
    memcpy(s->held_drift, drift + inputs->fitted * rows, inputs->held * rows * sizeof(float));
    for (size_t i = 0; inputs->has_bias && i < rows; i++)
        s->mean_drift[i] = ptq_tempered_mean(
            s->mean_drift[i],
            cblas_sdot((int)inputs->fitted, drift + i, (int)rows, drift + i, (int)rows),
            inputs->fitted);
    return PTQ_OK;
}

/* The outputs' drift is the targets less inputs · weightsᵀ, which only the held rows need. */
static ptq_status correlate_targets(const ptq_group_fit *g, ptq_slice *s, ptq_error *err)
{
    const ptq_layer_inputs *inputs = g->task->inputs;
    const size_t rows = s->problem.rows, columns = s->problem.columns;
    const size_t outputs = g->task->fits->problem.rows;
    const float *targets = inputs->targets + inputs->fitted * outputs + s->first_row;

    for (size_t column = 0; column < columns; column++)
        memcpy(s->correlation + g->hessian.place_of[column] * rows,
               g->cross + column * outputs + s->first_row, rows * sizeof(float));
    PTQ_TRY(ptq_multiply_rows(g, g->held_inputs, inputs->held, s->problem.weights, rows,
                              s->held_drift, err));
    for (size_t i = 0; i < inputs->held; i++)
        for (size_t row = 0; row < rows; row++)
            s->held_drift[i * rows + row] =
                targets[i * outputs + row] - s->held_drift[i * rows + row];
    return PTQ_OK;
}

/* inputsᵀ · right */
typedef struct crossing {
    const ptq_group_fit *group;
    const float *right;
    size_t width, tile;
} crossing;

static ptq_status cross_tile(void *context, size_t index, size_t worker, ptq_error *err)
{
    const crossing *c = context;
    const ptq_group_fit *g = c->group;
    const size_t size = g->hessian.size, first = index * c->tile;

    (void)worker;
    return ptq_multiply_strided(
        g->task->kernels,
        (ptq_strided_product){PTQ_MIN(c->tile, size - first), c->width, g->task->inputs->fitted,
                              ptq_columns_at(g->inputs + first, size),
                              ptq_rows_at(c->right, c->width), .out = g->cross + first * c->width},
        err);
}

ptq_status ptq_drift_find_cross(ptq_group_fit *g, ptq_arena *arena, ptq_error *err)
{
    enum { WIDEST_TILE = 384 };
    const ptq_layer_inputs *inputs = g->task->inputs;
    const size_t columns = g->hessian.size, tiles = ptq_divide_up(columns, WIDEST_TILE);
    crossing c = {g, g->drift, columns, ptq_divide_up(columns, tiles)};

    if (inputs->targets)
        c = (crossing){g, inputs->targets, g->task->fits->problem.rows, c.tile};
    else if (!g->drift || inputs->has_bias || !inputs->many_outputs || inputs->low_rank)
        return PTQ_OK;
    PTQ_NEW(g->cross, arena, columns * c.width, err);
    if (!g->hessian.rounded)
        return ptq_pool_run(g->task->pool, ptq_divide_up(columns, c.tile), cross_tile, &c, err);

    ptq_rounded_columns right = {g->rounded.kernels, .count = c.width};
    PTQ_TRY(ptq_round_columns(&right, c.right, inputs->fitted, false, g->task->pool, arena, err));
    return ptq_multiply_columns(&g->rounded, &right, g->cross, g->task->pool, err);
}

ptq_status ptq_drift_measure(const ptq_group_fit *g, ptq_slice *s, ptq_arena *scratch,
                             ptq_error *err)
{
    const ptq_layer_inputs *inputs = g->task->inputs;
    const size_t rows = s->problem.rows, columns = s->problem.columns;
    float *correlation = g->output_drift.correlation;

    PTQ_NEW(s->mean_drift, &s->arena, rows, err);
    PTQ_NEW(s->held_drift, &s->arena, inputs->held * rows, err);
    if (!inputs->drift && !inputs->targets)
        return PTQ_OK;
    PTQ_NEW(s->correlation, &s->arena, columns * rows, err);
    if (inputs->targets)
        return correlate_targets(g, s, err);
    if (correlation) {
        *s->mean_drift = g->output_drift.mean;
        s->held_drift = g->output_drift.held;
    } else if (g->cross) {
        PTQ_NEW(correlation, scratch, columns * rows, err);
        PTQ_TRY(
            ptq_multiply_rows(g, g->cross, columns, s->problem.weights, rows, correlation, err));
        PTQ_TRY(ptq_multiply_rows(g, g->drift + inputs->fitted * columns, inputs->held,
                                  s->problem.weights, rows, s->held_drift, err));
    } else {
        PTQ_NEW(correlation, scratch, columns * rows, err);
        PTQ_TRY(correlate_outputs(g, s, scratch, correlation, err));
    }
    for (size_t column = 0; column < columns; column++)
        memcpy(s->correlation + g->hessian.place_of[column] * rows, correlation + column * rows,
               rows * sizeof(float));
    return PTQ_OK;
}

/* The damped least-squares change of the weights, by row. Targets give the new weights themselves,
 * which the damping then has to draw towards the old ones. */
static ptq_status find_step(const ptq_group_fit *g, const ptq_slice *s, ptq_arena *scratch,
                            float *step, ptq_error *err)
{
    const size_t rows = s->problem.rows, columns = s->problem.columns;
    const size_t *place_of = g->hessian.place_of;
    const float *weights = s->problem.weights;
    const bool has_targets = g->task->inputs->targets;
    float *solved = ptq_arena_copy(scratch, s->correlation, columns * rows * sizeof(float));

    PTQ_TRY_MEMORY(solved, err);
    for (size_t column = 0; has_targets && column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            solved[place_of[column] * rows + row] +=
                g->hessian.damping * weights[row * columns + column];
    PTQ_TRY(ptq_hessian_solve(&g->hessian, solved, rows, scratch, err));
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            step[row * columns + column] = solved[place_of[column] * rows + row];
    if (has_targets)
        cblas_saxpy((int)(rows * columns), -1, weights, 1, step, 1);
    return PTQ_OK;
}

ptq_status ptq_drift_refit(const ptq_group_fit *g, const ptq_slice *s, ptq_arena *scratch,
                           const float **weights, double *removed, ptq_error *err)
{
    const size_t rows = s->problem.rows, columns = s->problem.columns, held = g->task->inputs->held;
    float *step, *effect;

    PTQ_RESERVE(step, scratch, rows * columns, err);
    PTQ_RESERVE(effect, scratch, held * rows, err);
    PTQ_TRY(find_step(g, s, scratch, step, err));
    PTQ_TRY(ptq_multiply_rows(g, g->held_inputs, held, step, rows, effect, err));

    const double agreed =
        ptq_dot(effect, s->held_drift, held * rows) / ptq_dot(effect, effect, held * rows);
    const double most = g->task->inputs->has_outliers ? ptq_longest_damped_step : 1;
    const float share = agreed > 0 ? (float)fmin(agreed, most) : 0;
    for (size_t i = 0; i < rows * columns; i++)
        step[i] = s->problem.weights[i] + (share > 0 ? share * step[i] : 0);
    *weights = step;
    *removed = share * (2 * agreed - share) * ptq_dot(effect, effect, held * rows) /
               ptq_dot(s->held_drift, s->held_drift, held * rows);
    return PTQ_OK;
}
