/* A change of basis for the rows or the columns of a layer's weights. It is kept with the node and
 * applied as rows are read, so the weights stay in their mapped file. Only a plain matrix with a
 * row for each output may have one. */
#ifndef PTQ_OPS_BASIS_CHANGE_H
#define PTQ_OPS_BASIS_CHANGE_H

#include "graph/node.h"
#include "storage/storage.h"

/* new[i] = scales[i] * rotated[order[i]]. It has a rotation or an order, and not both. A zeroed
 * one changes nothing. */
typedef struct ptq_basis_change {
    size_t rotation; /* the length of each run that gets a Hadamard rotation: a power of two */
    const size_t *order;
    const float *scales;
    const float *factors; /* multiply the old values before the rotation */
} ptq_basis_change;

typedef struct ptq_basis_changes {
    ptq_basis_change rows, columns;
} ptq_basis_changes;

/* Of `count` values. It overwrites `from`. */
void ptq_change_basis(ptq_basis_change change, size_t count, float *from, float *to);

/* For that change of a layer's columns: the mean squares of its inputs, taken to be independent. */
void ptq_change_input_energies(ptq_basis_change change, size_t count, const float *from, float *to);

/* A band of the node's weights as float32, after any changes. `stored` has them all. */
ptq_status ptq_read_changed_rows(const ptq_node *node, const ptq_tensor *stored, ptq_band band,
                                 ptq_arena *arena, ptq_tensor *rows, ptq_error *err);

#endif
