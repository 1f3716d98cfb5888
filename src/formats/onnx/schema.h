/* The numbers of onnx.proto that we use, and the limits that we put on a file. */
#ifndef PTQ_FORMATS_ONNX_SCHEMA_H
#define PTQ_FORMATS_ONNX_SCHEMA_H

#include "base/limits.h"
#include "formats/onnx/wire.h"
#include "tensor/tensor.h"

enum {
    /* Before it, broadcasting followed other rules. ONNX Runtime starts here too. */
    ONNX_OLDEST_OPSET = 7,
    /* The graph's operators mean what they do from here on. */
    ONNX_GRAPH_OPSET = 13,
    /* A later one may change the meaning of any operator. */
    ONNX_NEWEST_OPSET = 29,
};

enum {
    ONNX_MODEL_IR_VERSION = 1,
    ONNX_MODEL_PRODUCER = 2,
    ONNX_MODEL_PRODUCER_VERSION = 3,
    ONNX_MODEL_GRAPH = 7,
    ONNX_MODEL_IMPORT = 8,
    ONNX_MODEL_TRAINING = 20,
    ONNX_MODEL_FUNCTION = 25,
};

enum { ONNX_IMPORT_DOMAIN = 1, ONNX_IMPORT_VERSION = 2 };

enum {
    ONNX_FUNCTION_NAME = 1,
    ONNX_FUNCTION_INPUT = 4,
    ONNX_FUNCTION_OUTPUT = 5,
    ONNX_FUNCTION_NODE = 7,
    ONNX_FUNCTION_IMPORT = 9,
    ONNX_FUNCTION_DOMAIN = 10,
    ONNX_FUNCTION_DEFAULT = 11,
    ONNX_FUNCTION_OVERLOAD = 13,
};

enum {
    ONNX_GRAPH_NODE = 1,
    ONNX_GRAPH_NAME = 2,
    ONNX_GRAPH_INITIALIZER = 5,
    ONNX_GRAPH_INPUT = 11,
    ONNX_GRAPH_OUTPUT = 12,
    ONNX_GRAPH_VALUE_INFO = 13,
    ONNX_GRAPH_ANNOTATION = 14,
    ONNX_GRAPH_SPARSE_INITIALIZER = 15,
};

enum {
    ONNX_NODE_INPUT = 1,
    ONNX_NODE_OUTPUT = 2,
    ONNX_NODE_NAME = 3,
    ONNX_NODE_OP = 4,
    ONNX_NODE_ATTRIBUTE = 5,
    ONNX_NODE_DOMAIN = 7,
    ONNX_NODE_OVERLOAD = 8,
};

enum {
    ONNX_ATTRIBUTE_NAME = 1,
    ONNX_ATTRIBUTE_FLOAT = 2,
    ONNX_ATTRIBUTE_INT = 3,
    ONNX_ATTRIBUTE_TEXT = 4,
    ONNX_ATTRIBUTE_TENSOR = 5,
    ONNX_ATTRIBUTE_GRAPH = 6,
    ONNX_ATTRIBUTE_FLOATS = 7,
    ONNX_ATTRIBUTE_INTS = 8,
    ONNX_ATTRIBUTE_TEXTS = 9,
    ONNX_ATTRIBUTE_KIND = 20,
    ONNX_ATTRIBUTE_REFERENCE = 21,
    ONNX_ATTRIBUTE_SPARSE = 22,
};

/* The values of ONNX_ATTRIBUTE_KIND. */
enum {
    ONNX_KIND_FLOAT = 1,
    ONNX_KIND_INT = 2,
    ONNX_KIND_TEXT = 3,
    ONNX_KIND_TENSOR = 4,
    ONNX_KIND_GRAPH = 5,
    ONNX_KIND_FLOATS = 6,
    ONNX_KIND_INTS = 7,
    ONNX_KIND_TEXTS = 8,
    ONNX_KIND_SPARSE = 11,
};

enum {
    ONNX_TENSOR_DIMS = 1,
    ONNX_TENSOR_TYPE = 2,
    ONNX_TENSOR_FLOATS = 4,
    ONNX_TENSOR_INT32S = 5,
    ONNX_TENSOR_INT64S = 7,
    ONNX_TENSOR_NAME = 8,
    ONNX_TENSOR_RAW = 9,
    ONNX_TENSOR_DOUBLES = 10,
    ONNX_TENSOR_UINT64S = 11,
    ONNX_TENSOR_EXTERNAL = 13,
    ONNX_TENSOR_IS_EXTERNAL = 14,
};

enum { ONNX_SPARSE_VALUES = 1 };
enum { ONNX_ENTRY_KEY = 1, ONNX_ENTRY_VALUE = 2 };

/* A ValueInfoProto, from the outside in. */
enum { ONNX_INFO_NAME = 1, ONNX_INFO_TYPE = 2 };
enum { ONNX_TYPE_TENSOR = 1, ONNX_TYPE_SEQUENCE = 4 };
enum { ONNX_TENSOR_TYPE_ELEMENT = 1, ONNX_TENSOR_TYPE_SHAPE = 2 };
enum { ONNX_SHAPE_DIM = 1 };
enum { ONNX_DIM_VALUE = 1, ONNX_DIM_NAME = 2 };

typedef struct ptq_onnx_type {
    uint32_t code;
    /* Where a tensor without raw data lists its elements, and how. */
    uint32_t list;
    ptq_wire_type wire;
} ptq_onnx_type;

extern const ptq_onnx_type ptq_onnx_types[PTQ_DTYPE_COUNT];

/* PTQ_NO_TYPE for one that we lack. */
ptq_dtype ptq_onnx_dtype(uint64_t code);

bool ptq_onnx_is_default_domain(ptq_bytes domain);
bool ptq_onnx_is_external(ptq_bytes tensor);

/* The part of a ValueInfoProto that holds a tensor's element type and shape, or no bytes. */
ptq_bytes ptq_onnx_tensor_type(ptq_bytes info);

/* Checks that every message that we look into is whole, so that no walk over one stops early. */
ptq_status ptq_onnx_verify(ptq_bytes file, ptq_error *err);

#endif
