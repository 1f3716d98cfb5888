/* Rounding that makes up for each weight's error with the weights that are still free. */
#include "methods/gptq/fit.h"
#include "methods/gptq/low_rank.h"
#include "methods/gptq/panel.h"

#include <math.h>
#include <string.h>

static size_t span_of(const ptq_panel *p)
{
    return PTQ_MIN(ptq_round_up(PTQ_PANEL_SPAN, p->batch), p->hessian->size);
}

static ptq_status panel_create(ptq_panel *p, ptq_arena *arena, ptq_error *err)
{
    const size_t count = p->hessian->size * p->width;

    PTQ_RESERVE(p->weights, arena, count, err);
    PTQ_NEW(p->codes, arena, count, err);
    PTQ_NEW(p->errors, arena, count, err);
    PTQ_NEW(p->scales, arena, p->blocks * p->width, err);
    PTQ_NEW(p->zeros, arena, p->blocks * p->width, err);
    PTQ_NEW(p->feedback, arena, p->batch * p->width, err);
    PTQ_NEW(p->targets, arena, p->batch * p->width, err);
    PTQ_RESERVE(p->far_feedback, arena, span_of(p) * p->width, err);
    PTQ_NEW(p->losses, arena, p->width, err);
    PTQ_NEW(p->none, arena, p->width, err);
    if (p->hessian->low_rank)
        PTQ_NEW(p->sums, arena, p->hessian->low_rank->rank * p->width, err);
    return PTQ_OK;
}

/* The codes that the pair limit ties this place to, if they stand at `from` or later. */
static const float *partner_of(const ptq_panel *p, size_t place, size_t from)
{
    const size_t column = p->hessian->column_at[place] ^ 1;

    if (column >= p->hessian->size || p->hessian->place_of[column] < from)
        return p->none;
    return p->codes + p->hessian->place_of[column] * p->width;
}

/* Rounds each trial's weight plus `feedback / pivot`. */
static void round_place(const ptq_panel *p, size_t place, const float *restrict feedback,
                        float pivot, const float *restrict partner)
{
    const ptq_grid grid = p->problem->grid;
    const size_t width = p->width, block = p->hessian->column_at[place] / grid.block;
    const float *restrict scales = p->scales + block * width, *restrict zeros =
                                                                  p->zeros + block * width;
    const float *restrict weights = p->weights + place * width;
    float *restrict codes = p->codes + place * width, *restrict errors = p->errors + place * width;

    if (grid.levels) {
        for (size_t i = 0; i < width; i++)
            codes[i] = (weights[i] + feedback[i] / pivot) / scales[i];
        ptq_grid_nearest_levels(&grid, codes, width, codes);
        for (size_t i = 0; i < width; i++)
            errors[i] = weights[i] - codes[i] * scales[i];
    }
    for (size_t i = 0; !grid.levels && i < width; i++) {
        const float steps = (weights[i] + feedback[i] / pivot) / scales[i] + zeros[i];

        codes[i] = ptq_grid_round(&grid, steps, partner[i]);
        errors[i] = weights[i] - (codes[i] - zeros[i]) * scales[i];
    }
}

static void add_scaled(float *restrict to, const float *restrict from, float factor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += factor * from[i];
}

/* For `count` places from `first` on: the weights that would cancel their `feedback`. */
static void find_targets(const ptq_panel *p, size_t first, size_t count, const float *feedback)
{
    const size_t stride = p->hessian->stride, width = p->width;
    const float *lower = p->hessian->lower + first * stride + first;

    memcpy(p->targets, feedback, count * width * sizeof(float));
    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, CblasTrans, CblasNonUnit, (int)count,
                (int)width, 1, lower, (int)stride, p->targets, (int)width);
    add_scaled(p->targets, p->weights + first * width, 1, count * width);
}

static void choose_steps(const ptq_panel *p, size_t first, const float *feedback)
{
    const size_t length = p->problem->grid.block;
    const size_t at = p->hessian->column_at[first] / length * p->width;

    find_targets(p, first, length, feedback);
    ptq_choose_steps(p->chooser, first, p->targets, p->scales + at, p->zeros + at);
}

