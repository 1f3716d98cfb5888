/* The search for a site's change of basis. Each candidate is measured by the steps that its blocks
 * of weights need, and by those of the blocks in which the runtime rounds the input. */
#include "config/tuning.h"
#include "exec/tasks.h"
#include "methods/awq/awq.h"
#include "methods/excerpt.h"
#include "plan/layer_problem.h"
#include "tensor/convert.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLED_ROWS = 256, MEASURED_ROWS = 96 };

/* How much of the inputs' spread moves into the weights. */
static const float strengths[] = {0.1F, 0.2F, 0.3F, 0.5F};
enum { STRENGTHS_BEFORE_GPTQ = 3 }; /* which makes up for large inputs by itself */

/* The site's numbers after one rotation, or none. */
typedef struct view {
    const ptq_plan *plan;
    const ptq_site *site;
    ptq_site_inputs inputs;
    size_t width, rotation;
    float *weights[PTQ_MOST_ROUNDED_TOGETHER], *column_energies[PTQ_MOST_ROUNDED_TOGETHER];
    float *energies;        /* of the inputs */
    float *weight_energies; /* over all the readers */
} view;

typedef struct candidate {
    ptq_basis_change change;
    double noise;
} candidate;

typedef struct search {
    view view;
    const ptq_engine *engine;
    ptq_arena arena;
    candidate tried[PTQ_COUNT(strengths) + 1], best;
    double signals[PTQ_MOST_ROUNDED_TOGETHER];
} search;

static size_t sampled_rows(const ptq_layer *layer)
{
    return PTQ_MIN(layer->rows, (size_t)SAMPLED_ROWS);
}

static float geometric_mean(const float *values, size_t count)
{
    double logs = 0;

    for (size_t i = 0; i < count; i++)
        logs += logf(values[i]);
    return (float)exp(logs / (double)count);
}

/* A channel that the few rows left idle may still be used. */
static void raise_floor(float *energies, size_t count)
{
    double mean = 0;

    for (size_t i = 0; i < count; i++)
        mean += energies[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        energies[i] += (float)(1e-5 * mean) + 1e-30F;

    const float least = ptq_importance_floor * geometric_mean(energies, count);
    for (size_t i = 0; i < count; i++)
        energies[i] += least;
}

static void add_squares(float *restrict sums, const float *restrict rows, size_t count,
                        size_t width)
{
    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < width; i++)
            sums[i] += rows[row * width + i] * rows[row * width + i] / (float)count;
}

static ptq_status rotate_rows(const view *v, float *rows, size_t count, ptq_arena *arena,
                              ptq_error *err)
{
    float *unused;

    PTQ_NEW(unused, arena, v->width, err);
    for (size_t row = 0; v->rotation && row < count; row++)
        ptq_change_basis((ptq_basis_change){.rotation = v->rotation}, v->width,
                         rows + row * v->width, unused);
    return PTQ_OK;
}

static ptq_status survey_inputs(view *v, ptq_arena *arena, ptq_error *err)
{
    const ptq_site_inputs *in = &v->inputs;

    PTQ_NEW(v->energies, arena, v->width, err);
    PTQ_TRY(rotate_rows(v, in->rows, in->seen + in->held, arena, err));
    add_squares(v->energies, in->rows, in->seen, v->width);
    if (in->energies)
        ptq_change_input_energies((ptq_basis_change){.rotation = v->rotation}, v->width,
                                  in->energies, v->energies);
    raise_floor(v->energies, v->width);
    return PTQ_OK;
}

static ptq_status survey_weights(view *v, ptq_arena *arena, ptq_error *err)
{
    PTQ_NEW(v->weight_energies, arena, v->width, err);
    for (size_t r = 0; r < v->site->reader_count; r++) {
        const size_t rows = sampled_rows(&v->site->readers[r]);

        PTQ_NEW(v->column_energies[r], arena, v->width, err);
        PTQ_TRY(rotate_rows(v, v->weights[r], rows, arena, err));
        add_squares(v->column_energies[r], v->weights[r], rows, v->width);
        raise_floor(v->column_energies[r], v->width);

        const float typical = geometric_mean(v->column_energies[r], v->width);
        for (size_t i = 0; i < v->width; i++)
            v->weight_energies[i] += v->column_energies[r][i] / typical;
    }
    return PTQ_OK;
}

/* The squared step of a block in a uniform grid of that many codes, over 12. */
static float noise_of_block(const float *values, size_t count, float codes, bool asymmetric)
{
    enum { LANES = 8 };
    float mins[LANES] = {0}, maxes[LANES] = {0}, min = 0, max = 0;

    for (size_t i = 0; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) {
            mins[lane] = PTQ_MIN(mins[lane], values[i + lane]);
            maxes[lane] = PTQ_MAX(maxes[lane], values[i + lane]);
        }
    for (size_t lane = 0; lane < LANES; lane++) {
        min = PTQ_MIN(min, mins[lane]);
        max = PTQ_MAX(max, maxes[lane]);
    }

    const float step = (asymmetric ? max - min : 2 * PTQ_MAX(max, -min)) / codes;
    return step * step / 12;
}

