/* A forward pass that keeps what the rules and the visitors will read. */
#ifndef PTQ_GRADIENT_TAPE_H
#define PTQ_GRADIENT_TAPE_H

#include "calibration/activation_store.h"
#include "exec/runner.h"
#include "gradient/backward.h"
#include "gradient/rule.h"

typedef struct ptq_taped_value {
    ptq_tensor seen; /* without data; zeroed if the run did not compute it */
    bool varies;     /* it is watched or a layer's result, or follows from one */
    bool carries;    /* it is floats, or stands for some, as codes and sequences do */
} ptq_taped_value;

typedef struct ptq_taped_node {
    ptq_node *node;
    const ptq_op *op;
    const ptq_gradient_rule *rule; /* may be NULL */
    ptq_values reads;              /* its inputs, and then what its subgraphs take */
    bool is_layer, is_table;
    uint32_t still,
        needed; /* sets of PTQ_INPUT: without a gradient by nature; read on the way back */
} ptq_taped_node;

typedef struct ptq_tape {
    PTQ_LIST(ptq_taped_node) nodes; /* without those of subgraphs */
    ptq_taped_value *values;        /* by id */
    bool *kept;                     /* likewise */
    ptq_runner *runner;             /* which has the graph's outputs */
    ptq_activation_store store;
    ptq_activations *tensors;
    ptq_arena arena;
} ptq_tape;

/* `tape` starts zeroed. Free it whatever the status. */
ptq_status ptq_tape_record(ptq_tape *tape, const ptq_backward *task, const ptq_tensor *inputs,
                           ptq_error *err);
void ptq_tape_free(ptq_tape *tape);

/* Once the outputs are not needed again. */
void ptq_tape_drop_outputs(ptq_tape *tape);

/* A kept value or a constant, to read only. Floats come as float32. */
ptq_status ptq_tape_read(const ptq_tape *tape, const ptq_value *value, ptq_arena *arena,
                         ptq_tensor *tensor, ptq_error *err);

#endif
