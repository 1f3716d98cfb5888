/* The hooks of LiteRT's back end that have files of their own, and what Ethos-U shares with it. */
#ifndef PTQ_BACKENDS_LITERT_BACKEND_H
#define PTQ_BACKENDS_LITERT_BACKEND_H

#include "formats/footprint.h"
#include "formats/needs.h"
#include "formats/tflite/file.h"
#include "plan/cost/work.h"

ptq_runtime_needs ptq_litert_needs(const ptq_model *model);
const char *ptq_micro_unsupported_form(const ptq_tflite_subgraph *subgraph,
                                       const ptq_tflite_operator *op);
ptq_status ptq_micro_footprint(const ptq_model *model, ptq_footprint *footprint, ptq_error *err);
extern const ptq_cost_model ptq_litert_cost;

enum { PTQ_LITERT_RULE_COUNT = 36 };
extern const ptq_integer_rule ptq_litert_rules[];
bool ptq_litert_is_relu6(const ptq_node *clip);

#endif
