/* The hooks of the HTP's back end: see target/target.h. */
#ifndef PTQ_BACKENDS_QNN_BACKEND_H
#define PTQ_BACKENDS_QNN_BACKEND_H

#include "plan/apply/applying.h"

ptq_status ptq_qnn_rewrite(ptq_graph *graph, const ptq_options *options, ptq_error *err);
ptq_status ptq_qnn_refuse_overflows(ptq_plan *plan, ptq_error *err);
void ptq_qnn_note_what_the_cpu_runs(const ptq_plan *plan);

#endif
