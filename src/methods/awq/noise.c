/* The two measures of a change of basis. */
#include "config/tuning.h"
#include "methods/awq/survey.h"
#include "methods/excerpt.h"
#include "methods/gptq/footprint.h"
#include "plan/layer_problem.h"

#include <math.h>
#include <string.h>

enum { MEASURED_ROWS = 96 };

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
    const float typical = ptq_geometric_mean(energies, count);

    for (size_t i = 0; i < count; i++)
        energies[i] = energies[i] > typical ? sqrtf(energies[i] * typical) : energies[i];
}

/* A rotation mixes the rows of the layer before, and so their errors too. */
static double noise_of_values(const ptq_survey *v)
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
    *inverse = (ptq_basis_change){change.rotation, change.order, .scales = scales};
    return PTQ_OK;
}

ptq_status ptq_noise_of_steps(const ptq_survey *v, ptq_basis_change change, ptq_arena *scratch,
                              double *noise, ptq_error *err)
{
    const size_t width = v->width;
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
    *noise = v->site->head_size ? noise_of_values(v) / v->signals[0] : 0;
    for (size_t r = 0; r < v->site->reader_count; r++) {
        const ptq_qmatrix m = ptq_layer_storage(v->plan, &v->site->readers[r]);
        const rounded_rows weights = {
            v->weights[r], ptq_surveyed_rows(&v->site->readers[r]), change,
            m.grid.block,  (float)(1 << m.storage->bits),           m.grid.asymmetric,
            energies};
        const size_t input_block = m.input.block ? m.input.block : m.storage->gguf.length;

        *noise += mean_noise(&weights, width, changed, sums) / v->signals[r];
        if (!v->inputs.held || !input_block)
            continue;

        const rounded_rows inputs = {v->inputs.rows + v->inputs.seen * width,
                                     v->inputs.held,
                                     of_inputs,
                                     input_block,
                                     m.input.block ? weights.codes : 2 * INT8_MAX,
                                     .partners = column_energies};
        ptq_change_input_energies(of_inputs, width, v->column_energies[r], column_energies);
        *noise += (m.input.block ? 1 : ptq_input_noise_share) *
                  mean_noise(&inputs, width, changed, sums) / v->signals[r];
    }
    return PTQ_OK;
}

ptq_status ptq_noise_after_fit(const ptq_survey *v, ptq_basis_change change,
                               const ptq_engine *engine, ptq_arena *scratch, double *noise,
                               ptq_error *err)
{
    const ptq_qmatrix matrix = ptq_layer_storage(v->plan, v->site->readers);
    const size_t width = v->width, rows = ptq_surveyed_rows(v->site->readers);
    ptq_layer_inputs inputs = {v->inputs.seen, v->inputs.held, .has_outliers = true,
                               .low_rank =
                                   !ptq_hessian_fits(width, ptq_plan_memory(v->plan).layer)};
    ptq_fit fit = {.problem = {matrix.grid, NULL, PTQ_EXCERPT_ROWS, width, PTQ_EXCERPT_ROWS,
                               .taps = 1, .kernel_width = 1}};
    const ptq_rounding_task task = {
        &fit, 1, &inputs, PTQ_SEARCH_BRIEF, engine->pool, .kernels = &engine->kernels};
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
    return ptq_excerpt_error(&task, &fit, matrix.storage->gguf.length, scratch, noise, err);
}
