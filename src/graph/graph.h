/* The one graph that every format is imported into.
 *
 * Its operators are ONNX's, with their meaning from opset 13 on. Everything in a graph lives in
 * one arena. Names, attributes' contents and constants never change once set, so that copies of a
 * graph can share them: an edit replaces them instead. */
#ifndef PTQ_GRAPH_GRAPH_H
#define PTQ_GRAPH_GRAPH_H

#include "base/names.h"
#include "config/memory.h"
#include "storage/qtype.h"

typedef struct ptq_graph ptq_graph;
typedef struct ptq_node ptq_node;

typedef struct ptq_use {
    ptq_node *node;
    size_t slot;
} ptq_use;

/* A tensor of the graph: an input, a constant or a node's output. */
typedef struct ptq_value {
    size_t id; /* its index in the root graph's `values`; the same in every copy */
    const char *name;
    const char *alias;  /* a second name that data may bind to, or NULL */
    const void *source; /* the format's record of it; NULL if we made it */
    const ptq_tensor *constant;
    const ptq_qtype *learned; /* the type that QAT rounded it to: see rewrite/qat.h */

    /* As the file declares them; always given for a model's inputs. -1 is a dynamic dimension. */
    ptq_dtype type;
    bool has_shape;
    ptq_shape shape;
    const char *dim_names[PTQ_MAX_RANK];

    /* Derived by ptq_graph_link. */
    ptq_node *producer;
    PTQ_LIST(ptq_use) uses;   /* in execution order, subgraphs included */
    bool is_input, is_output; /* of the graph or of a subgraph */
} ptq_value;

typedef PTQ_LIST(ptq_value *) ptq_values;

typedef enum ptq_attribute_kind {
    PTQ_ATTR_INT,
    PTQ_ATTR_INTS,
    PTQ_ATTR_FLOAT,
    PTQ_ATTR_FLOATS,
    PTQ_ATTR_TEXT,
    PTQ_ATTR_TEXTS,
    PTQ_ATTR_TENSOR,
    PTQ_ATTR_GRAPH,
    PTQ_ATTR_TYPE,   /* a ptq_dtype, such as Cast's `to`: readers translate their codes */
    PTQ_ATTR_OPAQUE, /* only its `source` says what it holds */
} ptq_attribute_kind;

typedef struct ptq_attribute {
    const char *name;
    ptq_attribute_kind kind;
    size_t count; /* of a list */
    union {
        int64_t integer;
        const int64_t *integers;
        float real;
        const float *reals;
        const char *text;
        const char *const *texts;
        const ptq_tensor *tensor;
        ptq_graph *graph;
        ptq_dtype type;
    };
    const void *source;
} ptq_attribute;

/* What fusing has merged into a node. Graphs that are read or edited have none. */
typedef struct ptq_fusion {
    /* An integer node takes codes: the type of each input, NULL for one that is not quantized. */
    const ptq_qtype **inputs;
    const ptq_qtype *output; /* NULL where the result is float */
    /* A Relu or Clip that followed the node, in real values. */
    bool clamps;
    float min, max;
} ptq_fusion;

struct ptq_node {
    ptq_graph *graph;
    ptq_node *previous, *next;
    const char *op;             /* "Conv"; outside ONNX's own domain, "com.microsoft.MatMulNBits" */
    const char *name;           /* may be empty: see ptq_node_label */
    const char *other_name;     /* the file's, where that differs; rules match it too */
    const void *source;         /* the format's record of it; NULL if we made it */
    ptq_values inputs, outputs; /* NULL marks an optional one left out */
    PTQ_LIST(ptq_attribute) attributes;
    /* Input 0 and output 0 have their channels on the last axis, as in TFLite, not on axis 1. */
    bool channels_last;
    ptq_fusion fusion;
    const struct ptq_basis_changes *basis; /* of its weights, or NULL: see ops/basis_change.h */
    const char *advice; /* from the reader, on an operator that we lack; or NULL */
};

/* A subgraph's nodes point straight at the outer values that they use. */
struct ptq_graph {
    ptq_arena *arena;
    ptq_graph *root;
    ptq_node *owner; /* of a subgraph */
    const void *source;
    ptq_node *first, *last; /* in execution order */
    ptq_values inputs, outputs;

    /* In the root alone, for its subgraphs too. Values that nothing uses stay listed. */
    ptq_values values;
    ptq_names taken_names;
    bool streams_weights; /* they stay in their files: see ops/streamed.h and plan/weight_cache.h */
    ptq_resident resident;
    bool has_folded_scales; /* see formats/decoder/folded.h */
    const char *mix; /* the name of the types that its weights have, for a format that records it */
};

#define PTQ_EACH_NODE(node, graph) \
    for (ptq_node * (node) = (graph)->first; (node); (node) = (node)->next)

/* The one walker that enters subgraphs: each node, then the nodes of the graphs that it owns.
 * The current node may be removed, and nodes inserted after it are visited. */
#define PTQ_EACH_NODE_DEEP(node, graph) \
    for (ptq_node * (node) = (graph)->first; (node); (node) = ptq_node_following((node), (graph)))

ptq_node *ptq_node_following(const ptq_node *node, const ptq_graph *top);

/* The subgraph of `owner` after `previous`, or for NULL its first. NULL at the end. */
ptq_graph *ptq_next_subgraph(const ptq_node *owner, const ptq_graph *previous);

ptq_status ptq_graph_create(ptq_arena *arena, ptq_graph **graph, ptq_error *err);

/* The caller stores the result in an attribute of `owner`. */
ptq_status ptq_subgraph_create(ptq_node *owner, ptq_graph **graph, ptq_error *err);

/* A linked copy of a root graph, which must outlive it. */
ptq_status ptq_graph_copy(const ptq_graph *graph, ptq_arena *arena, ptq_graph **copy,
                          ptq_error *err);

/* Recomputes producers and uses. Edits leave them stale until this is called. */
ptq_status ptq_graph_link(ptq_graph *graph, ptq_error *err);

/* Removes the nodes that no output depends on, and links. */
ptq_status ptq_graph_prune(ptq_graph *graph, ptq_error *err);

#endif
