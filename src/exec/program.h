/* A range of a graph's nodes, with their weights packed. Threads share it. */
#ifndef PTQ_EXEC_PROGRAM_H
#define PTQ_EXEC_PROGRAM_H

#include "base/progress.h"
#include "base/team.h"
#include "ops/op.h"

/* What all the work of one context shares. */
typedef struct ptq_engine {
    ptq_kernels kernels;
    ptq_pool *pool;
    ptq_progress progress;
    ptq_team team;
} ptq_engine;

typedef struct ptq_program ptq_program;

/* From given values to requested ones. */
typedef struct ptq_range {
    ptq_value *const *inputs, *const *outputs;
    size_t input_count, output_count;
    bool keeps_layouts; /* its outputs need not be plain */
    /* Optional: it needs no node after this one. With that, or with a single output, its time and
     * memory do not grow with the rest of the graph. */
    const ptq_node *last;
} ptq_range;

/* A NULL range is the whole graph. The graph is linked, and outlives the program unchanged. */
ptq_status ptq_program_create(const ptq_graph *graph, const ptq_range *range,
                              const ptq_target *target, const ptq_engine *engine,
                              ptq_program **program, ptq_error *err);
void ptq_program_free(ptq_program *program);

/* More than the id of any value in it. */
size_t ptq_program_value_count(const ptq_program *program);

const ptq_target *ptq_program_target(const ptq_program *program);

#endif
