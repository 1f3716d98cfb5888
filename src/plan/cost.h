/* How long a plan's model will take in its runtime, on one thread of the plan's CPU. It goes by the
 * graph and its sizes, never by a clock, so that the same job writes the same bytes. Times are in
 * nanoseconds, and add up. */
#ifndef PTQ_PLAN_COST_H
#define PTQ_PLAN_COST_H

#include "check/compare.h"
#include "plan/plan.h"

/* By value id: the type and shape in one run of the float graph. The type is PTQ_NO_TYPE where the
 * run did not compute the value, as in a branch that was not taken. */
typedef struct ptq_run_sizes {
    const ptq_tensor *of;
    size_t count;
} ptq_run_sizes;

ptq_status ptq_run_sizes_find(const ptq_runnable *model, const ptq_tensor *inputs, ptq_arena *arena,
                              ptq_run_sizes *sizes, ptq_error *err);

/* In the mode and scheme that ptq_plan_modes gave it, without the conversions around it. */
double ptq_node_time(const ptq_plan *plan, const ptq_node *node, const ptq_run_sizes *sizes);

/* Of one border at this tensor between an integer and a float region, or between int8 and int16,
 * with the changes of layout and the broken fusions that come with it. */
double ptq_conversion_time(const ptq_plan *plan, const ptq_value *value,
                           const ptq_run_sizes *sizes);

/* The nodes, and one conversion for each tensor whose producer and readers are not all on one side.
 * The graph's inputs and outputs are float unless the interface is integer. */
double ptq_plan_time(const ptq_plan *plan, const ptq_run_sizes *sizes);

/* How many times as fast as the float model a call of it is expected to be. NAN without sizes, and
 * for a target without measured rates, whose times are plain counts of products and results. */
double ptq_plan_speedup(const ptq_plan *plan, const ptq_run_sizes *sizes);

#endif
