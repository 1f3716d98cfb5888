/* The state of ptq_plan_apply, shared by its parts. */
#ifndef PTQ_QUANT_APPLYING_H
#define PTQ_QUANT_APPLYING_H

#include "graph/conversion.h"
#include "quant/plan.h"

/* A value as it comes out of a DequantizeLinear. */
typedef struct ptq_view {
    const ptq_qtype *type;
    ptq_value *codes, *real;
    struct ptq_view *next;
} ptq_view;

typedef struct ptq_applying {
    const ptq_plan *plan;
    ptq_graph *graph;
    ptq_view **views;  /* by the id of a value of the plan's graph */
    ptq_view **stored; /* likewise: the view that has taken the value's place */
    PTQ_LIST(ptq_conversion) conversions;
} ptq_applying;

/* Puts a DequantizeLinear of `codes` before `user`, and lists it among the views of `original`. */
ptq_status ptq_apply_dequantize(ptq_applying *a, const ptq_value *original, ptq_value *codes,
                                const ptq_qtype *type, ptq_node *user, ptq_view **view,
                                ptq_error *err);

/* The view of `original` with that type, if `user` can see one. */
ptq_view *ptq_apply_find_view(const ptq_applying *a, const ptq_value *original,
                              const ptq_qtype *type, const ptq_node *user);

/* Gives a layer of the copy its codes and its bias. `planned` is the same layer in the plan. */
ptq_status ptq_apply_layer(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                           ptq_error *err);

/* Keeps the runtime from running a layer on integers that the plan computes in float. */
ptq_status ptq_apply_shield(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err);

#endif
