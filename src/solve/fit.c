#include "solve/fit.h"

#include "solve/centre.h"
#include "solve/gptq.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

enum { THOROUGH_FACTOR = 4, MOST_WIDENINGS = 24 * THOROUGH_FACTOR };

typedef struct layer_fit {
    const ptq_fit *fits;
    size_t count;
    const ptq_evidence *evidence;
    bool thorough;
    ptq_pool *pool; /* for use inside a group; NULL where the groups run in parallel */
} layer_fit;

/* A few rows of weights, which one thread solves. */
typedef struct slice {
    ptq_problem problem;
    ptq_rounded best;
    size_t first_row; /* in its layer */
    float *shifts;
    bool started;
    double error;      /* of the best, on the held rows */
    float *mean_drift; /* of each output */
    float *held_drift; /* of each output on each held row, less its mean */
    float *pull; /* inputsᵀ · the outputs' drift, in the Hessian's order; NULL to leave it be */
    ptq_arena arena;
} slice;

typedef struct group_fit {
    const layer_fit *layer;
    const float *inputs, *held_inputs, *drift;
    float *cross; /* inputsᵀ · drift, where the slices' pulls are cheaper from that; or NULL */
    float *means; /* that were taken from the inputs */
    ptq_hessian hessian;
    PTQ_LIST(slice) slices;
} group_fit;

/* out = a · bᵀ + keep * out, for rows of `depth`. */
static void multiply(float *out, float keep, const float *a, size_t a_rows, const float *b,
                     size_t b_rows, size_t depth)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)a_rows, (int)b_rows, (int)depth, 1, a,
                (int)depth, b, (int)depth, keep, out, (int)b_rows);
}

static double dot(const float *a, const float *b, size_t count)
{
    return cblas_sdot((int)count, a, 1, b, 1);
}

/* Only a bias can take up the mean. */
static ptq_status centre(const ptq_evidence *evidence, float *rows, size_t width, ptq_pool *pool,
                         ptq_arena *arena, float **means, ptq_error *err)
{
    PTQ_NEW(*means, arena, width, err);
    if (!evidence->has_bias)
        return PTQ_OK;
    return ptq_centre_rows(rows, evidence->fitted, evidence->fitted + evidence->held, width, *means,
                           pool, arena, err);
}

static void adopt(slice *s, const ptq_rounded *solution)
{
    memcpy(s->best.codes, solution->codes, s->problem.rows * s->problem.columns);
    memcpy(s->best.steps, solution->steps,
           s->problem.rows * solution->blocks * sizeof *solution->steps);
}

/* Makes `candidate` the slice's best if it has the least error on the held rows so far. */
static ptq_status offer(const group_fit *g, slice *s, const ptq_rounded *candidate,
                        ptq_arena *scratch, ptq_error *err)
{
    const size_t rows = s->problem.rows, columns = s->problem.columns,
                 held = g->layer->evidence->held;
    float *misses, *errors = ptq_arena_copy(scratch, s->held_drift, held * rows * sizeof(float));

    PTQ_TRY_MEMORY(errors, err);
    PTQ_NEW(misses, scratch, rows * columns, err);
    for (size_t row = 0; row < rows; row++)
        ptq_decode_row(&s->problem, candidate, row, misses + row * columns);
    for (size_t i = 0; i < rows * columns; i++)
        misses[i] = s->problem.weights[i] - misses[i];
    multiply(errors, 1, g->held_inputs, held, misses, rows, columns);

    const double error = dot(errors, errors, held * rows);
    if (candidate != &s->best) {
        if (!(error < s->error))
            return PTQ_OK;
        adopt(s, candidate);
    }
    s->error = error;
    for (size_t row = 0; row < rows; row++)
        s->shifts[row] = s->mean_drift[row] + (float)dot(misses + row * columns, g->means, columns);
    return PTQ_OK;
}

/* A mean over sampled rows is uncertain, and a wrong one would shift every position alike. So each
 * is believed as far as it stands out of its standard error. */
static void temper_means(size_t count, const float *centred, size_t width, float *means)
{
    for (size_t i = 0; i < width; i++) {
        const double squares =
            cblas_sdot((int)count, centred + i, (int)width, centred + i, (int)width);
        const double doubt = 4 * squares / ((double)count * (double)count),
                     size = (double)means[i] * means[i];

        means[i] = size > 0 ? (float)(means[i] * size / (size + doubt)) : 0;
    }
}

