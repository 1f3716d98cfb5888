/* Float convolutions in which each output channel reads one input channel. */
#ifndef PTQ_OPS_DENSE_DEPTHWISE_H
#define PTQ_OPS_DENSE_DEPTHWISE_H

#include "ops/dense/filter.h"

typedef struct ptq_depthwise ptq_depthwise;
typedef struct ptq_depthwise_plan ptq_depthwise_plan;

ptq_status ptq_depthwise_pack(const ptq_call *call, const ptq_filter *filter,
                              const ptq_product *layer, ptq_arena *arena,
                              const ptq_depthwise **packed, ptq_error *err);

ptq_status ptq_depthwise_prepare(ptq_call *call, const ptq_depthwise *packed,
                                 const ptq_window *window, ptq_depthwise_plan **plan,
                                 ptq_error *err);

void ptq_depthwise_run(const ptq_call *call, const ptq_depthwise *packed,
                       const ptq_depthwise_plan *plan);

#endif
