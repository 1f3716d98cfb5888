/* Loops over activations for calibration. Every instruction set gives the same bits. */
#ifndef PTQ_KERNELS_STATISTICS_H
#define PTQ_KERNELS_STATISTICS_H

#include "kernels/isa.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A histogram's bin is the top bits of a magnitude: 32 to an octave, from 2^-32 to 2^32. */
enum {
    PTQ_HISTOGRAM_BINS = 2048,
    PTQ_BIN_SHIFT = 18,
    PTQ_FIRST_BIN = (127 - 32) << (23 - PTQ_BIN_SHIFT),
};

/* Below 0 for a zero, and for what is too small for any bin. */
static inline int32_t ptq_bin_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    const int32_t bin = (int32_t)((bits & INT32_MAX) >> PTQ_BIN_SHIFT) - PTQ_FIRST_BIN;
    return bin < PTQ_HISTOGRAM_BINS ? bin : PTQ_HISTOGRAM_BINS - 1;
}

/* Running figures for each column of a matrix. NaN leaves `min` and `max` alone. */
typedef struct ptq_column_totals {
    float *min, *max, *sum, *squares;
} ptq_column_totals;

typedef struct ptq_statistics_kernels {
    void (*add_rows)(ptq_column_totals totals, const float *x, size_t rows, size_t width);
    /* The index of the first value below `low` or above `high`, or `count`. */
    size_t (*find_outside)(const float *x, size_t count, float low, float high);
    /* Lists the bins of the values from `low` to `high` that have one, and returns how many. The
     * bins of negative values follow all the others. `bins` has room for `count`. */
    size_t (*list_bins)(const float *x, size_t count, float low, float high, int32_t *bins);
} ptq_statistics_kernels;

extern const ptq_statistics_kernels ptq_statistics_scalar, ptq_statistics_avx2;

/* The scalar loop over the columns from `first` on, which SIMD twins use for their tails. */
void ptq_add_columns(ptq_column_totals totals, const float *x, size_t rows, size_t width,
                     size_t first);

#endif