/* What is held of the outputs' drift goes to the slice, and inputsᵀ times the rest to `pull`. */
static ptq_status pull_by_outputs(const group_fit *g, slice *s, ptq_arena *scratch, float *pull,
                                  ptq_error *err)
{
    const ptq_evidence *evidence = g->layer->evidence;
    const size_t rows = s->problem.rows, columns = s->problem.columns;
    const size_t count = evidence->fitted + evidence->held;
    float *drift;

    PTQ_NEW(drift, scratch, count * rows, err);
    for (size_t i = 0; evidence->sum_drift && i < count; i++)
        memcpy(drift + i * rows,
               evidence->sum_drift + i * g->layer->fits->problem.rows + s->first_row,
               rows * sizeof(float));
    multiply(drift, evidence->sum_drift ? 1 : 0, g->drift, count, s->problem.weights, rows,
             columns);
    PTQ_TRY(centre(evidence, drift, rows, NULL, &s->arena, &s->mean_drift, err));
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)columns, (int)rows,
                (int)evidence->fitted, 1, g->inputs, (int)columns, drift, (int)rows, 0, pull,
                (int)rows);
    memcpy(s->held_drift, drift + evidence->fitted * rows, evidence->held * rows * sizeof(float));
    if (evidence->has_bias)
        temper_means(evidence->fitted, drift, rows, s->mean_drift);
    return PTQ_OK;
}

enum { CROSS_TILE = 288 };

static ptq_status cross_tile(void *context, size_t index, size_t worker, ptq_error *err)
{
    const group_fit *g = context;
    const int size = (int)g->hessian.size, first = (int)index * CROSS_TILE;

    (void)worker;
    (void)err;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, PTQ_MIN(CROSS_TILE, size - first), size,
                (int)g->layer->evidence->fitted, 1, g->inputs + first, size, g->drift, size, 0,
                g->cross + (size_t)first * (size_t)size, size);
    return PTQ_OK;
}

/* It pays where there are more outputs than inputs, and nothing else needs their drift. */
static ptq_status find_cross(group_fit *g, ptq_arena *arena, ptq_error *err)
{
    const ptq_evidence *evidence = g->layer->evidence;
    const size_t columns = g->hessian.size;
    size_t outputs = 0;

    for (size_t i = 0; i < g->layer->count; i++)
        outputs += g->layer->fits[i].problem.group_rows;
    if (!g->drift || evidence->has_bias || evidence->sum_drift || outputs <= columns)
        return PTQ_OK;
    PTQ_NEW(g->cross, arena, columns * columns, err);
    return ptq_pool_run(g->layer->pool, ptq_divide_up(columns, CROSS_TILE), cross_tile, g, err);
}

/* Measures how far the layers before have moved the slice's outputs. */
static ptq_status measure_drift(const group_fit *g, slice *s, ptq_arena *scratch, ptq_error *err)
{
    const ptq_evidence *evidence = g->layer->evidence;
    const size_t rows = s->problem.rows, columns = s->problem.columns;
    float *pull;

    PTQ_NEW(s->mean_drift, &s->arena, rows, err);
    PTQ_NEW(s->held_drift, &s->arena, evidence->held * rows, err);
    if (!g->drift)
        return PTQ_OK;
    PTQ_NEW(pull, scratch, columns * rows, err);
    PTQ_NEW(s->pull, &s->arena, columns * rows, err);
    if (g->cross) {
        multiply(pull, 0, g->cross, columns, s->problem.weights, rows, columns);
        multiply(s->held_drift, 0, g->drift + evidence->fitted * columns, evidence->held,
                 s->problem.weights, rows, columns);
    } else {
        PTQ_TRY(pull_by_outputs(g, s, scratch, pull, err));
    }
    for (size_t column = 0; column < columns; column++)
        memcpy(s->pull + g->hessian.place_of[column] * rows, pull + column * rows,
               rows * sizeof(float));
    return PTQ_OK;
}

/* Float weights that undo the drift: a least-squares step, taken as far as the held rows agree.
 * `removed` gets the share of their drift that it undoes. */
static ptq_status refit(const group_fit *g, const slice *s, ptq_arena *scratch,
                        const float **weights, double *removed, ptq_error *err)
{
    const size_t rows = s->problem.rows, columns = s->problem.columns,
                 held = g->layer->evidence->held;
    float *solved = ptq_arena_copy(scratch, s->pull, columns * rows * sizeof(float)), *step,
          *effect;

    PTQ_TRY_MEMORY(solved, err);
    PTQ_NEW(step, scratch, rows * columns, err);
    PTQ_NEW(effect, scratch, held * rows, err);
    ptq_hessian_solve(&g->hessian, solved, rows);
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            step[row * columns + column] = solved[g->hessian.place_of[column] * rows + row];
    multiply(effect, 0, g->held_inputs, held, step, rows, columns);

    const double agreed =
        dot(effect, s->held_drift, held * rows) / dot(effect, effect, held * rows);
    const float share = agreed > 0 ? (float)fmin(agreed, 1) : 0;
    for (size_t i = 0; i < rows * columns; i++)
        step[i] = s->problem.weights[i] + (share > 0 ? share * step[i] : 0);
    *weights = step;
    *removed = share * (2 * agreed - share) * dot(effect, effect, held * rows) /
               dot(s->held_drift, s->held_drift, held * rows);
    return PTQ_OK;
}