/* Rounds the run of places from `first` on as vectors. */
static void round_run(const ptq_panel *p, size_t first, const float *feedback)
{
    const ptq_grid *grid = &p->problem->grid;
    const size_t stride = p->hessian->stride, width = p->width, run = grid->vectors->run;
    const float *lower = p->hessian->lower + first * stride + first;
    const float *scales = p->scales + p->hessian->column_at[first] / grid->block * width;
    float importance[PTQ_LONGEST_RUN], steps[PTQ_LONGEST_RUN];
    int8_t codes[PTQ_LONGEST_RUN];

    find_targets(p, first, run, feedback);
    for (size_t j = 0; j < run; j++)
        importance[j] = ptq_row_dot(lower + j * stride, lower + j * stride, j + 1);
    for (size_t trial = 0; trial < width; trial++) {
        const size_t at = first * width + trial;

        for (size_t j = 0; j < run; j++)
            steps[j] = p->targets[j * width + trial] / scales[trial];
        ptq_grid_round_vectors(grid, steps, importance, run, codes);
        for (size_t j = 0; j < run; j++) {
            const size_t i = at + j * width;

            p->codes[i] = ptq_grid_level(grid, codes[j]);
            p->errors[i] = p->weights[i] - p->codes[i] * scales[trial];
        }
    }
}

/* Keeps the sums of a low-rank Hessian in step with the errors. */
static ptq_status project_errors(const ptq_panel *p, size_t first, size_t end, ptq_accumulation how,
                                 ptq_error *err)
{
    const ptq_projection errors = {p->hessian, p->width, p->errors, p->sums};

    return p->sums ? ptq_low_rank_project(&errors, (ptq_places){first, end - first}, how, err)
                   : PTQ_OK;
}

/* For the places of `to`: lowerᵀ times the errors of the later places `from`. */
static ptq_status pass_errors(const ptq_panel *p, ptq_places to, ptq_places from,
                              ptq_accumulation how, float *out, ptq_error *err)
{
    const size_t size = p->hessian->size, first = from.count ? from.first : 0;

    return ptq_multiply_strided(
        p->hessian->kernels,
        (ptq_strided_product){to.count, p->width, from.count,
                              ptq_columns_at(p->hessian->lower + first * size + to.first, size),
                              ptq_rows_at(p->errors + first * p->width, p->width), out,
                              .accumulation = how},
        err);
}

/* For a batch: lowerᵀ times the errors of all the later places. Spans count from the last place. */
static ptq_status find_feedback(const ptq_panel *p, size_t first, size_t end, ptq_error *err)
{
    const size_t size = p->hessian->size, span = span_of(p), near = (size - end) % span;
    const size_t span_end = end + near, span_first = span_end - PTQ_MIN(span_end, span);
    const ptq_projection errors = {p->hessian, p->width, p->errors, p->sums};
    const ptq_places batch = {first, end - first};

    if (p->sums) {
        memset(p->feedback, 0, p->batch * p->width * sizeof(float));
        return end < size ? ptq_low_rank_feedback(&errors, batch, p->feedback, err) : PTQ_OK;
    }
    if (!near)
        PTQ_TRY(pass_errors(p, (ptq_places){span_first, end - span_first},
                            (ptq_places){end, size - end}, PTQ_OVERWRITE, p->far_feedback, err));
    memcpy(p->feedback, p->far_feedback + (first - span_first) * p->width,
           batch.count * p->width * sizeof(float));
    return pass_errors(p, batch, (ptq_places){end, near}, PTQ_ADD_TO, p->feedback, err);
}

/* out = those rows of the matrix, times the runs. */
static ptq_status multiply_matrix(const ptq_projection *runs, const ptq_panel *p, ptq_places places,
                                  float *out, ptq_error *err)
{
    const size_t size = p->hessian->size;

    if (p->sums)
        return ptq_low_rank_multiply(runs, places, out, err);
    return ptq_multiply_strided(
        p->hessian->kernels,
        (ptq_strided_product){places.count, p->width, size,
                              ptq_rows_at(p->hessian->matrix + places.first * size, size),
                              ptq_rows_at(runs->runs, p->width), .out = out},
        err);
}

