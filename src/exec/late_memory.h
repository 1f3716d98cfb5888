/* The memory of the steps that are bound as a run reaches them. */
#ifndef PTQ_EXEC_LATE_MEMORY_H
#define PTQ_EXEC_LATE_MEMORY_H

#include "exec/steps.h"

/* A zeroed one is empty. */
typedef struct ptq_late_memory {
    struct ptq_late_step *steps; /* NULL where all is kept to the end of the run */
    size_t count;
    ptq_arena shared;
} ptq_late_memory;

/* After a mixture of experts every step is bound so, and its results go after their last reader.
 * The plan is in `arena`. */
ptq_status ptq_late_memory_plan(ptq_late_memory *memory, const ptq_program *program,
                                ptq_arena *arena, ptq_error *err);

ptq_arena *ptq_late_memory_of(ptq_late_memory *memory, size_t step);
void ptq_late_memory_after(ptq_late_memory *memory, size_t step);

/* Keeps the plan. */
void ptq_late_memory_clear(ptq_late_memory *memory);

#endif
