/* GPTQ across rows as well as along them, as in YAQA. The loss is tr(Δ · Hi · Δᵀ · Ho), so the rows
 * go in stages, and each aims at the weights that best make up for the errors of those before. */
#include "methods/gptq/fit.h"

#include "config/tuning.h"
#include "exec/tasks.h"

#include <math.h>
#include <string.h>

enum { STAGES = 16, LANES = 8, LARGEST_PART = 48 };

/* Rows that share an output Hessian. Places are in that Hessian's order, and go from the last. */
typedef struct row_block {
    size_t first, count, stage_rows;
    ptq_hessian hessian; /* of the rows over their lengths; without a `lower`, one stage */
    float *lengths;      /* by row */
    float *errors;       /* by place, over those lengths */
    ptq_arena arena;
} row_block;

/* Some places of one stage, which one thread rounds. */
typedef struct part {
    const row_block *block;
    size_t first, count, stage_end;
} part;

typedef struct staging {
    const ptq_two_sided *task;
    PTQ_LIST(row_block) blocks;
    PTQ_LIST(part) parts;
} staging;

/* Turns each stage's columns of the factor into how far its rows move for each earlier error. */
static void solve_stages(const row_block *b)
{
    const int stride = (int)b->count;

    for (size_t end = b->count, first; end > 0; end = first) {
        float *lower = b->hessian.lower;

        first = end - PTQ_MIN(end, b->stage_rows);
        if (end < b->count)
            cblas_strsm(CblasRowMajor, CblasRight, CblasLower, CblasNoTrans, CblasNonUnit,
                        (int)(b->count - end), (int)(end - first), 1,
                        lower + first * b->count + first, stride, lower + end * b->count + first,
                        stride);
    }
}

static ptq_status prepare_block(void *context, size_t index, size_t worker, ptq_error *err)
{
    const staging *s = context;
    const ptq_problem *problem = &s->task->problem;
    const ptq_output_hessian *outputs = s->task->outputs;
    row_block *b = &s->blocks.items[index];
    const size_t count = b->count, columns = problem->columns;
    const float shrinkage =
        ptq_least_shrinkage + ptq_shrinkage_per_output * (float)((double)count / outputs->rows);
    const float *sums = outputs->sums + b->first * outputs->block;
    bool definite;

    (void)worker;
    b->hessian = (ptq_hessian){s->task->hessian->kernels, .size = count};
    PTQ_TRY(ptq_hessian_create(&b->hessian, &b->arena, err));
    PTQ_NEW(b->lengths, &b->arena, count, err);
    PTQ_NEW(b->errors, &b->arena, count * columns, err);
    for (size_t i = 0; i < count; i++) {
        const float *row = problem->weights + (b->first + i) * columns;

        b->lengths[i] = sqrtf(ptq_row_dot(row, row, columns)) + 1e-15F;
        for (size_t j = 0; j <= i; j++)
            b->hessian.lower[i * count + j] =
                sums[i * count + j] * b->lengths[i] * b->lengths[j] * (i == j ? 1 + shrinkage : 1);
    }
    PTQ_TRY(ptq_hessian_order(&b->hessian, (ptq_runs){{1, 1, 1}}, NULL, &b->arena, err));
    PTQ_TRY(
        ptq_hessian_factor(&b->hessian, shrinkage * ptq_shrinkage_to_mean, NULL, &definite, err));
    if (!definite) {
        b->hessian.lower = NULL;
        return PTQ_OK;
    }
    b->stage_rows = ptq_divide_up(count, STAGES);
    b->stage_rows = b->stage_rows > LANES ? ptq_round_up(b->stage_rows, LANES) : b->stage_rows;
    solve_stages(b);
    return PTQ_OK;
}

static size_t row_at(const row_block *b, size_t place)
{
    return b->hessian.lower ? b->hessian.column_at[place] : place;
}

