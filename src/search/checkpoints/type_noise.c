#include "search/checkpoints/type_noise.h"

#include "config/tuning.h"
#include "methods/excerpt.h"
#include "methods/sequential/residual_target.h"
#include "methods/sequential/sequential.h"
#include "plan/layer_problem.h"

#include <math.h>
#include <string.h>

/* Of one matrix. */
typedef struct finding {
    const ptq_mix_unit *unit;
    double weights;
    bool is_table;
    double sensitivity; /* the divergence if its noise were as large as its weights; 0 if unknown */
    double *noise;      /* of each option, as a share of the weights */
} finding;

typedef struct measuring {
    const ptq_mix_problem *problem;
    const ptq_plan *plan;
    ptq_fisher fisher;
    const ptq_engine *engine;
    ptq_layer_pass pass;
    size_t next_layer; /* of the pass */
    ptq_arena arena;
    PTQ_LIST(finding) findings;
} measuring;

/* A few rows of a matrix, and its inputs if it has any. */
typedef struct excerpt {
    const measuring *m;
    ptq_problem problem;
    ptq_layer_inputs inputs;
    ptq_arena *arena;
} excerpt;

/* Each row is taken as often as it matters, so that their plain mean is the weighted one. */
static ptq_status sample_rows(excerpt *e, const ptq_layer *matrix, finding *f, ptq_error *err)
{
    const float *fisher = e->m->fisher[matrix->node->outputs.items[0]->id];
    const size_t columns = matrix->columns;
    double total = 0, before = 0;
    ptq_problem whole;
    float *rows;

    PTQ_TRY(ptq_layer_problem(e->m->plan, matrix, 1, e->arena, &whole, err));
    PTQ_NEW(rows, e->arena, PTQ_EXCERPT_ROWS * columns, err);
    for (size_t row = 0; row < matrix->rows; row++)
        total += fisher ? fisher[row] : 1;
    for (size_t i = 0, row = 0; i < PTQ_EXCERPT_ROWS; i++) {
        const double wanted = total * ((double)i + 0.5) / PTQ_EXCERPT_ROWS;

        for (; row + 1 < matrix->rows && before + (fisher ? fisher[row] : 1) < wanted; row++)
            before += fisher ? fisher[row] : 1;
        e->problem = whole;
        PTQ_TRY(ptq_layer_read_band(matrix, (ptq_band){row, 1}, e->arena, &e->problem, err));
        memcpy(rows + i * columns, e->problem.weights, columns * sizeof *rows);
    }
    ptq_tensor_release(matrix->weights->constant);
    e->problem.weights = rows;
    e->problem.rows = e->problem.group_rows = PTQ_EXCERPT_ROWS;
    e->problem.least_scales = NULL;
    f->sensitivity = fisher ? total * ptq_row_dot(rows, rows, PTQ_EXCERPT_ROWS * columns) /
                                  (double)(PTQ_EXCERPT_ROWS * columns)
                            : 0;
    return PTQ_OK;
}

static double error_of_weights(const ptq_fit *fit, float *misses)
{
    const ptq_problem *problem = &fit->problem;
    double error = 0, total = 0;

    for (size_t row = 0; row < problem->rows; row++) {
        ptq_rounding_errors(problem, &fit->rounded, row, misses);
        for (size_t i = 0; i < problem->columns; i++) {
            const double weight = problem->importance ? problem->importance[i] : 1;

            error += weight * misses[i] * misses[i];
            total += row ? 0 : weight;
        }
    }
    return error / total;
}

/* For inputs of length 1, as a share of the weights' mean square. */
static ptq_status find_noise(const excerpt *e, const ptq_rounding_task *task, const ptq_fit *fit,
                             const ptq_storage *storage, double *noise, ptq_error *err)
{
    const size_t columns = e->problem.columns;
    float *misses;

    if (e->inputs.held) {
        const float *held = e->inputs.inputs + e->inputs.fitted * columns;

        PTQ_TRY(ptq_excerpt_error(task, fit, storage->gguf.length, e->arena, noise, err));
        *noise /= ptq_row_dot(held, held, e->inputs.held * columns) + 1e-30;
    } else {
        PTQ_NEW(misses, e->arena, columns, err);
        *noise = error_of_weights(fit, misses);
    }
    *noise *=
        (double)columns /
        (ptq_row_dot(e->problem.weights, e->problem.weights, PTQ_EXCERPT_ROWS * columns) + 1e-30);
    return PTQ_OK;
}

/* Takes option `first`, and the later ones that can share its Hessian. */
static ptq_status round_options(const excerpt *e, finding *f, size_t first, bool *done,
                                ptq_error *err)
{
    const ptq_mix_option *options = f->unit->options.items;
    ptq_rounding_task task = {.inputs = &e->inputs,
                              .breadth = PTQ_SEARCH_BRIEF,
                              .pool = e->m->engine->pool,
                              .kernels = &e->m->engine->kernels};
    size_t *taken;

    PTQ_NEW(task.fits, e->arena, f->unit->options.count, err);
    PTQ_NEW(taken, e->arena, f->unit->options.count, err);
    for (size_t i = first; i < f->unit->options.count; i++) {
        if (done[i] || !options[i].storage ||
            !ptq_can_share_hessian(&options[first].grid, &options[i].grid, e->problem.columns))
            continue;
        done[i] = true;
        taken[task.count] = i;
        task.fits[task.count].problem = e->problem;
        task.fits[task.count++].problem.grid = options[i].grid;
    }
    PTQ_TRY((e->inputs.held ? ptq_round_gptq : ptq_round_nearest)(&task, e->arena, err));
    for (size_t i = 0; i < task.count; i++)
        PTQ_TRY(find_noise(e, &task, &task.fits[i], options[taken[i]].storage, &f->noise[taken[i]],
                           err));
    return PTQ_OK;
}

