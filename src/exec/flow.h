/* If, Loop and Scan. Each subgraph is a program of its own, whose inputs are the subgraph's and
 * then the outer values that the node reads. The step's node lists those after its own inputs. */
#ifndef PTQ_EXEC_FLOW_H
#define PTQ_EXEC_FLOW_H

#include "exec/runner.h"
#include "exec/steps.h"

enum { PTQ_MOST_BODIES = 2 };

/* A Loop that goes on longer is taken never to end. */
enum { PTQ_MOST_TRIPS = 1 << 20 };

typedef struct ptq_body {
    ptq_program *program;
    ptq_node entry; /* its outputs are the subgraph's inputs, so that a tap sees those too */
} ptq_body;

struct ptq_flow {
    ptq_node node;
    size_t own_inputs;
    ptq_body bodies[PTQ_MOST_BODIES];
};

/* One thread's state for one such step, which is the `state` of its call. */
typedef struct ptq_flow_run {
    const ptq_flow *flow;
    const ptq_tap *tap;
    ptq_runner *runners[PTQ_MOST_BODIES];
    const ptq_runner *running; /* NULL outside a subgraph */
    ptq_tensor *results;
} ptq_flow_run;

/* Makes the programs of a step whose node has subgraphs. Free them whatever the status. */
ptq_status ptq_flow_create(ptq_step *step, const ptq_target *target, const ptq_engine *engine,
                           ptq_error *err);
void ptq_flow_free(ptq_flow *flow);
void ptq_flow_run_free(ptq_flow_run *run);

/* Runs a subgraph on `own` inputs and the call's outer values. Its outputs hold until it runs
 * again, and while `own` does. */
ptq_status ptq_flow_enter(ptq_call *call, size_t body, const ptq_tensor *own,
                          const ptq_tensor **outputs, ptq_error *err);

/* loops.c: each fills in the state's `results`. */
ptq_status ptq_flow_loop(ptq_call *call, ptq_error *err);
ptq_status ptq_flow_scan(ptq_call *call, ptq_error *err);
ptq_status ptq_flow_while(ptq_call *call, ptq_error *err);

#endif
