/* The settings of one try of GPTQ: its scales, the importance of its columns and its damping. */
#include "methods/gptq/fit.h"

#include "config/tuning.h"

#include <math.h>

/* A row tries `count` scales, from `narrowest` to `widest` times that of nearest rounding. int4
 * needs wider ones, to leave room for making up errors. A short row is cheap to round many times,
 * and some scale will happen to suit its weights. */
typedef struct scale_span {
    size_t longest_row, count;
    float narrowest, widest;
} scale_span;

enum { SHORT_ROW = 64, THOROUGH_FACTOR = PTQ_MOST_WIDENINGS / 24 };
static const scale_span int8_spans[] = {
    {SHORT_ROW, 24, 0.94F, 1.12F}, {PTQ_NARROW_LAYER, 4, 0.9F, 1.02F}, {SIZE_MAX, 1, 0.9F, 1}};
static const scale_span int4_spans[] = {
    {SHORT_ROW, 24, 0.75F, 1.45F}, {PTQ_NARROW_LAYER, 8, 0.95F, 1.45F}, {SIZE_MAX, 4, 1, 1.4F}};
static const scale_span block_spans[] = {{SIZE_MAX, 1, 1.06F, 1}};

/* A light search halves the scales and the sweeps of all but short rows. Where the sampled rows are
 * fewer than the inputs, more than one try would only fit their noise. */
static size_t halves_of_search(const ptq_problem *problem, const ptq_rounding_task *task)
{
    if (task->breadth != PTQ_SEARCH_LIGHT || problem->columns <= SHORT_ROW)
        return 2;
    return task->inputs->fitted >= problem->columns;
}

ptq_search ptq_search_for(const ptq_problem *problem, const ptq_rounding_task *task, bool is_last,
                          float *widenings)
{
    const ptq_breadth breadth = task->breadth;
    const size_t halves = halves_of_search(problem, task);
    const bool few_codes = problem->grid.max - problem->grid.min < 16;
    const bool in_blocks = problem->grid.block < problem->columns;
    const bool thorough = breadth == PTQ_SEARCH_THOROUGH && is_last;
    /* Weights in blocks gain only 0.1 dB from sweeps. */
    const bool sweeps = (few_codes || problem->columns <= PTQ_NARROW_LAYER) &&
                        !(in_blocks && breadth == PTQ_SEARCH_BRIEF);
    const scale_span *s = in_blocks ? block_spans : (few_codes ? int4_spans : int8_spans);

    while (problem->columns > s->longest_row)
        s++;
    const bool chooses = ptq_can_choose_steps(&problem->grid, problem->columns);
    const size_t count = problem->one_scale || problem->grid.joint || chooses
                             ? 1
                             : PTQ_MAX(s->count * halves / 2, 1) * (thorough ? THOROUGH_FACTOR : 1);
    for (size_t i = 0; i < count; i++)
        widenings[i] =
            count == 1 ? 1
                       : s->narrowest + (s->widest - s->narrowest) * (float)i / (float)(count - 1);
    const bool is_plain = !problem->grid.levels && !problem->grid.vectors && !problem->grid.joint;
    const bool has_beam = thorough && few_codes && is_plain && !in_blocks && !problem->one_scale &&
                          !task->inputs->low_rank;
    const bool polishes = thorough || (chooses && task->inputs->is_fine && is_last);
    return (ptq_search){widenings, count,    (int)halves * is_last * (sweeps + polishes),
                        chooses,   polishes, has_beam};
}

/* What a column's error weighs in the choice of its step. Later columns make up for much of an
 * outlier's error, and its pivot is what they leave, so there both count alike. */
static float importance_of(const ptq_group_fit *g, size_t column)
{
    const ptq_hessian *h = &g->hessian;
    const float least_share = ptq_importance_floor + g->task->inputs->own_error_share;
    const float energy = h->energy[column] + least_share * h->mean_energy;
    const float root_of_pivot = h->lower[h->place_of[column] * (h->stride + 1)];

    return g->task->inputs->has_outliers ? sqrtf(energy) * root_of_pivot : energy;
}

ptq_status ptq_list_importance(const ptq_group_fit *g, ptq_arena *arena, ptq_problem *problem,
                               ptq_error *err)
{
    float *importance;

    PTQ_NEW(importance, arena, problem->columns, err);
    for (size_t column = 0; column < problem->columns; column++)
        importance[column] = importance_of(g, column);
    problem->importance = importance;
    return PTQ_OK;
}

/* Float errors can leave a singular matrix indefinite, which more damping mends. */
ptq_status ptq_factor_damped(ptq_group_fit *g, float damping, bool *definite, ptq_error *err)
{
    const float least = g->task->inputs->own_error_share;

    *definite = false;
    for (int attempt = 0; !*definite && attempt < 6; attempt++)
        PTQ_TRY(ptq_hessian_factor(&g->hessian, least + damping * powf(10, (float)attempt),
                                   g->task->pool, definite, err));
    return PTQ_OK;
}