/* Rows that are rounded in blocks, and what an error in each column is multiplied by, squared. */
typedef struct rounded_rows {
    float *rows;
    size_t count;
    ptq_basis_change change;
    size_t block;
    float codes;
    bool asymmetric;
    const float *partners;
} rounded_rows;

static double mean_noise(const rounded_rows *r, size_t width, float *changed, float *sums)
{
    const size_t count = PTQ_MIN(r->count, (size_t)MEASURED_ROWS);
    double noise = 0;

    memset(sums, 0, width * sizeof *sums);
    for (size_t i = 0; i < width; i++)
        sums[i / r->block] += r->partners[i];
    for (size_t row = 0; row < count; row++) {
        ptq_change_basis(r->change, width, r->rows + row * r->count / count * width, changed);
        for (size_t first = 0; first < width; first += r->block)
            noise += sums[first / r->block] / (double)count *
                     noise_of_block(changed + first, PTQ_MIN(r->block, width - first), r->codes,
                                    r->asymmetric);
    }
    return noise;
}

/* GPTQ makes up for much of the error at a large input. */
static void discount_outliers(float *energies, size_t count)
{
    const float typical = geometric_mean(energies, count);

    for (size_t i = 0; i < count; i++)
        energies[i] = energies[i] > typical ? sqrtf(energies[i] * typical) : energies[i];
}

/* A rotation mixes the rows of the layer before, and so their errors too. */
static double noise_of_values(const view *v)
{
    const ptq_qmatrix values = ptq_layer_storage(v->plan, &v->site->scaled);

    return ldexp(ptq_row_dot(v->energies, v->column_energies[0], v->width),
                 1 - 2 * (int)values.storage->bits);
}

/* The change of the inputs that goes with one of the weights. */
static ptq_status invert(ptq_basis_change change, size_t width, ptq_arena *arena,
                         ptq_basis_change *inverse, ptq_error *err)
{
    float *scales;

    PTQ_NEW(scales, arena, width, err);
    for (size_t i = 0; i < width; i++)
        scales[i] = change.scales ? 1 / change.scales[i] : 1;
    *inverse = (ptq_basis_change){change.rotation, change.order, scales};
    return PTQ_OK;
}

static ptq_status measure(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    search *s = (search *)context;
    const view *v = &s->view;
    const size_t width = v->width;
    candidate *c = &s->tried[index];
    const ptq_basis_change change = {.order = c->change.order, .scales = c->change.scales};
    ptq_basis_change of_inputs;
    float *energies, *column_energies, *changed, *sums;

    PTQ_TRY(invert(change, width, scratch, &of_inputs, err));
    PTQ_NEW(energies, scratch, width, err);
    PTQ_NEW(column_energies, scratch, width, err);
    PTQ_NEW(changed, scratch, width, err);
    PTQ_NEW(sums, scratch, width, err);
    memcpy(changed, v->energies, width * sizeof *changed);
    if (v->inputs.rows)
        discount_outliers(changed, width);
    ptq_change_input_energies(change, width, changed, energies);
    c->noise = v->site->head_size ? noise_of_values(v) / s->signals[0] : 0;
    for (size_t r = 0; r < v->site->reader_count; r++) {
        const ptq_qmatrix m = ptq_layer_storage(v->plan, &v->site->readers[r]);
        const rounded_rows weights = {
            v->weights[r], sampled_rows(&v->site->readers[r]), change,
            m.grid.block,  (float)(1 << m.storage->bits),      m.grid.asymmetric,
            energies};
        const rounded_rows inputs = {v->inputs.rows + v->inputs.seen * width,
                                     v->inputs.held,
                                     of_inputs,
                                     m.input.block ? m.input.block : m.storage->gguf.length,
                                     m.input.block ? weights.codes : 2 * INT8_MAX,
                                     false,
                                     column_energies};

        ptq_change_input_energies(of_inputs, width, v->column_energies[r], column_energies);
        c->noise += mean_noise(&weights, width, changed, sums) / s->signals[r];
        if (inputs.count && inputs.block)
            c->noise += (m.input.block ? 1 : ptq_input_noise_share) *
                        mean_noise(&inputs, width, changed, sums) / s->signals[r];
    }
    return PTQ_OK;
}

