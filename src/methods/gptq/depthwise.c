/* A depthwise layer is hundreds of problems with a few inputs each, which a matrix product serves
 * badly. So their rows are summed side by side, and each is then solved from its sums. */
#include "methods/gptq/fit.h"

#include "exec/tasks.h"

#include <string.h>

enum { LANES = 8, ROWS_IN_THE_CACHE = 64 };

typedef float lanes[LANES];

/* Neighbouring groups. Each row has their taps, and then the drift of their outputs. */
typedef struct bundle {
    const ptq_rounding_task *task;
    size_t first, count; /* of the groups */
    size_t taps, width;  /* the second is one more */
    lanes *rows, *means;
    lanes *products; /* of the fitted rows, as a lower triangle */
} bundle;

/* The CPU does not foresee reads that are so far apart. */
static inline void take_lanes(const bundle *b, const float *from, size_t row, lanes to)
{
    enum { ROWS_AHEAD = 2 };

    if (row + ROWS_AHEAD < b->task->inputs->fitted)
        __builtin_prefetch(from + ROWS_AHEAD * b->taps * b->task->fits->problem.rows);
    if (b->count == LANES)
        memcpy(to, from, sizeof(lanes));
    else
        memcpy(to, from, b->count * sizeof *from);
}

static ptq_status take_rows(bundle *b, ptq_arena *arena, ptq_error *err)
{
    const ptq_layer_inputs *inputs = b->task->inputs;
    const ptq_problem *problem = &b->task->fits->problem;
    const size_t count = inputs->fitted + inputs->held;
    lanes *weights;

    PTQ_NEW(b->rows, arena, count * b->width, err);
    PTQ_NEW(weights, arena, b->taps, err);
    for (size_t lane = 0; lane < b->count; lane++)
        for (size_t tap = 0; tap < b->taps; tap++)
            weights[tap][lane] = problem->weights[(b->first + lane) * b->taps + tap];
    for (size_t row = 0, at = b->first; row < count; row++) {
        lanes *own = b->rows + row * b->width, drift = {0}, sum = {0};

        for (size_t tap = 0; tap < b->taps; tap++, at += problem->rows) {
            take_lanes(b, inputs->inputs + at, row, own[tap]);
            if (inputs->drift)
                take_lanes(b, inputs->drift + at, row, drift);
            for (size_t lane = 0; lane < LANES; lane++)
                sum[lane] += drift[lane] * weights[tap][lane];
        }
        memcpy(own[b->taps], sum, sizeof sum);
    }
    return PTQ_OK;
}

static void add_products(lanes sum, const bundle *b, size_t i, size_t j, size_t first, size_t end)
{
    lanes own = {0};

    for (size_t row = first; row < end; row++) {
        const float *x = b->rows[row * b->width + i], *y = b->rows[row * b->width + j];

        for (size_t lane = 0; lane < LANES; lane++)
            own[lane] += x[lane] * y[lane];
    }
    for (size_t lane = 0; lane < LANES; lane++)
        sum[lane] += own[lane];
}

static ptq_status sum_rows(bundle *b, ptq_arena *arena, ptq_error *err)
{
    const size_t fitted = b->task->inputs->fitted;
    float *means;

    PTQ_TRY(ptq_centre_inputs(b->task->inputs, (float *)b->rows, b->width * LANES, NULL, arena,
                              &means, err));
    b->means = (lanes *)means;
    PTQ_NEW(b->products, arena, b->width * b->width, err);
    for (size_t first = 0; first < fitted; first += ROWS_IN_THE_CACHE)
        for (size_t i = 0; i < b->width; i++)
            for (size_t j = 0; j <= i; j++)
                add_products(b->products[i * b->width + j], b, i, j, first,
                             PTQ_MIN(first + ROWS_IN_THE_CACHE, fitted));
    return PTQ_OK;
}

static ptq_status take_drift(const bundle *b, size_t lane, ptq_arena *arena,
                             ptq_output_drift *drift, ptq_error *err)
{
    const ptq_layer_inputs *inputs = b->task->inputs;
    lanes *products = b->products + b->taps * b->width;

    PTQ_NEW(drift->held, arena, inputs->held, err);
    PTQ_NEW(drift->correlation, arena, b->taps, err);
    drift->mean =
        ptq_tempered_mean(b->means[b->taps][lane], products[b->taps][lane], inputs->fitted);
    for (size_t row = 0; row < inputs->held; row++)
        drift->held[row] = b->rows[(inputs->fitted + row) * b->width + b->taps][lane];
    for (size_t tap = 0; tap < b->taps; tap++)
        drift->correlation[tap] = products[tap][lane];
    return PTQ_OK;
}

static ptq_status fit_lane(const void *context, size_t lane, ptq_arena *arena, ptq_error *err)
{
    const bundle *b = context;
    const ptq_layer_inputs *inputs = b->task->inputs;
    const ptq_runs runs = ptq_gptq_runs(&b->task->fits->problem.grid, b->taps);
    ptq_group_fit g = {b->task, .hessian = {b->task->kernels, .size = b->taps}};
    float *held;

    PTQ_NEW(g.means, arena, b->taps, err);
    PTQ_NEW(held, arena, inputs->held * b->taps, err);
    PTQ_TRY(ptq_hessian_create(&g.hessian, arena, err));
    for (size_t tap = 0; tap < b->taps; tap++) {
        g.means[tap] = b->means[tap][lane];
        for (size_t row = 0; row < inputs->held; row++)
            held[row * b->taps + tap] = b->rows[(inputs->fitted + row) * b->width + tap][lane];
        for (size_t other = 0; other <= tap; other++)
            g.hessian.lower[tap * b->taps + other] = b->products[tap * b->width + other][lane];
    }
    g.held_inputs = held;
    PTQ_TRY(ptq_hessian_order(&g.hessian, runs, NULL, arena, err));
    if (inputs->drift)
        PTQ_TRY(take_drift(b, lane, arena, &g.output_drift, err));
    return ptq_fit_to_hessian(&g, b->first + lane, arena, err);
}

static ptq_status fit_bundle(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const ptq_rounding_task *task = context;
    const ptq_problem *problem = &task->fits->problem;
    bundle b = {task, index * LANES, PTQ_MIN((size_t)LANES, problem->rows - index * LANES),
                problem->columns, .width = problem->columns + 1};

    PTQ_TRY(take_rows(&b, scratch, err));
    PTQ_TRY(sum_rows(&b, scratch, err));
    return ptq_run_tasks(NULL, b.count, (ptq_tasks){fit_lane, &b}, err);
}

ptq_status ptq_fit_depthwise(const ptq_rounding_task *task, ptq_pool *pool, ptq_error *err)
{
    return ptq_run_tasks(pool, ptq_divide_up(task->fits->problem.rows, LANES),
                         (ptq_tasks){fit_bundle, task}, err);
}
