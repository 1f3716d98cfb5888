#include "kernels/statistics.h"

void ptq_add_columns(ptq_column_totals totals, const float *x, size_t rows, size_t width,
                     size_t first)
{
    for (size_t row = 0; row < rows; row++, x += width)
        for (size_t i = first; i < width; i++) {
            totals.min[i] = x[i] < totals.min[i] ? x[i] : totals.min[i];
            totals.max[i] = x[i] > totals.max[i] ? x[i] : totals.max[i];
            totals.sum[i] += x[i];
            totals.squares[i] += x[i] * x[i];
        }
}

static void add_rows(ptq_column_totals totals, const float *x, size_t rows, size_t width)
{
    ptq_add_columns(totals, x, rows, width, 0);
}

static size_t find_outside(const float *x, size_t count, float low, float high)
{
    size_t i = 0;

    while (i < count && !(x[i] < low || x[i] > high))
        i++;
    return i;
}

const ptq_statistics_kernels ptq_statistics_scalar = {add_rows, find_outside};