static ptq_status try_candidates(search *s, size_t count, ptq_error *err)
{
    PTQ_TRY(ptq_run_tasks(s->engine->pool, count, (ptq_tasks){measure, s}, err));
    for (size_t i = 0; i < count; i++)
        if (s->tried[i].noise < ptq_basis_noise_share * s->best.noise)
            s->best = s->tried[i];
    return PTQ_OK;
}

/* Columns that come from one row of the layer before must have one scale. */
static ptq_status find_scales(search *s, float strength, const float **found, ptq_error *err)
{
    const view *v = &s->view;
    float *scales, *inputs, *weights;

    PTQ_NEW(scales, &s->arena, v->width, err);
    PTQ_NEW(inputs, &s->arena, v->width, err);
    PTQ_NEW(weights, &s->arena, v->width, err);
    for (size_t i = 0; i < v->width; i++) {
        inputs[ptq_site_row(v->site, i)] += v->energies[i];
        weights[ptq_site_row(v->site, i)] += v->weight_energies[i];
    }
    for (size_t i = 0; i < v->width; i++)
        scales[i] = powf(inputs[ptq_site_row(v->site, i)], strength / 2) /
                    powf(weights[ptq_site_row(v->site, i)],
                         PTQ_MIN(1 - strength, ptq_most_weight_evening) / 2);

    const float typical = geometric_mean(scales, v->width);
    for (size_t i = 0; i < v->width; i++)
        scales[i] = fminf(fmaxf(scales[i] / typical, 1 / ptq_largest_folded_scale),
                          ptq_largest_folded_scale);
    *found = scales;
    return PTQ_OK;
}

static ptq_status try_scales(search *s, size_t rotation, ptq_error *err)
{
    view *v = &s->view;
    const bool rounds_input = ptq_plan_of(v->plan, v->site->readers->node)->input.type;
    const size_t most =
        v->inputs.rows && !rounds_input ? STRENGTHS_BEFORE_GPTQ : PTQ_COUNT(strengths);
    const size_t count = v->site->norm || v->site->scaled.node ? most : 0;

    v->rotation = rotation;
    PTQ_TRY(survey_inputs(v, &s->arena, err));
    PTQ_TRY(survey_weights(v, &s->arena, err));
    for (size_t r = 0; !rotation && r < v->site->reader_count; r++)
        s->signals[r] = ptq_row_dot(v->energies, v->column_energies[r], v->width);
    for (size_t i = 0; i <= count; i++) {
        s->tried[i] = (candidate){.change.rotation = rotation};
        if (i)
            PTQ_TRY(find_scales(s, strengths[i - 1], &s->tried[i].change.scales, err));
    }
    return try_candidates(s, count + 1, err);
}

static int by_key(const void *a, const void *b, void *context)
{
    const float *keys = context;
    const size_t i = *(const size_t *)a, j = *(const size_t *)b;

    return keys[i] != keys[j] ? (keys[i] > keys[j]) - (keys[i] < keys[j]) : (i > j) - (i < j);
}

/* Puts like channels into one block: by their inputs' or their weights' size, after the scales. */
static ptq_status sort_channels(search *s, const float *scales, bool by_inputs, candidate *c,
                                ptq_error *err)
{
    const view *v = &s->view;
    float *keys, *sorted;
    size_t *order;

    PTQ_NEW(keys, &s->arena, v->width, err);
    PTQ_NEW(sorted, &s->arena, v->width, err);
    PTQ_NEW(order, &s->arena, v->width, err);
    for (size_t i = 0; i < v->width; i++) {
        const float square = scales ? scales[i] * scales[i] : 1;

        order[i] = i;
        keys[i] = by_inputs ? v->energies[i] / square : v->weight_energies[i] * square;
    }
    qsort_r(order, v->width, sizeof *order, by_key, keys);
    for (size_t i = 0; scales && i < v->width; i++)
        sorted[i] = scales[order[i]];
    *c = (candidate){.change = {.order = order, .scales = scales ? sorted : NULL}};
    return PTQ_OK;
}

static ptq_status try_orders(search *s, ptq_error *err)
{
    enum { ORDERS = 4 };

    for (size_t i = 0; i < ORDERS; i++)
        PTQ_TRY(sort_channels(s, i / 2 ? s->best.change.scales : NULL, i % 2, &s->tried[i], err));
    return try_candidates(s, ORDERS, err);
}

static ptq_status sample_weights(const ptq_layer *layer, ptq_arena *arena, float **rows,
                                 ptq_error *err)
{
    const ptq_tensor *stored = layer->weights->constant;
    const size_t count = sampled_rows(layer), row_bytes = ptq_tensor_bytes(stored) / layer->rows;

    PTQ_NEW(*rows, arena, count * layer->columns, err);
    for (size_t i = 0; i < count; i++)
        ptq_convert(*rows + i * layer->columns, PTQ_F32,
                    (const char *)stored->data + i * layer->rows / count * row_bytes, stored->type,
                    layer->columns);
    ptq_tensor_release(stored);
    return PTQ_OK;
}

