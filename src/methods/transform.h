/* A method that changes a float graph and keeps its meaning, so that it rounds better. */
#ifndef PTQ_METHODS_TRANSFORM_H
#define PTQ_METHODS_TRANSFORM_H

#include "check/compare.h"
#include "plan/plan.h"
#include "plan/weight_cache.h"

typedef struct ptq_transform_call {
    ptq_plan *plan;     /* has the graph, its statistics and each node's mode */
    ptq_runnable model; /* the float model before any transform */
    const ptq_samples *samples;
    const bool *skipped;         /* for each sample: whether statistics leave it out */
    const struct ptq_split *few; /* of those, for a method to run where there are no statistics */
    const struct ptq_split *probed; /* those to take gradients on; NULL for none */
    const ptq_engine *engine;
    ptq_arena *arena; /* for the results, which may point into the plan's graph and statistics */
    ptq_weight_cache *cache; /* where set, it may take new float weights instead */

    const ptq_graph *graph;           /* stays NULL where nothing is worth changing */
    const ptq_statistics *statistics; /* of that graph */
} ptq_transform_call;

typedef ptq_status ptq_transform(ptq_transform_call *call, ptq_error *err);

ptq_transform ptq_awq, ptq_quarot, ptq_smoothquant, ptq_scale_outputs;

/* Its statistics are only what carries over, for ptq_statistics_complete. */
ptq_transform ptq_cle;

/* Changes no graph, and adds to the statistics what clipping costs. It needs `probed`, as CLE does.
 */
ptq_transform ptq_measure_clipping;

#endif
