/* AWQ (Lin et al., 2023), with two more changes of basis that fold into the weights: the order of
 * channels, and a rotation of each head's values. sites.c finds where a change folds, choose.c
 * picks one by a survey, and awq.c applies it. */
#ifndef PTQ_METHODS_AWQ_AWQ_H
#define PTQ_METHODS_AWQ_AWQ_H

#include "methods/layer_rounding.h"
#include "ops/basis_change.h"

/* A tensor that only quantized layers read, and whose channels its makers can change. */
typedef struct ptq_site {
    ptq_layer readers[PTQ_MOST_ROUNDED_TOGETHER];
    size_t reader_count;
    ptq_node *norm;         /* its gain takes the scales; may be NULL */
    ptq_layer scaled;       /* otherwise the rows of this layer do, where it has a node */
    ptq_layer reordered[2]; /* the layers whose rows all have to take an order */
    size_t reordered_count;
    size_t head_size, sharing; /* so many heads of the tensor have the same rows; 0 without heads */
} ptq_site;

/* At the input of `reader`, if that is the first of them. */
bool ptq_site_find(const ptq_plan *plan, ptq_node *reader, ptq_site *site);

/* The row of the site's layers that a column of its readers comes from. */
static inline size_t ptq_site_row(const ptq_site *site, size_t column)
{
    const size_t size = site->head_size;

    return size ? column / size / site->sharing * size + column % size : column;
}

/* What is known of the tensor: rows of it, or else its channels' mean squares. */
typedef struct ptq_site_inputs {
    float *rows;       /* are overwritten */
    size_t seen, held; /* the latter come last, and only measure */
    const float *energies;
} ptq_site_inputs;

/* The change of the readers' columns that leaves the least noise, in `arena`. It may be none. */
ptq_status ptq_choose_basis(const ptq_plan *plan, const ptq_site *site, ptq_site_inputs inputs,
                            const ptq_engine *engine, ptq_arena *arena, ptq_basis_change *best,
                            ptq_error *err);

#endif
