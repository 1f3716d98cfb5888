/* Rules that a page offers to its reader. */
#ifndef PTQ_SEARCH_SUGGESTIONS_H
#define PTQ_SEARCH_SUGGESTIONS_H

#include "plan/plan.h"
#include "report/report.h"

/* Adds to the report's study the rules that take the layers with most of the blame one step up.
 * `own` is the model's graph before any transform. */
ptq_status ptq_suggest_promotions(const ptq_plan *plan, const ptq_graph *own, ptq_report *report,
                                  ptq_error *err);

#endif