/* The part as a problem of its own. */
static ptq_status find_targets(const ptq_two_sided *task, const part *p, ptq_arena *arena,
                               ptq_problem *problem, ptq_error *err)
{
    const row_block *b = p->block;
    const size_t columns = task->problem.columns, done = b->count - p->stage_end;
    float *targets, *least_scales;

    PTQ_NEW(targets, arena, p->count * columns, err);
    PTQ_NEW(least_scales, arena, p->count, err);
    if (done)
        PTQ_TRY(ptq_multiply_strided(
            task->hessian->kernels,
            (ptq_strided_product){
                p->count, columns, done,
                ptq_columns_at(b->hessian.lower + p->stage_end * b->count + p->first, b->count),
                ptq_rows_at(b->errors + p->stage_end * columns, columns), .out = targets},
            err));
    for (size_t i = 0; i < p->count; i++) {
        const size_t own = row_at(b, p->first + i), row = b->first + own;
        const float *weights = task->problem.weights + row * columns;
        const float length = done ? b->lengths[own] : 0;

        for (size_t j = 0; j < columns; j++)
            targets[i * columns + j] = weights[j] + length * targets[i * columns + j];
        least_scales[i] = task->problem.least_scales ? task->problem.least_scales[row] : 0;
    }
    *problem = task->problem;
    problem->weights = targets;
    problem->least_scales = least_scales;
    problem->rows = problem->group_rows = p->count;
    return PTQ_OK;
}

static ptq_status round_part(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const staging *s = context;
    const ptq_two_sided *task = s->task;
    const part *p = &s->parts.items[index];
    const row_block *b = p->block;
    const size_t columns = task->problem.columns, blocks = task->rounded.blocks;
    ptq_problem problem;
    ptq_rounded rounded;

    PTQ_TRY(find_targets(task, p, scratch, &problem, err));
    PTQ_TRY((task->search.chooses_steps ? ptq_rounded_alloc : ptq_fit_steps)(&problem, scratch,
                                                                             &rounded, err));
    PTQ_TRY(ptq_gptq_solve(&problem, task->hessian, &task->search, scratch, &rounded, err));
    for (size_t i = 0; i < p->count; i++) {
        const size_t own = row_at(b, p->first + i), row = b->first + own;

        memcpy(task->rounded.codes + row * columns, rounded.codes + i * columns, columns);
        memcpy(task->rounded.steps + row * blocks, rounded.steps + i * blocks,
               blocks * sizeof *rounded.steps);
        if (!b->hessian.lower)
            continue;

        float *errors = b->errors + (p->first + i) * columns;
        ptq_rounding_errors(&task->problem, &task->rounded, row, errors);
        cblas_sscal((int)columns, 1 / b->lengths[own], errors, 1);
    }
    return PTQ_OK;
}

/* At least two where that fills the lanes, and the same whatever the threads. */
static ptq_status list_parts(staging *s, const row_block *b, size_t stage, ptq_arena *arena,
                             ptq_error *err)
{
    const size_t end = b->count - PTQ_MIN(b->count, stage * b->stage_rows);
    const size_t count = PTQ_MIN(end, b->stage_rows);
    const size_t most = PTQ_MIN(ptq_round_up(ptq_divide_up(count, 2), LANES), (size_t)LARGEST_PART);

    for (size_t first = end - count; first < end; first += most)
        PTQ_PUSH(s->parts, arena, err, (part){b, first, PTQ_MIN(most, end - first), end});
    return PTQ_OK;
}

static ptq_status round_stages(staging *s, ptq_arena *arena, ptq_error *err)
{
    const ptq_two_sided *task = s->task;
    const bool has_hessian = task->outputs && task->outputs->rows > 0;
    const size_t rows = task->problem.rows, block = has_hessian ? task->outputs->block : rows;

    for (size_t first = 0; first < rows; first += block)
        PTQ_PUSH(s->blocks, arena, err,
                 (row_block){first, PTQ_MIN(block, rows - first), .stage_rows = block});
    if (has_hessian)
        PTQ_TRY(ptq_pool_run(task->pool, s->blocks.count, prepare_block, s, err));
    for (size_t stage = 0; stage == 0 || s->parts.count; stage++) {
        s->parts.count = 0;
        for (size_t i = 0; i < s->blocks.count; i++)
            PTQ_TRY(list_parts(s, &s->blocks.items[i], stage, arena, err));
        PTQ_TRY(ptq_run_tasks(task->pool, s->parts.count, (ptq_tasks){round_part, s}, err));
    }
    return PTQ_OK;
}

ptq_status ptq_two_sided_solve(const ptq_two_sided *task, ptq_arena *arena, ptq_error *err)
{
    staging s = {.task = task};
    const ptq_status status = round_stages(&s, arena, err);

    for (size_t i = 0; i < s.blocks.count; i++)
        ptq_arena_free(&s.blocks.items[i].arena);
    return status;
}
