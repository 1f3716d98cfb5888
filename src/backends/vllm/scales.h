#ifndef PTQ_BACKENDS_VLLM_SCALES_H
#define PTQ_BACKENDS_VLLM_SCALES_H

#include "plan/plan.h"

/* Chooses the scales that serve a whole matrix, a layer's whole input or a cache. vLLM has one of
 * each for the layers that it fuses. */
ptq_status ptq_vllm_choose_scales(ptq_plan *plan, ptq_error *err);

#endif
