/* A mix as rules, so that a job that is given them writes the same bytes. */
#ifndef PTQ_SEARCH_MIX_RULES_H
#define PTQ_SEARCH_MIX_RULES_H

#include "report/report.h"
#include "search/mix.h"

/* The texts are not copied. A NULL `op` matches every operator. */
ptq_rule ptq_precision_rule(const char *name, const char *op, ptq_node_precision precision);

/* The given options with the rules after their own. `own` is the model's graph before any
 * transform, since a rule can name no other node. */
ptq_status ptq_options_for_mix(const ptq_options *given, const ptq_mix_problem *problem,
                               const ptq_mix *mix, const ptq_graph *own, const ptq_target *target,
                               ptq_arena *arena, ptq_options **options, ptq_error *err);

/* Its texts go into the report's arena. */
ptq_status ptq_rule_to_report(const ptq_rule *rule, ptq_report *report, ptq_rule_report *entry,
                              ptq_error *err);

#endif
