#include "formats/onnx/schema.h"

const ptq_onnx_type ptq_onnx_types[PTQ_DTYPE_COUNT] = {
    [PTQ_F32] = {1, ONNX_TENSOR_FLOATS, PTQ_WIRE_FIXED32},
    [PTQ_U8] = {2, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_I8] = {3, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_U16] = {4, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_I16] = {5, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_I32] = {6, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_I64] = {7, ONNX_TENSOR_INT64S, PTQ_WIRE_VARINT},
    [PTQ_BOOL] = {9, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F16] = {10, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F64] = {11, ONNX_TENSOR_DOUBLES, PTQ_WIRE_FIXED64},
    [PTQ_U32] = {12, ONNX_TENSOR_UINT64S, PTQ_WIRE_VARINT},
    [PTQ_U64] = {13, ONNX_TENSOR_UINT64S, PTQ_WIRE_VARINT},
    [PTQ_BF16] = {16, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F8E4M3] = {17, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F8E4M3FNUZ] = {18, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F8E5M2] = {19, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F8E5M2FNUZ] = {20, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_U4] = {21, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_I4] = {22, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F4E2M1] = {23, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
    [PTQ_F8E8M0] = {24, ONNX_TENSOR_INT32S, PTQ_WIRE_VARINT},
};

ptq_dtype ptq_onnx_dtype(uint64_t code)
{
    for (ptq_dtype type = PTQ_NO_TYPE; type < PTQ_DTYPE_COUNT; type++)
        if (ptq_onnx_types[type].code == code)
            return type;
    return PTQ_NO_TYPE;
}

bool ptq_onnx_is_default_domain(ptq_bytes domain)
{
    return !domain.size || ptq_wire_is_text(domain, "ai.onnx");
}

bool ptq_onnx_is_external(ptq_bytes tensor)
{
    return ptq_wire_get(tensor, ONNX_TENSOR_IS_EXTERNAL).bits;
}

ptq_bytes ptq_onnx_tensor_type(ptq_bytes info)
{
    return ptq_wire_get(ptq_wire_get(info, ONNX_INFO_TYPE).bytes, ONNX_TYPE_TENSOR).bytes;
}

typedef enum message_kind {
    UNREAD,
    FLAT, /* holds no message that we look into */
    MODEL,
    FUNCTION,
    GRAPH,
    NODE,
    ATTRIBUTE,
    TENSOR,
    SPARSE,
    INFO,
    TYPE,
    TENSOR_TYPE,
    SHAPE,
    MESSAGE_KINDS
} message_kind;

/* By a message's kind and a field's number, the kind of message in that field. */
static const uint8_t contents[MESSAGE_KINDS][ONNX_MODEL_FUNCTION + 1] = {
    [MODEL][ONNX_MODEL_GRAPH] = GRAPH,
    [MODEL][ONNX_MODEL_IMPORT] = FLAT,
    [MODEL][ONNX_MODEL_FUNCTION] = FUNCTION,
    [FUNCTION][ONNX_FUNCTION_NODE] = NODE,
    [FUNCTION][ONNX_FUNCTION_IMPORT] = FLAT,
    [FUNCTION][ONNX_FUNCTION_DEFAULT] = ATTRIBUTE,
    [GRAPH][ONNX_GRAPH_NODE] = NODE,
    [GRAPH][ONNX_GRAPH_INITIALIZER] = TENSOR,
    [GRAPH][ONNX_GRAPH_INPUT] = INFO,
    [GRAPH][ONNX_GRAPH_OUTPUT] = INFO,
    [GRAPH][ONNX_GRAPH_VALUE_INFO] = INFO,
    [GRAPH][ONNX_GRAPH_SPARSE_INITIALIZER] = SPARSE,
    [NODE][ONNX_NODE_ATTRIBUTE] = ATTRIBUTE,
    [ATTRIBUTE][ONNX_ATTRIBUTE_TENSOR] = TENSOR,
    [ATTRIBUTE][ONNX_ATTRIBUTE_GRAPH] = GRAPH,
    [TENSOR][ONNX_TENSOR_EXTERNAL] = FLAT,
    [SPARSE][ONNX_SPARSE_VALUES] = TENSOR,
    [INFO][ONNX_INFO_TYPE] = TYPE,
    [TYPE][ONNX_TYPE_TENSOR] = TENSOR_TYPE,
    [TENSOR_TYPE][ONNX_TENSOR_TYPE_SHAPE] = SHAPE,
    [SHAPE][ONNX_SHAPE_DIM] = FLAT,
};

static ptq_status verify(ptq_bytes file, ptq_bytes message, message_kind kind, int depth,
                         ptq_error *err)
{
    if (depth > PTQ_MOST_GRAPH_DEPTH)
        return ptq_fail(err, PTQ_ERR_MODEL, "its graphs nest more than %d deep; flatten them",
                        PTQ_MOST_GRAPH_DEPTH);
    while (message.size) {
        const ptq_field field = ptq_wire_first(message);
        const message_kind inner =
            field.number < PTQ_COUNT(contents[kind]) ? contents[kind][field.number] : UNREAD;

        if (field.cut_off && kind == MODEL)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "it is an ONNX model that is truncated after %zu bytes, like a "
                            "cut-off download; download or copy it again",
                            file.size);
        if (!field.number || (inner && field.type != PTQ_WIRE_BYTES))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "it is damaged at byte %td, or is not an ONNX model; download or "
                            "export it again",
                            message.data - file.data);
        if (inner)
            PTQ_TRY(verify(file, field.bytes, inner, depth + (inner == GRAPH), err));
        message = field.rest;
    }
    return PTQ_OK;
}

ptq_status ptq_onnx_verify(ptq_bytes file, ptq_error *err)
{
    return verify(file, file, MODEL, 0, err);
}
