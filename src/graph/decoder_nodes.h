/* Our own operators in the graph of a checkpoint, for what ONNX's lack. */
#ifndef PTQ_GRAPH_DECODER_NODES_H
#define PTQ_GRAPH_DECODER_NODES_H

/* Attention whose fourth input has one more score for each head's softmax, which belongs to no
 * key. */
#define PTQ_SINK_ATTENTION "ptq.SinkAttention"

/* Of [batch, token, channel] and a filter with a row for each channel: each channel's sum over the
 * last few tokens. */
#define PTQ_CAUSAL_CONV "ptq.CausalConv"

/* Linear attention. Each head of values has a state S, and for each token
 *     S <- decay S,  S <- S + k (strength (v - Sᵀ k))ᵀ,  result = Sᵀ q / sqrt(key_size),
 * with q and k of length 1, decay = exp(rate softplus(step + bias)), and a sigmoid on the strength.
 * Neighbouring heads share each of the `key_heads` of queries and keys. */
#define PTQ_DELTA_RULE "ptq.GatedDeltaRule"
enum {
    PTQ_DELTA_QKV,
    PTQ_DELTA_STRENGTHS,
    PTQ_DELTA_STEPS,
    PTQ_DELTA_STEP_BIAS,
    PTQ_DELTA_RATES,
    PTQ_DELTA_INPUTS
};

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
