#ifndef PTQ_BACKENDS_OPENVINO_BACKEND_H
#define PTQ_BACKENDS_OPENVINO_BACKEND_H

#include "plan/cost/work.h"

extern const ptq_cost_model ptq_openvino_cost;

#endif
