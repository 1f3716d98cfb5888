/* Tensors that 8 bits with one fixed scale must not hold, though a few samples may not show it. */
#ifndef PTQ_SEARCH_HAZARDS_H
#define PTQ_SEARCH_HAZARDS_H

#include "check/decisions.h"
#include "plan/plan.h"

/* Gives, by value id, why a tensor is one, or NULL. The plan has its modes and statistics, and
 * `views` one for each output. */
ptq_status ptq_find_hazards(const ptq_plan *plan, const ptq_output_view *views, ptq_arena *arena,
                            const char ***hazards, ptq_error *err);

#endif
