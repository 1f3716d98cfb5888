/* Loops over activations for calibration. Every instruction set gives the same bits. */
#ifndef PTQ_KERNELS_STATISTICS_H
#define PTQ_KERNELS_STATISTICS_H

#include "kernels/isa.h"

#include <stddef.h>

/* Running figures for each column of a matrix. NaN leaves `min` and `max` alone. */
typedef struct ptq_column_totals {
    float *min, *max, *sum, *squares;
} ptq_column_totals;

typedef struct ptq_statistics_kernels {
    void (*add_rows)(ptq_column_totals totals, const float *x, size_t rows, size_t width);
    /* The index of the first value below `low` or above `high`, or `count`. */
    size_t (*find_outside)(const float *x, size_t count, float low, float high);
} ptq_statistics_kernels;

extern const ptq_statistics_kernels ptq_statistics_scalar, ptq_statistics_avx2;

/* The scalar loop over the columns from `first` on, which SIMD twins use for their tails. */
void ptq_add_columns(ptq_column_totals totals, const float *x, size_t rows, size_t width,
                     size_t first);

#endif