/* The loss is |lowerᵀ · errors|². From the last place down, each code makes one term smallest. */
static ptq_status round_panel(const ptq_panel *p, ptq_error *err)
{
    const size_t size = p->hessian->size, width = p->width;
    const size_t run = ptq_grid_run(&p->problem->grid), length = p->problem->grid.block;
    const float *lower = p->hessian->lower;

    for (size_t end = size, first; end > 0; end = first) {
        PTQ_TRY(ptq_pool_poll(p->problem->pool, err));
        first = end - PTQ_MIN(end, p->batch);
        PTQ_TRY(find_feedback(p, first, end, err));
        for (size_t place = end; place-- > first;) {
            const float *row = lower + place * p->hessian->stride,
                        *errors = p->errors + place * width;
            const float *feedback = p->feedback + (place - first) * width;

            if (p->chooser && (place + 1) % length == 0)
                choose_steps(p, place + 1 - length, feedback - (length - 1) * width);
            if (!p->problem->grid.vectors)
                round_place(p, place, feedback, row[place], partner_of(p, place, place));
            else if ((place + 1) % run == 0)
                round_run(p, place + 1 - run, feedback - (run - 1) * width);
            for (size_t earlier = first; earlier <= place; earlier++)
                add_scaled(p->feedback + (earlier - first) * width, errors, row[earlier], width);
            for (size_t i = 0; i < width; i++)
                p->losses[i] += feedback[i] * feedback[i];
        }
        PTQ_TRY(project_errors(p, first, end, PTQ_ADD_TO, err));
    }
    return PTQ_OK;
}

/* Rounds each place anew, given all the others. */
static ptq_status sweep(const ptq_panel *p, ptq_error *err)
{
    const size_t size = p->hessian->size, width = p->width;
    const ptq_projection all_errors = {p->hessian, width, p->errors, p->sums};

    PTQ_TRY(project_errors(p, 0, size, PTQ_OVERWRITE, err));
    for (size_t end = size, first; end > 0; end = first) {
        PTQ_TRY(ptq_pool_poll(p->problem->pool, err));
        first = end - PTQ_MIN(end, p->batch);
        PTQ_TRY(
            multiply_matrix(&all_errors, p, (ptq_places){first, end - first}, p->feedback, err));
        PTQ_TRY(project_errors(p, first, end, PTQ_SUBTRACT_FROM, err));
        for (size_t place = end; place-- > first;) {
            const float *row = p->hessian->matrix + place * p->hessian->stride,
                        *errors = p->errors + place * width;
            float *feedback = p->feedback + (place - first) * width, *change = p->losses;

            add_scaled(feedback, errors, -row[place], width);
            for (size_t i = 0; i < width; i++)
                change[i] = -errors[i];
            round_place(p, place, feedback, row[place], partner_of(p, place, 0));
            add_scaled(change, errors, 1, width);
            for (size_t earlier = first; earlier < place; earlier++)
                add_scaled(p->feedback + (earlier - first) * width, change, row[earlier], width);
        }
        PTQ_TRY(project_errors(p, first, end, PTQ_ADD_TO, err));
    }
    return PTQ_OK;
}

/* Sets each trial's one scale to the best for its codes. */
static ptq_status refit_scales(const ptq_panel *p, ptq_arena *arena, ptq_error *err)
{
    const size_t size = p->hessian->size, width = p->width;
    const ptq_projection codes = {p->hessian, width, p->codes, p->sums};
    const ptq_places all = {0, size};
    float *weighted;

    PTQ_RESERVE(weighted, arena, size * width, err);
    if (p->sums)
        PTQ_TRY(ptq_low_rank_project(&codes, all, PTQ_OVERWRITE, err));
    PTQ_TRY(multiply_matrix(&codes, p, all, weighted, err));
    for (size_t trial = 0; trial < width; trial++) {
        const float along =
            cblas_sdot((int)size, weighted + trial, (int)width, p->weights + trial, (int)width);
        const float norm =
            cblas_sdot((int)size, weighted + trial, (int)width, p->codes + trial, (int)width);

        if (along * p->scales[trial] > 0 && norm > 0)
            p->scales[trial] = ptq_storable_scale(p->problem, trial, along / norm);
    }
    return PTQ_OK;
}

