/* The state of ptq_plan_apply, and the parts from which back ends build their lowerings. */
#ifndef PTQ_PLAN_APPLY_APPLYING_H
#define PTQ_PLAN_APPLY_APPLYING_H

#include "base/pointer_map.h"
#include "graph/qdq.h"
#include "plan/plan.h"

/* A value as it comes out of a DequantizeLinear. */
typedef struct ptq_dequantized {
    const ptq_qtype *type;
    ptq_value *codes, *real;
    struct ptq_dequantized *next;
} ptq_dequantized;

typedef enum ptq_constants_kind {
    PTQ_AS_ROUNDED,
    PTQ_AS_FACTORS,
    PTQ_AS_COLUMNS,
    PTQ_AS_UNSIGNED,
    PTQ_AS_BLOCKS,
    PTQ_AS_TABLE,
    PTQ_AS_TIED,
} ptq_constants_kind;

/* Rounded weights as one kind of operator takes them. The nodes that share them share these. */
typedef struct ptq_constants {
    const ptq_qmatrix *weights;
    ptq_constants_kind kind;
    ptq_value *codes, *scales, *zeros;
    struct ptq_constants *next;
} ptq_constants;

typedef struct ptq_applying {
    const ptq_plan *plan;
    ptq_graph *graph;
    ptq_dequantized **views;      /* by the id of a value of the plan's graph */
    ptq_dequantized **stored;     /* likewise: the view that has taken the value's place */
    ptq_pointer_map conversions;  /* by type */
    ptq_pointer_map shared_nodes; /* the back end's own, for later layers to reuse */
    ptq_pointer_map constants;    /* by weights: the list of their forms */
} ptq_applying;

/* Puts a DequantizeLinear of `codes` before `user`, and lists it among the views of `original`. */
ptq_status ptq_apply_dequantize(ptq_applying *a, const ptq_value *original, ptq_value *codes,
                                const ptq_qtype *type, ptq_node *user, ptq_dequantized **view,
                                ptq_error *err);

/* The view of `original` with that type, if `user` can see one. */
ptq_dequantized *ptq_apply_find_view(const ptq_applying *a, const ptq_value *original,
                                     const ptq_qtype *type, const ptq_node *user);

/* The default lowerings. `node` stays the one that gives the result. */
ptq_lowering ptq_apply_layer, ptq_apply_table;

/* The parts of the first. `widen_int4` casts the codes to int8 before they are dequantized. */
ptq_status ptq_apply_weights(ptq_applying *a, const ptq_layer *planned, ptq_node *node,
                             bool widen_int4, ptq_error *err);
ptq_status ptq_apply_bias(ptq_applying *a, const ptq_layer *planned, ptq_node *node, bool as_int32,
                          ptq_error *err);

/* Gives `place` the float weights as a Cast and a Mul. They are symmetric, with a scale for each
 * channel or one for all. */
ptq_status ptq_apply_cast_and_mul(ptq_applying *a, const ptq_value *original,
                                  const ptq_qmatrix *weights, ptq_use place, ptq_error *err);

/* The parts of the second. Codes that the record of PTQ_AS_TABLE has already are kept. */
ptq_status ptq_apply_table_constants(ptq_applying *a, const ptq_layer *table,
                                     ptq_constants **constants, ptq_error *err);
ptq_status ptq_apply_gather_rows(const ptq_constants *constants, ptq_node *node, ptq_value **rows,
                                 ptq_error *err);
ptq_status ptq_apply_scale_rows(const ptq_constants *constants, ptq_node *node, ptq_value *rows,
                                ptq_error *err);

/* The record of these weights in that form; its values are NULL until someone makes them. */
ptq_status ptq_apply_constants(ptq_applying *a, const ptq_qmatrix *weights, ptq_constants_kind kind,
                               ptq_constants **constants, ptq_error *err);

/* Constants named after the layer's weights. A tensor without data gets zeros, to be filled in. */
ptq_status ptq_apply_new_constant(ptq_applying *a, const ptq_layer *planned, const char *suffix,
                                  ptq_tensor tensor, ptq_value **value, ptq_error *err);
ptq_status ptq_apply_new_ints(ptq_applying *a, const ptq_layer *planned, ptq_ints ints,
                              ptq_value **value, ptq_error *err);

/* Each puts a node that reads `*value` before `node`, and leaves its result there. */
ptq_status ptq_apply_step(ptq_node *node, const char *op, ptq_value *operand, ptq_value **value,
                          ptq_error *err);
ptq_status ptq_apply_cast(ptq_node *node, ptq_dtype type, ptq_value **value, ptq_error *err);

/* Gives `codes`, whose shape is set, the weights' codes at those strides: see ptq_uniform_unpack.
 */
ptq_status ptq_apply_reorder(ptq_applying *a, const ptq_qmatrix *weights, ptq_strides strides,
                             ptq_tensor *codes, ptq_error *err);

ptq_dtype ptq_scale_type(const ptq_layer *layer);

#endif
