/* The most accurate mix within a size. */
#ifndef PTQ_SEARCH_KNAPSACK_H
#define PTQ_SEARCH_KNAPSACK_H

#include "search/mix.h"

/* The least weighted noise of the options whose bytes add up to about `capacity`, or else the
 * smallest mix. It takes no option with an infinite time, and tensors count for nothing. */
ptq_status ptq_allocate_bytes(const ptq_mix_problem *problem, const double *weights,
                              double capacity, ptq_mix *mix, ptq_error *err);

#endif
