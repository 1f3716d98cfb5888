#ifndef PTQ_REWRITE_GLOBAL_POOL_H
#define PTQ_REWRITE_GLOBAL_POOL_H

#include "target/target.h"

/* An average over a whole image has a far narrower range than the image. Where the target's pool
 * must share its input's scale and its mean need not, such a pool becomes a ReduceMean. */
ptq_status ptq_rewrite_global_pools(ptq_graph *graph, const ptq_target *target, ptq_error *err);

#endif
