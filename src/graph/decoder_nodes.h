/* Our own operators in the graph of a checkpoint, for what ONNX's lack. */
#ifndef PTQ_GRAPH_DECODER_NODES_H
#define PTQ_GRAPH_DECODER_NODES_H

/* Attention whose fourth input has one more score for each head's softmax, which belongs to no
 * key. */
#define PTQ_SINK_ATTENTION "ptq.SinkAttention"

/* A mixture of experts. Route turns a router's scores into each expert's share of each token: the
 * softmax of the `k` highest, over those alone with `normalize`, and otherwise 0. */
#define PTQ_ROUTE "ptq.Route"
/* Of tokens and their shares: a matrix of the tokens of which `expert` has a share. */
#define PTQ_DISPATCH "ptq.Dispatch"
/* Of the shares and each expert's matrix of results: their weighted sum for each token. */
#define PTQ_COMBINE "ptq.Combine"

/* The attribute of a layer whose floats were decoded from the storage type that it names. */
#define PTQ_DECODED_FROM "decoded_from"

#endif
