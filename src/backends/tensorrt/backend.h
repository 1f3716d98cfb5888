/* The hooks of TensorRT's back end: see target/target.h. */
#ifndef PTQ_BACKENDS_TENSORRT_BACKEND_H
#define PTQ_BACKENDS_TENSORRT_BACKEND_H

#include "plan/apply/applying.h"

ptq_status ptq_tensorrt_choose_fp8_scales(ptq_plan *plan, ptq_error *err);
ptq_lowering ptq_tensorrt_lower_fp8;
ptq_status ptq_tensorrt_narrow_floats(const ptq_plan *plan, ptq_graph *graph, ptq_error *err);

#endif
