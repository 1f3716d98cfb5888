/* 95% confidence intervals for figures that were measured on a few samples. */
#ifndef PTQ_CHECK_INTERVALS_H
#define PTQ_CHECK_INTERVALS_H

#include <stdint.h>

/* Both ends are NAN where nothing was measured. */
typedef struct ptq_confidence {
    double low, high;
} ptq_confidence;

typedef struct ptq_estimate {
    double value; /* NAN where nothing was measured */
    ptq_confidence interval;
} ptq_estimate;

/* Student's t: the standard errors to either side of a mean of `count` values, from 2 up. */
double ptq_standard_errors(double count);

/* The ranks, from 0, of the two sorted values between which a quantile lies. One that is outside
 * the `count` values says that they are too few to bound it on that side. */
ptq_confidence ptq_quantile_ranks(double quantile, double count);

/* Wilson's, for a share of `count` independent trials. */
ptq_confidence ptq_share_interval(double share, double count);

/* Agresti and Min's, for the share of `count` pairs that was lost less that which was gained. Both
 * models see the same samples, so it is far narrower than either's own. */
ptq_confidence ptq_drop_interval(uint64_t lost, uint64_t gained, uint64_t count);

/* Hits among trials that come in clusters, as a sample's tokens or boxes do. A zeroed one is empty.
 * Sums of whole numbers are exact in any order. */
typedef struct ptq_clusters {
    uint64_t count, trials, hits;
    uint64_t trials_squared, hits_squared, products;
} ptq_clusters;

void ptq_clusters_add(ptq_clusters *clusters, uint64_t trials, uint64_t hits);
void ptq_clusters_merge(ptq_clusters *clusters, const ptq_clusters *other);

/* Wilson's again, for as many independent trials as the spread between the clusters is worth. */
ptq_confidence ptq_clusters_interval(const ptq_clusters *clusters);

#endif
