/* A sum of floats with no rounding, so that the order of its terms cannot matter. */
#ifndef PTQ_BASE_EXACT_SUM_H
#define PTQ_BASE_EXACT_SUM_H

#include <stdint.h>

/* Fixed point over float's whole range, 32 bits to a limb; each limb's upper half takes the carries
 * of up to 2^31 terms. A zeroed one is 0. */
typedef struct ptq_exact_sum {
    int64_t limbs[9];
} ptq_exact_sum;

/* A term that is not finite counts as the largest float. */
void ptq_exact_sum_add(ptq_exact_sum *sum, float term);
void ptq_exact_sum_merge(ptq_exact_sum *sum, const ptq_exact_sum *other);
double ptq_exact_sum_value(const ptq_exact_sum *sum);

#endif
