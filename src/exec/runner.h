/* One thread's buffers for running a program. It plans once for each set of input shapes. */
#ifndef PTQ_EXEC_RUNNER_H
#define PTQ_EXEC_RUNNER_H

#include "exec/program.h"

typedef struct ptq_runner ptq_runner;

/* Sees each node's outputs as soon as they exist, in the layout of the run. Nodes that only
 * compute shapes run while planning, and are not shown. A subgraph's nodes are shown each time
 * that it runs, after a stand-in whose outputs are its inputs. */
typedef struct ptq_tap {
    ptq_status (*after_node)(void *user, const ptq_node *node, const ptq_tensor *outputs,
                             ptq_error *err);
    void *user;
    /* Optional. Sees a large float32 output while it is being written, in the shape and layout that
     * its operator has for it. The first `ready` values are final, and the latest in the cache. */
    void (*after_tile)(void *user, const ptq_value *value, const ptq_tensor *tensor, size_t ready);
} ptq_tap;

ptq_status ptq_runner_create(const ptq_program *program, ptq_runner **runner, ptq_error *err);
void ptq_runner_free(ptq_runner *runner);

/* Says which values, by id, a tap reads or peeks at; NULL for none. Others may then never be whole
 * in memory, which is quicker, and their data means nothing. The list outlives the runner's runs.
 */
void ptq_runner_narrow_taps(ptq_runner *runner, const bool *tapped);

/* `inputs` are in the range's order and aligned. `tap` may be NULL. */
ptq_status ptq_runner_run(ptq_runner *runner, const ptq_tensor *inputs, const ptq_tap *tap,
                          ptq_error *err);

/* Sees a node's outputs before any run. They are NULL where their shapes depend on the data, and
 * have their values only if `is_computed`, as those that follow from shapes alone are. */
typedef ptq_status ptq_plan_visitor(void *user, const ptq_node *node, const ptq_tensor *outputs,
                                    bool is_computed, ptq_error *err);

/* Plans for the types and shapes of `inputs`, and shows each node in turn. */
ptq_status ptq_runner_show_plan(ptq_runner *runner, const ptq_tensor *inputs,
                                ptq_plan_visitor *visit, void *user, ptq_error *err);

/* For a tap: the number of the step that it is shown. A subgraph's nodes have their owner's. */
size_t ptq_runner_step(const ptq_runner *runner);

/* Runs the inputs of the last ptq_runner_run again, at the same addresses, for a tap that is not
 * narrowed and changes nothing before step `first`. It may not see those steps: the runner keeps
 * their results, so reruns with a rising `first` compute each only once. */
ptq_status ptq_runner_rerun(ptq_runner *runner, const ptq_tensor *inputs, size_t first,
                            const ptq_tap *tap, ptq_error *err);

/* The range's outputs, plain unless it keeps layouts. They hold until the next run, and while the
 * inputs do. */
const ptq_tensor *ptq_runner_outputs(const ptq_runner *runner);

/* For a tap: an input of the node that it is shown. NULL for a constant. */
const ptq_tensor *ptq_runner_peek(const ptq_runner *runner, const ptq_value *input);

#endif
