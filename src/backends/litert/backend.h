/* The hooks of LiteRT's back end that have files of their own. */
#ifndef PTQ_BACKENDS_LITERT_BACKEND_H
#define PTQ_BACKENDS_LITERT_BACKEND_H

#include "formats/needs.h"
#include "formats/tflite/file.h"
#include "plan/cost/work.h"

ptq_runtime_needs ptq_litert_needs(const ptq_model *model);
const char *ptq_micro_unsupported_form(const ptq_tflite_subgraph *subgraph,
                                       const ptq_tflite_operator *op);
extern const ptq_cost_model ptq_litert_cost;

#endif
