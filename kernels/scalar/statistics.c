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

/* Without branches, since zeros and signs are unpredictable. */
static size_t list_bins(const float *x, size_t count, float low, float high, int32_t *bins)
{
    size_t listed = 0;

    for (size_t i = 0; i < count; i++) {
        const int32_t bin = ptq_bin_of(x[i]);

        bins[listed] = bin + (x[i] < 0) * PTQ_HISTOGRAM_BINS;
        listed += (bin >= 0) & (x[i] >= low) & (x[i] <= high);
    }
    return listed;
}

const ptq_statistics_kernels ptq_statistics_scalar = {add_rows, find_outside, list_bins};
