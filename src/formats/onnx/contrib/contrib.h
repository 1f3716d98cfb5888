/* ONNX Runtime's own operators, spelled out in those that every pass knows. A node that lacks what
 * this needs stays as it is. Each function takes a sorted, linked graph and leaves it so. */
#ifndef PTQ_FORMATS_ONNX_CONTRIB_CONTRIB_H
#define PTQ_FORMATS_ONNX_CONTRIB_CONTRIB_H

#include "graph/edit.h"

#define PTQ_CONTRIB "com.microsoft."

/* codes.c, before upgrading: QLinearAdd and its like. */
ptq_status ptq_onnx_expand_codes(ptq_graph *graph, int opset, ptq_error *err);

/* layers.c, before upgrading, which needs the ranks of their results: FusedConv and its like. */
ptq_status ptq_onnx_expand_layers(ptq_graph *graph, ptq_error *err);

/* blocks.c, after upgrading: Attention and other parts of transformers and diffusion models. */
ptq_status ptq_onnx_expand_blocks(ptq_graph *graph, ptq_error *err);

#endif
