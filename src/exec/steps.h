/* The inside of a program, for the runner. */
#ifndef PTQ_EXEC_STEPS_H
#define PTQ_EXEC_STEPS_H

#include "exec/program.h"

/* When a step's outputs become known. */
typedef enum ptq_timing {
    PTQ_WHILE_PLANNING, /* their values follow from the shapes of the inputs */
    PTQ_PLANNED,        /* their shapes do */
    PTQ_AS_REACHED,     /* even their shapes depend on the data */
} ptq_timing;

typedef struct ptq_flow ptq_flow;

typedef struct ptq_step {
    const ptq_node *node;
    const ptq_op *op;
    ptq_timing timing;
    bool delivers; /* it stands for no node of the graph, and makes an output plain */
    ptq_arena arena;
    const void *packed;
    uint32_t absorbed;
    const ptq_tensor **constants; /* for each input; NULL where it is not constant */
    ptq_flow *flow;               /* of an If, Loop or Scan */
} ptq_step;

struct ptq_program {
    ptq_arena arena;
    const ptq_kernels *kernels;
    const ptq_target *target;
    ptq_pool *pool; /* to learn of a cancellation */
    PTQ_LIST(ptq_step) steps;
    size_t value_count; /* above every id that a step names */
    ptq_values inputs, outputs;
    PTQ_LIST(size_t) ids; /* of its values, sorted; empty where it may need any node */
    size_t entry_count;   /* of a table with an entry for each of its values */
};

/* The value's place in such a table. Values that the program does not name share a spare one. */
size_t ptq_program_entry(const ptq_program *program, const ptq_value *value);

/* A call with room for the step's inputs and outputs. `*in` is its `in`, for the caller to fill. */
ptq_status ptq_step_call(const ptq_program *program, const ptq_step *step, ptq_arena *arena,
                         ptq_call *call, const ptq_tensor ***in, ptq_error *err);

/* The type in which the step's operator wants an input of `type`. */
ptq_dtype ptq_step_input_type(const ptq_step *step, ptq_dtype type);

/* Names the step's node in the message of a failed `status`, which it returns. */
ptq_status ptq_step_locate(const ptq_step *step, ptq_status status, ptq_error *err);

#endif
