/* QuantizeLinear and DequantizeLinear nodes, as quantized types and back. */
#ifndef PTQ_GRAPH_QDQ_H
#define PTQ_GRAPH_QDQ_H

#include "graph/edit.h"

#define PTQ_QUANTIZE "QuantizeLinear"
#define PTQ_DEQUANTIZE "DequantizeLinear"

/* An attribute of a layer whose float input the runtime quantizes as it arrives. */
#define PTQ_DYNAMIC_INPUT "dynamic_input"
enum { PTQ_DYNAMIC_SYMMETRIC = 1, PTQ_DYNAMIC_ASYMMETRIC };

/* An attribute of a node that computes in float although conversions stand around it. It is for
 * formats whose operators state their types. */
#define PTQ_STAYS_FLOAT "stays_float"

/* The type that a quantize or dequantize node converts with, in its graph's arena. NULL for any
 * other node, and for one whose parameters are not constants that make a valid type. */
ptq_status ptq_conversion_type(const ptq_node *node, const ptq_qtype **type, ptq_error *err);

/* Whether it dequantizes weights without a DequantizeLinear: a Mul of a Cast of constant int8 or
 * int4 codes by constant scales. False for NULL. */
bool ptq_node_scales_codes(const ptq_node *node);

/* The one type that quantizes every result of `node`, each by its only reader; or NULL. */
ptq_status ptq_results_type(const ptq_node *node, const ptq_qtype **type, ptq_error *err);

/* A type's scales and zero points as constants, which several conversions may share. */
typedef struct ptq_conversion {
    const ptq_qtype *type;
    ptq_value *scales, *zeros; /* `zeros` is NULL for int32, which has none */
} ptq_conversion;

ptq_status ptq_conversion_create(ptq_graph *graph, const char *stem, const ptq_qtype *type,
                                 ptq_conversion *conversion, ptq_error *err);

/* Inserts a PTQ_QUANTIZE or PTQ_DEQUANTIZE before `before`, or at the end of `graph` for NULL. */
ptq_status ptq_conversion_insert(ptq_graph *graph, ptq_node *before, const char *op,
                                 const ptq_conversion *conversion, ptq_value *input,
                                 ptq_value *output, ptq_error *err);

/* Likewise a Cast to `type`. */
ptq_status ptq_cast_insert(ptq_graph *graph, ptq_node *before, ptq_value *input, ptq_dtype type,
                           ptq_value *output, ptq_error *err);

#endif
