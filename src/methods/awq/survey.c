#include "methods/awq/survey.h"

#include "config/tuning.h"
#include "tensor/convert.h"

#include <math.h>

float ptq_geometric_mean(const float *values, size_t count)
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

    const float least = ptq_importance_floor * ptq_geometric_mean(energies, count);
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

static ptq_status rotate_rows(const ptq_survey *v, float *rows, size_t count, ptq_arena *arena,
                              ptq_error *err)
{
    float *unused;

    PTQ_NEW(unused, arena, v->width, err);
    for (size_t row = 0; v->rotation && row < count; row++)
        ptq_change_basis((ptq_basis_change){.rotation = v->rotation}, v->width,
                         rows + row * v->width, unused);
    return PTQ_OK;
}

static ptq_status survey_inputs(ptq_survey *v, ptq_arena *arena, ptq_error *err)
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

static ptq_status survey_weights(ptq_survey *v, ptq_arena *arena, ptq_error *err)
{
    PTQ_NEW(v->weight_energies, arena, v->width, err);
    for (size_t r = 0; r < v->site->reader_count; r++) {
        const size_t rows = ptq_surveyed_rows(&v->site->readers[r]);

        PTQ_NEW(v->column_energies[r], arena, v->width, err);
        PTQ_TRY(rotate_rows(v, v->weights[r], rows, arena, err));
        add_squares(v->column_energies[r], v->weights[r], rows, v->width);
        raise_floor(v->column_energies[r], v->width);

        const float typical = ptq_geometric_mean(v->column_energies[r], v->width);
        for (size_t i = 0; i < v->width; i++)
            v->weight_energies[i] += v->column_energies[r][i] / typical;
    }
    return PTQ_OK;
}

static ptq_status sample_weights(const ptq_layer *layer, ptq_arena *arena, float **rows,
                                 ptq_error *err)
{
    const ptq_tensor *stored = layer->weights->constant;
    const size_t count = ptq_surveyed_rows(layer),
                 row_bytes = ptq_tensor_bytes(stored) / layer->rows;

    PTQ_NEW(*rows, arena, count * layer->columns, err);
    for (size_t i = 0; i < count; i++)
        ptq_convert(*rows + i * layer->columns, PTQ_F32,
                    (const char *)stored->data + i * layer->rows / count * row_bytes, stored->type,
                    layer->columns);
    ptq_tensor_release(stored);
    return PTQ_OK;
}

ptq_status ptq_survey_take(ptq_survey *v, size_t rotation, ptq_arena *arena, ptq_error *err)
{
    v->rotation = rotation;
    for (size_t r = 0; !rotation && r < v->site->reader_count; r++)
        PTQ_TRY(sample_weights(&v->site->readers[r], arena, &v->weights[r], err));
    PTQ_TRY(survey_inputs(v, arena, err));
    PTQ_TRY(survey_weights(v, arena, err));
    for (size_t r = 0; !rotation && r < v->site->reader_count; r++)
        v->signals[r] = ptq_row_dot(v->energies, v->column_energies[r], v->width);
    return PTQ_OK;
}
