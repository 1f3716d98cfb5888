/* The cheapest mix of a problem. A mix costs its time, and less so its size, each as a share of the
 * float model's. */
#ifndef PTQ_SEARCH_ALLOCATION_H
#define PTQ_SEARCH_ALLOCATION_H

#include "search/mix.h"

double ptq_mix_cost(const ptq_mix_problem *problem, const ptq_mix_totals *totals);

/* The least cost plus each measure's noise times its price, exactly. It rounds no hazard that it
 * can avoid. */
ptq_status ptq_allocate_at_prices(const ptq_mix_problem *problem, const double *prices,
                                  ptq_mix *mix, ptq_error *err);

/* The least cost with each measure's noise within its limit, which may be infinite; or else the
 * most precise mix. Some layer always keeps codes, where any has. */
ptq_status ptq_allocate_within(const ptq_mix_problem *problem, const double *limits, ptq_mix *mix,
                               ptq_error *err);

#endif