/* Trial `copy * rows + row` is that row with that widening. */
static void load(const ptq_panel *p, const ptq_search *search, const ptq_rounded *rounded)
{
    const ptq_problem *problem = p->problem;

    for (size_t place = 0; place < problem->columns; place++) {
        const float *column = problem->weights + p->hessian->column_at[place];
        float *trials = p->weights + place * p->width;

        for (size_t trial = 0; trial < p->width; trial++)
            trials[trial] = trial < problem->rows ? column[trial * problem->columns]
                                                  : trials[trial - problem->rows];
    }
    for (size_t trial = 0; !p->chooser && trial < p->width; trial++)
        for (size_t block = 0, row = trial % problem->rows; block < p->blocks; block++) {
            const ptq_grid_step step = rounded->steps[row * p->blocks + block];

            p->scales[block * p->width + trial] = ptq_storable_scale(
                problem, row, step.scale * search->widenings[trial / problem->rows]);
            p->zeros[block * p->width + trial] = step.zero;
        }
}

/* Packs trial `best[row]` of each run into a run of `rows`, in place. */
static void keep_trials(float *runs, size_t count, const ptq_panel *p, const size_t *best)
{
    const size_t rows = p->problem->rows;

    for (size_t run = 0; run < count; run++) {
        for (size_t row = 0; row < rows; row++)
            p->feedback[row] = runs[run * p->width + best[row]];
        memcpy(runs + run * rows, p->feedback, rows * sizeof(float));
    }
}

static ptq_status keep_best_trials(ptq_panel *p, ptq_arena *arena, ptq_error *err)
{
    const size_t rows = p->problem->rows;
    size_t *best;

    PTQ_NEW(best, arena, rows, err);
    for (size_t row = 0; row < rows; row++) {
        best[row] = row;
        for (size_t trial = row + rows; trial < p->width; trial += rows)
            if (p->losses[trial] < p->losses[best[row]])
                best[row] = trial;
    }
    keep_trials(p->weights, p->hessian->size, p, best);
    keep_trials(p->codes, p->hessian->size, p, best);
    keep_trials(p->errors, p->hessian->size, p, best);
    keep_trials(p->scales, p->blocks, p, best);
    keep_trials(p->zeros, p->blocks, p, best);
    keep_trials(p->losses, 1, p, best);
    p->width = rows;
    return PTQ_OK;
}

static void store(const ptq_panel *p, const ptq_rounded *rounded)
{
    const ptq_grid grid = p->problem->grid;
    const size_t size = p->hessian->size;

    for (size_t place = 0; place < size; place++)
        for (size_t row = 0; row < p->width; row++) {
            const float level = p->codes[place * p->width + row];

            rounded->codes[row * size + p->hessian->column_at[place]] =
                (int8_t)(grid.levels ? ptq_grid_search(&grid, level) : (int)level);
        }
    for (size_t row = 0; row < p->width; row++)
        for (size_t block = 0; block < p->blocks; block++)
            rounded->steps[row * p->blocks + block] = (ptq_grid_step){
                p->scales[block * p->width + row], p->zeros[block * p->width + row]};
}

ptq_status ptq_gptq_solve(const ptq_problem *problem, const ptq_hessian *hessian,
                          const ptq_search *search, ptq_arena *arena, const ptq_rounded *rounded,
                          ptq_error *err)
{
    ptq_panel p = {problem, hessian, problem->rows * search->widening_count,
                   .blocks = rounded->blocks, .batch = PTQ_PANEL_BATCH};
    ptq_step_chooser chooser;

    if (search->chooses_steps) {
        PTQ_TRY(ptq_step_chooser_create(problem, hessian, search->thorough, arena, &chooser, err));
        p.chooser = &chooser;
        p.batch = PTQ_MAX(problem->grid.block, (size_t)PTQ_PANEL_BATCH);
    }
    PTQ_TRY(panel_create(&p, arena, err));
    load(&p, search, rounded);
    PTQ_TRY(round_panel(&p, err));
    if (search->widening_count > 1)
        PTQ_TRY(keep_best_trials(&p, arena, err));
    if (search->has_beam)
        PTQ_TRY(ptq_beam_search(&p, arena, err));
    for (int i = 0; i < search->sweeps && !problem->grid.vectors; i++)
        PTQ_TRY(sweep(&p, err));
    if (search->sweeps && p.blocks == 1 && !problem->one_scale && !problem->grid.asymmetric)
        PTQ_TRY(refit_scales(&p, arena, err));
    store(&p, rounded);
    return PTQ_OK;
}
