/* Takes planned layers through a rounding method, and their results into the plan. */
#ifndef PTQ_METHODS_LAYER_ROUNDING_H
#define PTQ_METHODS_LAYER_ROUNDING_H

#include "methods/rounding.h"
#include "plan/plan.h"
#include "plan/weight_cache.h"

enum { PTQ_MOST_ROUNDED_TOGETHER = 4 };

/* The layers or tables that read one matrix in the same way, and so share its codes. */
typedef PTQ_LIST(ptq_layer) ptq_readers;

typedef struct ptq_rounder {
    const ptq_plan *plan;
    ptq_arena *results;      /* for what the plan will point at */
    ptq_weight_cache *cache; /* may be NULL */
    ptq_pool *pool;
    bool in_task; /* of the pool, which then only tells of a cancellation */
    ptq_rounding_method *method;
    const ptq_layer_inputs *inputs;
    ptq_breadth breadth;
    const ptq_kernels *kernels;                /* may be NULL without inputs */
    const ptq_output_hessian *output_hessians; /* by the id of a layer's output; may be NULL */
    const ptq_team *team;                      /* likewise */
} ptq_rounder;

/* Gives the readers their weights and biases, if an earlier run of the job left them in the cache.
 */
ptq_status ptq_weights_resume(const ptq_rounder *r, const ptq_readers *readers, bool *found,
                              ptq_error *err);

/* The same by rounding, for `count` matrices that see the same inputs. Without inputs it takes one
 * matrix and rounds it in bands, so no float copy of it is ever whole. */
ptq_status ptq_weights_round(const ptq_rounder *r, const ptq_readers *all, size_t count,
                             ptq_error *err);

/* For two quantized layers that read the same inputs. */
bool ptq_layers_can_share_hessian(const ptq_plan *plan, const ptq_layer *a, const ptq_layer *b);

/* Rounds each layer and table that has no weights yet to nearest, from the statistics. */
ptq_status ptq_plan_round_nearest(ptq_plan *plan, ptq_weight_cache *cache, const ptq_engine *engine,
                                  ptq_error *err);
/* Gives them codes of 0 instead, for a file whose size alone matters. */
ptq_status ptq_plan_blank_weights(ptq_plan *plan, ptq_error *err);

ptq_status ptq_plan_round_recurrent(ptq_plan *plan, ptq_error *err);

#endif
