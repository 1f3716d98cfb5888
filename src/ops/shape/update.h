/* Writing updates into slices of a tensor, or reducing them with what is there. */
#ifndef PTQ_OPS_SHAPE_UPDATE_H
#define PTQ_OPS_SHAPE_UPDATE_H

#include "ops/shape/moving.h"

/* Pieces of a plain tensor's memory, in elements. Two are the same piece or do not overlap. */
typedef struct ptq_slices {
    int64_t *offsets;
    size_t count, length;
} ptq_slices;

ptq_status ptq_read_reduction(const ptq_node *node, int *reduction, ptq_error *err);

/* NULL when memory runs out. */
void *ptq_update_workspace(const ptq_tensor *target, int reduction, ptq_arena *arena);

/* `updates` holds one slice after another. */
void ptq_update_slices(const ptq_tensor *target, const ptq_slices *slices,
                       const ptq_tensor *updates, int reduction, void *workspace);

#endif
