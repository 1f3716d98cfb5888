/* A quantized model cut into layers that can each run by itself, on the float model's values. */
#ifndef PTQ_SEARCH_PARTS_H
#define PTQ_SEARCH_PARTS_H

#include "plan/cost.h"

/* A value of the quantized model that stands for one of the float model. */
typedef struct ptq_counterpart {
    ptq_value *value;
    const ptq_value *original; /* NULL where there is none */
    const ptq_qtype *type;     /* per tensor; NULL unless it holds codes */
    ptq_dtype held_as;
} ptq_counterpart;

typedef struct ptq_part {
    size_t layer;         /* its index among those that were asked for */
    ptq_program *program; /* NULL for an activation, which is only rounded to the result's type */
    PTQ_LIST(ptq_counterpart) sources;
    ptq_counterpart result;
} ptq_part;

typedef struct ptq_parts {
    PTQ_LIST(ptq_part) list;
    size_t *giving; /* by id in the float graph: the part with that result, from 1 */
    double work;    /* of one float run, in multiplications or what takes as long */
} ptq_parts;

/* `layers` are nodes of the fused quantized graph, or NULL. One gets no part if it is in a
 * subgraph, or if the tensors around it have no namesakes. Both of the trial's models have
 * programs, and run on its first sample. Free the parts whatever the status. */
ptq_status ptq_parts_cut(const ptq_trial *trial, ptq_node *const *layers, size_t count,
                         const ptq_target *target, const ptq_engine *engine, ptq_arena *arena,
                         ptq_parts *parts, ptq_error *err);
void ptq_parts_free(ptq_parts *parts);

/* Parts that only round an activation of the trial's reference, added in the graph's order. `layer`
 * is any number that the caller knows it by. They need no freeing. */
ptq_status ptq_parts_start(const ptq_trial *trial, ptq_arena *arena, ptq_parts *parts,
                           ptq_error *err);
ptq_status ptq_parts_add_activation(ptq_parts *parts, const ptq_value *value, const ptq_qtype *type,
                                    size_t layer, ptq_arena *arena, ptq_error *err);

/* Tells the parts and the samples from any others of the same job. */
ptq_digest ptq_parts_digest(const ptq_parts *parts, const ptq_trial *trial);

/* Of the reference, on the trial's first sample, and for other branches on a few more. */
ptq_status ptq_run_sizes_of_trial(const ptq_trial *trial, ptq_arena *arena, ptq_run_sizes *sizes,
                                  ptq_error *err);

#endif
