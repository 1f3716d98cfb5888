#include "check/intervals.h"

#include <math.h>

static const double z = 1.959963984540054;

/* Fisher's expansion, which is within 1% from three degrees of freedom on. */
double ptq_standard_errors(double count)
{
    const double freedom = count - 1;

    if (freedom < 3)
        return freedom < 2 ? 12.706 : 4.303;
    return z + 2.3723 / freedom + 2.8225 / pow(freedom, 2) + 2.5558 / pow(freedom, 3);
}

ptq_confidence ptq_quantile_ranks(double quantile, double count)
{
    const double reach = z * sqrt(count * quantile * (1 - quantile));

    return (ptq_confidence){floor(count * quantile - reach) - 1, ceil(count * quantile + reach)};
}

ptq_confidence ptq_share_interval(double share, double count)
{
    if (!(count > 0))
        return (ptq_confidence){NAN, NAN};

    const double pull = z * z / count, centre = (share + pull / 2) / (1 + pull);
    const double reach = sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull);
    return (ptq_confidence){share > 0 ? centre - reach : 0, share < 1 ? centre + reach : 1};
}

ptq_confidence ptq_drop_interval(uint64_t lost, uint64_t gained, uint64_t count)
{
    if (!count)
        return (ptq_confidence){NAN, NAN};

    const double pairs = (double)count + 2, drop = ((double)lost - (double)gained) / pairs;
    const double reach = z * sqrt(((double)(lost + gained + 1) / pairs - drop * drop) / pairs);
    return (ptq_confidence){fmax(drop - reach, -1), fmin(drop + reach, 1)};
}

void ptq_clusters_add(ptq_clusters *clusters, uint64_t trials, uint64_t hits)
{
    ptq_clusters_merge(clusters, &(ptq_clusters){trials > 0, trials, hits, trials * trials,
                                                 hits * hits, trials * hits});
}

void ptq_clusters_merge(ptq_clusters *clusters, const ptq_clusters *other)
{
    clusters->count += other->count;
    clusters->trials += other->trials;
    clusters->hits += other->hits;
    clusters->trials_squared += other->trials_squared;
    clusters->hits_squared += other->hits_squared;
    clusters->products += other->products;
}

ptq_confidence ptq_clusters_interval(const ptq_clusters *clusters)
{
    const double count = (double)clusters->count, trials = (double)clusters->trials;

    if (!clusters->trials)
        return (ptq_confidence){NAN, NAN};

    const double share = (double)clusters->hits / trials;
    const double spread = (double)clusters->hits_squared - 2 * share * (double)clusters->products +
                          share * share * (double)clusters->trials_squared;
    /* Without a single miss, nothing shows that misses would not take whole clusters. */
    if (count < 2 || !clusters->hits || clusters->hits == clusters->trials)
        return ptq_share_interval(share, count);

    const double variance = fmax(spread, 1e-9) * count / (count - 1) / (trials * trials);
    return ptq_share_interval(share, fmin(fmax(share * (1 - share) / variance, count), trials));
}
