/* The error between two streams of values. The order of the samples cannot change it. */
#ifndef PTQ_CHECK_MEASURE_H
#define PTQ_CHECK_MEASURE_H

#include "base/energy.h"
#include "base/exact_sum.h"

#include <stddef.h>

typedef struct ptq_measure {
    ptq_exact_sum signal, noise; /* the squares of what is wanted and missed */
    uint64_t values;
} ptq_measure;

/* The same infinity in both is no error, and NaN in both does not count. Where one alone holds
 * either, the error is as large as can be. */
void ptq_measure_add(ptq_measure *measure, const float *want, const float *got, size_t count);

/* The same for one stream, with both sums at most FLT_MAX. Gives how many values count. */
size_t ptq_energy_between(const float *want, const float *got, size_t count, ptq_energy *energy);

void ptq_measure_merge(ptq_measure *measure, const ptq_measure *other);

/* NAN when nothing was measured, and infinite without any error. */
double ptq_measure_sqnr_db(const ptq_measure *measure);

#endif
