/* The activations of an integer node. */
#ifndef PTQ_OPS_ENCODINGS_H
#define PTQ_OPS_ENCODINGS_H

#include "ops/op.h"

/* Each is an `accepts`: the data inputs and the output have one scale each, and are all uint8, or
 * for the second all int16 instead. */
ptq_status ptq_accepts_byte_codes(const ptq_node *node, ptq_error *err);
ptq_status ptq_accepts_codes(const ptq_node *node, ptq_error *err);

/* An `infer` that checks the data inputs' types, and gives the output input 0's shape. */
ptq_status ptq_infer_code_map(ptq_call *call, ptq_error *err);

ptq_encoding ptq_input_encoding(const ptq_node *node, size_t slot);

/* Its range of codes includes the fused clamp. */
ptq_encoding ptq_output_encoding(const ptq_call *call);

/* From input 0 to the output. */
ptq_recoding ptq_call_recoding(const ptq_call *call);

#endif