/* int4 needs a wider scale than nearest rounding does, to leave room for making up errors. A short
 * row is cheap to round many times, and some scale will happen to suit its weights. */
static ptq_search search_for(const ptq_problem *problem, bool thorough, float *widenings)
{
    typedef struct span {
        size_t longest_row, count;
        float narrowest, widest;
    } span;
    static const span fine[] = {
        {64, 24, 0.94F, 1.12F}, {640, 4, 0.9F, 1.02F}, {SIZE_MAX, 1, 0.9F, 1}};
    static const span coarse[] = {
        {64, 24, 0.75F, 1.45F}, {640, 8, 0.95F, 1.45F}, {SIZE_MAX, 4, 1, 1.4F}};
    static const span blocks[] = {{SIZE_MAX, 1, 1.06F, 1}};
    const bool few_codes = problem->grid.max - problem->grid.min < 16;
    const span *s = problem->grid.block < problem->columns ? blocks : (few_codes ? coarse : fine);

    while (problem->columns > s->longest_row)
        s++;
    const size_t count =
        problem->one_scale || problem->grid.joint ? 1 : s->count * (thorough ? THOROUGH_FACTOR : 1);
    for (size_t i = 0; i < count; i++)
        widenings[i] =
            count == 1 ? 1
                       : s->narrowest + (s->widest - s->narrowest) * (float)i / (float)(count - 1);
    return (ptq_search){widenings, count,
                        (few_codes || problem->columns <= 640 ? 2 : 0) + 2 * thorough};
}

static ptq_status try_gptq(const group_fit *g, slice *s, ptq_arena *scratch, ptq_error *err)
{
    ptq_problem problem = s->problem;
    float widenings[MOST_WIDENINGS], *importance;
    const ptq_search search = search_for(&problem, g->layer->thorough, widenings);
    ptq_rounded candidate;
    double removed = 0;

    if (s->pull)
        PTQ_TRY(refit(g, s, scratch, &problem.weights, &removed, err));
    if (!s->started) {
        /* In a residual branch, the response to the drift often cancels the drift on the shortcut.
         * That is worth more than a refit that removes little. */
        if (g->layer->evidence->has_shortcut && !(removed > 0.05)) {
            s->pull = NULL;
            memset(s->mean_drift, 0, problem.rows * sizeof(float));
            memset(s->held_drift, 0, g->layer->evidence->held * problem.rows * sizeof(float));
            problem.weights = s->problem.weights;
        }
        PTQ_TRY(offer(g, s, &s->best, scratch, err));
        s->started = true;
    }
    PTQ_NEW(importance, scratch, problem.columns, err);
    for (size_t column = 0; column < problem.columns; column++)
        importance[column] = g->hessian.energy[column] + 0.01F * g->hessian.mean_energy;
    problem.importance = importance;
    PTQ_TRY(ptq_fit_steps(&problem, scratch, &candidate, err));
    if (problem.one_scale) /* the other slices have it too */
        memcpy(candidate.steps, s->best.steps, problem.rows * sizeof *candidate.steps);
    PTQ_TRY(ptq_round_gptq(&problem, &g->hessian, &search, scratch, &candidate, err));
    return offer(g, s, &candidate, scratch, err);
}

static ptq_status improve_slice(void *context, size_t index, size_t worker, ptq_error *err)
{
    const group_fit *g = context;
    ptq_arena scratch = {0};
    const ptq_status status = try_gptq(g, &g->slices.items[index], &scratch, err);

    (void)worker;
    ptq_arena_free(&scratch);
    return status;
}

static ptq_status round_plainly(const ptq_problem *problem, ptq_arena *arena, ptq_rounded *rounded,
                                ptq_error *err)
{
    PTQ_TRY(ptq_fit_steps(problem, arena, rounded, err));
    return ptq_round_diffusing(problem, arena, rounded, err);
}

static ptq_status start(const group_fit *g, slice *s, ptq_arena *scratch, ptq_error *err)
{
    ptq_rounded first;

    if (!s->problem.one_scale) {
        PTQ_TRY(round_plainly(&s->problem, scratch, &first, err));
        adopt(s, &first);
    }
    return measure_drift(g, s, scratch, err);
}

static ptq_status start_slice(void *context, size_t index, size_t worker, ptq_error *err)
{
    const group_fit *g = context;
    ptq_arena scratch = {0};
    const ptq_status status = start(g, &g->slices.items[index], &scratch, err);

    (void)worker;
    ptq_arena_free(&scratch);
    return status;
}

