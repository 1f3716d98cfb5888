/* The KL divergence that each type would give each matrix of a language model. A few of its rows
 * are rounded in every type, as the job would round them, and their errors are weighed. */
#ifndef PTQ_SEARCH_CHECKPOINTS_TYPE_NOISE_H
#define PTQ_SEARCH_CHECKPOINTS_TYPE_NOISE_H

#include "search/checkpoints/fisher.h"
#include "search/mix.h"

/* Gives each option its noise. The plan is of the problem's graph, or of one with folded scales.
 * Without samples in `split`, rows are rounded to nearest. */
ptq_status ptq_measure_types(const ptq_mix_problem *problem, const ptq_plan *plan,
                             const ptq_split *split, ptq_fisher fisher, const ptq_engine *engine,
                             ptq_error *err);

#endif
