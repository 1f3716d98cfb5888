/* What the `source` pointers of a graph from an ONNX file point at: the writer copies from these.
 */
#ifndef PTQ_FORMATS_ONNX_SOURCE_H
#define PTQ_FORMATS_ONNX_SOURCE_H

#include "formats/onnx/schema.h"
#include "graph/graph.h"

typedef struct ptq_onnx_import {
    const char *domain;
    uint64_t version;
} ptq_onnx_import;

typedef struct ptq_onnx_model {
    int opset;
    PTQ_LIST(ptq_onnx_import) imports; /* of the other domains */
} ptq_onnx_model;

typedef PTQ_LIST(ptq_bytes) ptq_onnx_records;

typedef struct ptq_onnx_graph {
    ptq_bytes record;
    ptq_onnx_records inputs, outputs; /* one for each of the graph's */
} ptq_onnx_graph;

typedef struct ptq_onnx_node {
    ptq_bytes record;
    const char *op; /* as read */
    size_t domain_length;
} ptq_onnx_node;

typedef struct ptq_onnx_attribute {
    ptq_bytes record;
    /* Where the record is an initializer that we cannot hold, the field that it belongs in. */
    uint32_t field;
} ptq_onnx_attribute;

/* The record is a constant's tensor, and otherwise a value_info. The rest is what it said, which
 * tells whether an edit has made it stale. */
typedef struct ptq_onnx_value {
    ptq_bytes record;
    const ptq_tensor *constant;
    ptq_dtype type;
    bool has_shape;
    ptq_shape shape;
} ptq_onnx_value;

#endif
