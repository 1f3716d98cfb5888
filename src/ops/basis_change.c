#include "ops/basis_change.h"

#include "storage/qmatrix.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

/* Of `count` vectors of `width`, which lie one after another. */
static void rotate(size_t rotation, float *vectors, size_t count, size_t width)
{
    const size_t total = count * width;

    for (size_t half = width; half < rotation * width; half *= 2)
        for (size_t first = 0; first < total; first += 2 * half) {
            float *restrict a = vectors + first, *restrict b = a + half;

            for (size_t i = 0; i < half; i++) {
                const float sum = (a[i] + b[i]) * (float)M_SQRT1_2;

                b[i] = (a[i] - b[i]) * (float)M_SQRT1_2;
                a[i] = sum;
            }
        }
}

void ptq_change_basis(ptq_basis_change change, size_t count, float *restrict from,
                      float *restrict to)
{
    for (size_t i = 0; change.factors && i < count; i++)
        from[i] *= change.factors[i];
    rotate(change.rotation, from, count, 1);
    if (change.order)
        for (size_t i = 0; i < count; i++)
            to[i] = from[change.order[i]];
    else
        memcpy(to, from, count * sizeof *to);
    for (size_t i = 0; change.scales && i < count; i++)
        to[i] *= change.scales[i];
}

/* A factor may be a norm's gain, and that may be 0. */
static float squared_factor(ptq_basis_change change, size_t index)
{
    return change.factors ? fmaxf(change.factors[index] * change.factors[index], 1e-12F) : 1;
}

void ptq_change_input_energies(ptq_basis_change change, size_t count, const float *from, float *to)
{
    const size_t run = PTQ_MAX(change.rotation, 1);

    for (size_t i = 0; i < count; i++) {
        const size_t source = change.order ? change.order[i] : i;

        to[i] = 0;
        for (size_t j = source - source % run; j < source - source % run + run; j++)
            to[i] += from[j] / squared_factor(change, j) / (float)run;
        to[i] /= change.scales ? change.scales[i] * change.scales[i] : 1;
    }
}

ptq_status ptq_read_changed_rows(const ptq_node *node, const ptq_tensor *stored, ptq_band band,
                                 ptq_arena *arena, ptq_tensor *rows, ptq_error *err)
{
    const ptq_basis_changes none = {0}, *changes = node->basis ? node->basis : &none;
    const ptq_basis_change change = changes->rows;
    const size_t columns = (size_t)stored->shape.dims[1], run = PTQ_MAX(change.rotation, 1);
    const size_t first = band.first - band.first % run;
    const size_t count = ptq_round_up(band.first + band.rows, run) - first;
    float *read, *row;

    PTQ_NEW(read, arena, count * columns, err);
    PTQ_NEW(row, arena, columns, err);
    for (size_t i = 0; i < count; i++) {
        const size_t source = change.order ? change.order[first + i] : first + i;

        ptq_convert(row, PTQ_F32,
                    (const char *)stored->data + source * columns * ptq_dtype_size(stored->type),
                    stored->type, columns);
        for (size_t j = 0; change.factors && j < columns; j++)
            row[j] *= change.factors[source];
        ptq_change_basis(changes->columns, columns, row, read + i * columns);
    }
    rotate(change.rotation, read, count, columns);
    read += (band.first - first) * columns;
    for (size_t i = 0; change.scales && i < band.rows; i++)
        for (size_t j = 0; j < columns; j++)
            read[i * columns + j] *= change.scales[band.first + i];
    *rows = ptq_matrix_tensor(PTQ_F32, band.rows, columns);
    rows->data = read;
    return PTQ_OK;
}