static ptq_status cut_slices(group_fit *g, const ptq_fit *fit, size_t group, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_problem *whole = &fit->problem;
    const size_t most = whole->group_rows > 256 ? 128 : 64, blocks = fit->rounded.blocks;

    for (size_t done = 0; done < whole->group_rows; done += most) {
        const size_t first = group * whole->group_rows + done;
        slice s = {.problem = *whole,
                   .best = {blocks, fit->rounded.steps + first * blocks,
                            fit->rounded.codes + first * whole->columns},
                   .first_row = first,
                   .shifts = fit->shifts + first};

        s.problem.pool = g->layer->pool;
        s.problem.weights += first * whole->columns;
        s.problem.rows = s.problem.group_rows = PTQ_MIN(most, whole->group_rows - done);
        s.problem.least_scales = whole->least_scales ? whole->least_scales + first : NULL;
        s.problem.importance =
            whole->importance ? whole->importance + group * whole->columns : NULL;
        PTQ_PUSH(g->slices, arena, err, s);
    }
    return PTQ_OK;
}

static ptq_status solve_group(group_fit *g, size_t group, ptq_arena *arena, ptq_error *err)
{
    const layer_fit *layer = g->layer;
    const ptq_evidence *evidence = layer->evidence;
    const size_t columns = layer->fits->problem.columns;
    const size_t offset = group * (evidence->fitted + evidence->held) * columns;
    /* The fewer rows there are for each input, the less their correlations can be trusted. */
    const float damping = 0.0003F + 0.3F * (float)columns / (float)evidence->fitted;
    static const float multiples[] = {1, 8, 0.2F, 3, 40};
    const size_t tries = layer->thorough ? PTQ_COUNT(multiples) : 1 + (columns <= 640);

    g->inputs = evidence->inputs + offset;
    g->held_inputs = g->inputs + evidence->fitted * columns;
    g->drift = evidence->drift ? evidence->drift + offset : NULL;
    PTQ_TRY(
        centre(evidence, evidence->inputs + offset, columns, layer->pool, arena, &g->means, err));
    PTQ_TRY(ptq_hessian_build(&g->hessian, g->inputs, evidence->fitted, columns, layer->pool, arena,
                              err));
    for (size_t i = 0; i < layer->count; i++)
        PTQ_TRY(cut_slices(g, &layer->fits[i], group, arena, err));
    PTQ_TRY(find_cross(g, arena, err));
    PTQ_TRY(ptq_pool_run(layer->pool, g->slices.count, start_slice, g, err));
    for (size_t i = 0; i < tries; i++) {
        bool definite = false;

        /* Rounding errors can leave a singular matrix indefinite; ten times the damping mends that.
         */
        for (int attempt = 0; !definite && attempt < 6; attempt++)
            PTQ_TRY(ptq_hessian_factor(&g->hessian,
                                       damping * multiples[i] * powf(10, (float)attempt),
                                       layer->pool, &definite, err));
        if (definite)
            PTQ_TRY(ptq_pool_run(layer->pool, g->slices.count, improve_slice, g, err));
    }
    return PTQ_OK;
}

static ptq_status fit_group(void *context, size_t group, size_t worker, ptq_error *err)
{
    group_fit g = {.layer = context};
    ptq_arena arena = {0};
    const ptq_status status = solve_group(&g, group, &arena, err);

    (void)worker;
    for (size_t i = 0; i < g.slices.count; i++)
        ptq_arena_free(&g.slices.items[i].arena);
    ptq_arena_free(&arena);
    return status;
}

/* Each slice makes its own first solution, unless they must all agree on one scale. */
static ptq_status make_room(ptq_fit *fit, ptq_arena *arena, ptq_error *err)
{
    const ptq_problem *problem = &fit->problem;

    PTQ_NEW(fit->shifts, arena, problem->rows, err);
    if (problem->one_scale)
        return round_plainly(problem, arena, &fit->rounded, err);
    fit->rounded.blocks = ptq_divide_up(problem->columns, problem->grid.block);
    PTQ_NEW(fit->rounded.steps, arena, problem->rows * fit->rounded.blocks, err);
    PTQ_NEW(fit->rounded.codes, arena, problem->rows * problem->columns, err);
    return PTQ_OK;
}

ptq_status ptq_fit_layers(ptq_fit *fits, size_t count, const ptq_evidence *evidence, bool thorough,
                          ptq_pool *pool, ptq_arena *arena, ptq_error *err)
{
    const size_t groups = fits->problem.rows / fits->problem.group_rows;
    layer_fit layer = {fits, count, evidence, thorough, groups == 1 ? pool : NULL};

    /* Our threads are the only ones; OpenBLAS's own would change the order of its sums. */
    if (openblas_get_num_threads() != 1)
        openblas_set_num_threads(1);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(make_room(&fits[i], arena, err));
    return ptq_pool_run(groups == 1 ? NULL : pool, groups, fit_group, &layer, err);
}
