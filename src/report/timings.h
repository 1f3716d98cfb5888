/* How long a model takes to run, and that as text or JSON. */
#ifndef PTQ_REPORT_TIMINGS_H
#define PTQ_REPORT_TIMINGS_H

#include "base/buffer.h"
#include "graph/graph.h"

/* Of one node, or of all the nodes of an operator. */
typedef struct ptq_time_spent {
    const char *name; /* of a node */
    const char *op;
    bool integer;
    size_t count;
    double ms;
} ptq_time_spent;

typedef struct ptq_timings {
    const char *model, *target, *isa;
    const ptq_values *inputs;
    const ptq_tensor *fed; /* to each input */
    size_t runs;
    double best_ms, median_ms;
    ptq_time_spent *operators, *nodes; /* the slowest first */
    size_t operator_count, node_count;
} ptq_timings;

ptq_status ptq_timings_text(const ptq_timings *timings, ptq_buffer *out, ptq_error *err);
ptq_status ptq_timings_json(const ptq_timings *timings, ptq_buffer *out, ptq_error *err);

#endif
