/* A step bound to concrete shapes: its call, and the conversions of layout and type around it. */
#ifndef PTQ_EXEC_BINDING_H
#define PTQ_EXEC_BINDING_H

#include "exec/buffers.h"
#include "exec/steps.h"

/* A tensor during a run. */
typedef struct ptq_cell {
    ptq_tensor tensor;
    bool ready;             /* its data is there already, and stays as long as the binding */
    ptq_lifetime *lifetime; /* of its memory, where that is planned */
} ptq_cell;

/* A cast, a change of layout or, with `shares`, another view of the same memory. */
typedef struct ptq_move {
    ptq_cell *from, *to;
    bool shares;
} ptq_move;

typedef PTQ_LIST(ptq_move) ptq_moves;

typedef struct ptq_chain ptq_chain;

typedef struct ptq_binding {
    const ptq_step *step;
    ptq_call call;
    ptq_moves before, after;
    ptq_cell **written, **results; /* the outputs as the operator and as the graph has them */
    ptq_tensor *shown;             /* the results again, side by side for a tap */
    ptq_chain *chain;              /* that it starts */
    bool chained;                  /* an earlier step's chain does its work */
} ptq_binding;

typedef struct ptq_binder {
    const ptq_program *program;
    ptq_cell **cells; /* by ptq_program_entry */
    ptq_arena *arena;
    size_t step_index;
    bool at_once; /* every input's data is there: allocate now, instead of planning */
    void *state;  /* what the call starts with */
    PTQ_LIST(ptq_lifetime *) buffers;
} ptq_binder;

static inline ptq_cell **ptq_cell_of(const ptq_binder *binder, const ptq_value *value)
{
    return &binder->cells[ptq_program_entry(binder->program, value)];
}

/* Infers the step's outputs, and enters them in `cells`. */
ptq_status ptq_bind(ptq_binder *binder, const ptq_step *step, ptq_binding *binding, ptq_error *err);

ptq_status ptq_binding_run(ptq_binding *binding, ptq_error *err);

#endif