static ptq_status gather_inputs(measuring *m, const ptq_layer *matrix, excerpt *e, ptq_error *err)
{
    PTQ_TRY(ptq_layer_pass_to(&m->pass, m->next_layer - 1, err));
    PTQ_TRY(ptq_gather_layer_inputs(&m->pass, m->next_layer - 1, matrix, (ptq_fitting){0}, e->arena,
                                    &e->inputs, err));
    e->inputs.has_outliers = true;
    e->inputs.has_shortcut = false;
    e->inputs.own_error_share = ptq_own_error_share(m->plan, matrix->node);
    e->inputs.held = e->inputs.fitted > 1 ? e->inputs.held : 0;
    return ptq_limit_row_lengths(e->inputs.inputs, e->inputs.fitted + e->inputs.held,
                                 matrix->columns, e->arena, err);
}

static ptq_status measure_matrix(measuring *m, ptq_node *node, ptq_arena *scratch, ptq_error *err)
{
    excerpt e = {m, .arena = scratch};
    ptq_layer matrix;
    const bool is_in_pass =
        m->next_layer < m->pass.layers.count && m->pass.layers.items[m->next_layer].planned == node;
    bool *done;

    m->next_layer += is_in_pass;
    if (!ptq_plan_find_matrix(m->plan, node, &matrix))
        return PTQ_OK;

    finding f = {&m->problem->units.items[ptq_mix_unit_named(m->problem, node)],
                 (double)(matrix.rows * matrix.columns),
                 .is_table = ptq_plan_of(m->plan, node)->mode == PTQ_TABLE};
    PTQ_NEW(f.noise, &m->arena, f.unit->options.count, err);
    PTQ_NEW(done, scratch, f.unit->options.count, err);
    PTQ_TRY(sample_rows(&e, &matrix, &f, err));
    if (is_in_pass)
        PTQ_TRY(gather_inputs(m, &matrix, &e, err));
    for (size_t i = 0; i < f.unit->options.count; i++)
        if (!done[i] && f.unit->options.items[i].storage)
            PTQ_TRY(round_options(&e, &f, i, done, err));
    PTQ_PUSH(m->findings, &m->arena, err, f);
    return PTQ_OK;
}

static ptq_status measure_node(void *context, size_t index, size_t worker, ptq_error *err)
{
    measuring *m = context;
    ptq_arena scratch = {0};
    const ptq_status status = measure_matrix(m, m->plan->order.items[index], &scratch, err);

    (void)worker;
    ptq_arena_free(&scratch);
    return status;
}

/* A layer that no gradient reached is taken to matter as much for each weight as the others do. */
static void weigh_findings(const measuring *m)
{
    const finding *end = m->findings.items + m->findings.count, *head = NULL;
    double known = 0, known_weights = 0, all_weights = 0;

    for (const finding *f = m->findings.items; f < end; f++) {
        head = f->is_table && (!head || f->weights >= head->weights) ? f : head;
        known += f->is_table ? 0 : f->sensitivity;
        known_weights += !f->is_table && f->sensitivity > 0 ? f->weights : 0;
        all_weights += f->is_table ? 0 : f->weights;
    }

    const double of_layers = known > 0 ? known * all_weights / known_weights : 1;
    for (const finding *f = m->findings.items; f < end; f++) {
        const double share = f == head ? ptq_usual_head_share : ptq_usual_embedding_share;
        const double usual = of_layers * (f->is_table ? share : f->weights / all_weights);

        for (size_t i = 0; i < f->unit->options.count; i++)
            for (size_t k = 0; k < m->problem->measure_count; k++)
                f->unit->options.items[i].noise[k] +=
                    f->noise[i] * (f->sensitivity > 0 ? f->sensitivity : usual);
    }
}

static ptq_status measure_all(measuring *m, const ptq_split *split, ptq_error *err)
{
    if (split->fitted)
        PTQ_TRY(ptq_layer_pass_start(&m->pass, m->plan, split, m->engine, err));
    PTQ_TRY(ptq_progress_run(&m->engine->progress, "trying types", NULL, m->plan->order.count,
                             measure_node, m, err));
    if (m->findings.items)
        weigh_findings(m);
    return PTQ_OK;
}

ptq_status ptq_measure_types(const ptq_mix_problem *problem, const ptq_plan *plan,
                             const ptq_split *split, ptq_fisher fisher, const ptq_engine *engine,
                             ptq_error *err)
{
    measuring m = {problem, plan, fisher, engine, .pass = {.copies = 1, .takes_head = true}};
    const ptq_status status = measure_all(&m, split, err);

    ptq_layer_pass_free(&m.pass);
    ptq_arena_free(&m.arena);
    return status;
}