/* Rounds an excerpt of the first reader with GPTQ, after that change of the view. */
static ptq_status measure_fitted(const search *s, ptq_basis_change change, ptq_arena *scratch,
                                 double *error, ptq_error *err)
{
    const view *v = &s->view;
    const ptq_qmatrix matrix = ptq_layer_storage(v->plan, v->site->readers);
    const size_t width = v->width, rows = sampled_rows(v->site->readers);
    ptq_layer_inputs inputs = {v->inputs.seen, v->inputs.held, .has_outliers = true};
    ptq_fit fit = {.problem = {matrix.grid, NULL, PTQ_EXCERPT_ROWS, width, PTQ_EXCERPT_ROWS,
                               .taps = 1, .kernel_width = 1}};
    const ptq_rounding_task task = {
        &fit, 1, &inputs, PTQ_SEARCH_BRIEF, s->engine->pool, &s->engine->kernels};
    float *weights, *row;

    PTQ_NEW(weights, scratch, PTQ_EXCERPT_ROWS * width, err);
    fit.problem.weights = weights;
    PTQ_NEW(inputs.inputs, scratch, (inputs.fitted + inputs.held) * width, err);
    PTQ_NEW(row, scratch, width, err);
    for (size_t i = 0; i < PTQ_EXCERPT_ROWS; i++)
        ptq_change_basis(
            change, width,
            memcpy(row, v->weights[0] + i * rows / PTQ_EXCERPT_ROWS * width, width * sizeof *row),
            weights + i * width);
    PTQ_TRY(invert(change, width, scratch, &change, err));
    for (size_t i = 0; i < inputs.fitted + inputs.held; i++)
        ptq_change_basis(change, width,
                         memcpy(row, v->inputs.rows + i * width, width * sizeof *row),
                         inputs.inputs + i * width);
    PTQ_TRY(ptq_round_gptq(&task, scratch, err));
    return ptq_excerpt_error(&task, &fit, matrix.storage->gguf.length, scratch, error, err);
}

/* An order or a rotation changes which errors GPTQ can make up for, which the steps do not show. */
static ptq_status confirm(search *s, candidate rival, ptq_error *err)
{
    ptq_basis_change changes[] = {rival.change, s->best.change};
    double errors[PTQ_COUNT(changes)];

    changes[0].rotation = s->view.rotation; /* which undoes the view's */
    changes[1].rotation = 0;
    for (size_t i = 0; i < PTQ_COUNT(changes); i++) {
        ptq_arena scratch = {0};
        const ptq_status status = measure_fitted(s, changes[i], &scratch, &errors[i], err);

        ptq_arena_free(&scratch);
        PTQ_TRY(status);
    }
    s->best = errors[1] < ptq_confirmed_noise_share * errors[0] ? s->best : rival;
    return PTQ_OK;
}

static ptq_status search_site(search *s, ptq_error *err)
{
    const ptq_site *site = s->view.site;
    const size_t rotation = site->head_size & -site->head_size; /* its largest power of two */

    for (size_t r = 0; r < site->reader_count; r++)
        PTQ_TRY(sample_weights(&site->readers[r], &s->arena, &s->view.weights[r], err));
    PTQ_TRY(try_scales(s, 0, err));

    const candidate scaled = s->best;
    if (rotation > 1)
        PTQ_TRY(try_scales(s, rotation, err));
    else if (site->reordered_count)
        PTQ_TRY(try_orders(s, err));
    if (!s->view.inputs.held || s->best.noise == scaled.noise)
        return PTQ_OK;
    if (s->best.noise <
        ptq_confirmed_noise_share * scaled.noise) /* GPTQ cannot make up for rounded inputs */
        return ptq_plan_of(s->view.plan, site->readers->node)->input.type ? PTQ_OK
                                                                          : confirm(s, scaled, err);
    s->best = scaled;
    return PTQ_OK;
}

ptq_status ptq_choose_basis(const ptq_plan *plan, const ptq_site *site, ptq_site_inputs inputs,
                            const ptq_engine *engine, ptq_arena *arena, ptq_basis_change *best,
                            ptq_error *err)
{
    const size_t width = site->readers->columns;
    search s = {{plan, site, inputs, .width = width}, engine, .best.noise = INFINITY};
    ptq_status status = search_site(&s, err);

    *best = s.best.change;
    if (best->order && !(best->order = ptq_arena_copy(arena, best->order, width * sizeof(size_t))))
        status = ptq_no_memory(err);
    if (best->scales &&
        !(best->scales = ptq_arena_copy(arena, best->scales, width * sizeof(float))))
        status = ptq_no_memory(err);
    ptq_arena_free(&s.arena);
    return status;
}
