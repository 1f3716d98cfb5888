/* A graph's constants, inputs, outputs and declared types. */
#include "formats/onnx/read/reader.h"

static ptq_status remember(ptq_arena *arena, ptq_value *value, ptq_bytes record, ptq_error *err)
{
    const ptq_onnx_value source = {record, value->constant, value->type, value->has_shape,
                                   value->shape};

    value->source = ptq_arena_copy(arena, &source, sizeof source);
    PTQ_TRY_MEMORY(value->source, err);
    return PTQ_OK;
}

ptq_status ptq_onnx_set_constant(const ptq_onnx_scope *scope, ptq_value *value,
                                 const ptq_tensor *tensor, ptq_bytes record, ptq_error *err)
{
    PTQ_TRY(ptq_value_set_constant(scope->graph, value, tensor, err));
    return remember(scope->reader->arena, value, record, err);
}

/* What we cannot hold becomes a Constant node, which cannot run but is written back. */
static ptq_status add_opaque_constant(ptq_graph *graph, ptq_value *value, const char *name,
                                      ptq_onnx_attribute source, ptq_error *err)
{
    const ptq_attribute attribute = {
        name, PTQ_ATTR_OPAQUE, .source = ptq_arena_copy(graph->arena, &source, sizeof source)};
    ptq_node *node;

    PTQ_TRY_MEMORY(attribute.source, err);
    PTQ_TRY(ptq_node_insert_call(graph, NULL, "Constant", NULL, 0, value, &node, err));
    return ptq_attr_set(node, attribute, err);
}

static ptq_status read_initializer(ptq_onnx_scope *scope, ptq_bytes record, ptq_error *err)
{
    ptq_value *value;
    ptq_tensor tensor;

    PTQ_TRY(ptq_onnx_define(scope, ptq_wire_get(record, ONNX_TENSOR_NAME).bytes, &value, err));
    PTQ_TRY_AT(ptq_onnx_read_tensor(scope->reader, record, &tensor, err), err, "tensor '%s'",
               value->name);
    if (tensor.type)
        return ptq_onnx_set_constant(scope, value, &tensor, record, err);
    return add_opaque_constant(scope->graph, value, "value",
                               (ptq_onnx_attribute){record, ONNX_ATTRIBUTE_TENSOR}, err);
}

static ptq_status read_sparse_initializer(ptq_onnx_scope *scope, ptq_bytes record, ptq_error *err)
{
    const ptq_bytes values = ptq_wire_get(record, ONNX_SPARSE_VALUES).bytes;
    ptq_value *value;

    PTQ_TRY(ptq_onnx_define(scope, ptq_wire_get(values, ONNX_TENSOR_NAME).bytes, &value, err));
    return add_opaque_constant(scope->graph, value, "sparse_value",
                               (ptq_onnx_attribute){record, ONNX_ATTRIBUTE_SPARSE}, err);
}

static ptq_status read_shape(ptq_arena *arena, ptq_bytes record, ptq_value *value, ptq_error *err)
{
    ptq_shape shape = {0}, least = {0};

    PTQ_EACH_FIELD (dim, record, ONNX_SHAPE_DIM) {
        const ptq_field size = ptq_wire_get(dim.bytes, ONNX_DIM_VALUE);
        const ptq_bytes name = ptq_wire_get(dim.bytes, ONNX_DIM_NAME).bytes;
        const int axis = shape.rank;

        if (axis == PTQ_MAX_RANK)
            return ptq_fail(err, PTQ_ERR_MODEL, "it has more than %d dimensions; merge some",
                            PTQ_MAX_RANK);
        shape.rank = least.rank = axis + 1;
        shape.dims[axis] = size.number ? PTQ_MAX((int64_t)size.bits, -1) : -1;
        least.dims[axis] = PTQ_MAX(shape.dims[axis], 1);
        value->dim_names[axis] = NULL;
        if (name.size)
            PTQ_TRY(ptq_onnx_read_name(arena, name, &value->dim_names[axis], err));
    }
    if (!ptq_shape_valid(&least))
        return ptq_fail(err, PTQ_ERR_MODEL, "its shape %s is impossibly large; export it again",
                        ptq_shape_print(&shape).text);
    value->shape = shape;
    value->has_shape = true;
    return PTQ_OK;
}

static ptq_status declare(ptq_arena *arena, ptq_value *value, ptq_bytes info, ptq_error *err)
{
    const ptq_bytes type = ptq_onnx_tensor_type(info);
    const ptq_field shape = ptq_wire_get(type, ONNX_TENSOR_TYPE_SHAPE);

    value->type = ptq_onnx_dtype(ptq_wire_get(type, ONNX_TENSOR_TYPE_ELEMENT).bits);
    if (ptq_wire_get(ptq_wire_get(info, ONNX_INFO_TYPE).bytes, ONNX_TYPE_SEQUENCE).number)
        value->type = PTQ_SEQUENCE;
    if (shape.number)
        PTQ_TRY_AT(read_shape(arena, shape.bytes, value, err), err, "tensor '%s'", value->name);
    return remember(arena, value, info, err);
}

/* The value that `info` speaks of, where this very graph defines it. */
static ptq_status find_own(const ptq_onnx_scope *scope, ptq_bytes info, ptq_value **value,
                           ptq_error *err)
{
    const ptq_onnx_scope alone = {.reader = scope->reader, .values = scope->values};
    const ptq_status status =
        ptq_onnx_resolve(&alone, ptq_wire_get(info, ONNX_INFO_NAME).bytes, value, err);

    return status == PTQ_ERR_MODEL ? PTQ_OK : status;
}

static ptq_status read_input(ptq_onnx_scope *scope, ptq_bytes info, ptq_onnx_graph *source,
                             ptq_error *err)
{
    ptq_arena *arena = scope->reader->arena;
    ptq_value *value;

    PTQ_TRY(find_own(scope, info, &value, err));
    if (value && !value->is_input)
        return PTQ_OK; /* an initializer */
    PTQ_TRY(ptq_onnx_define(scope, ptq_wire_get(info, ONNX_INFO_NAME).bytes, &value, err));
    value->is_input = true;
    PTQ_PUSH(scope->graph->inputs, arena, err, value);
    PTQ_PUSH(source->inputs, arena, err, info);
    return declare(arena, value, info, err);
}

static ptq_status read_value_info(const ptq_onnx_scope *scope, ptq_bytes info, ptq_error *err)
{
    ptq_value *value;

    PTQ_TRY(find_own(scope, info, &value, err));
    if (!value || value->constant || value->is_input)
        return PTQ_OK;
    return declare(scope->reader->arena, value, info, err);
}

static ptq_status read_output(const ptq_onnx_scope *scope, ptq_bytes info, ptq_onnx_graph *source,
                              ptq_error *err)
{
    ptq_value *value;

    PTQ_TRY(ptq_onnx_resolve(scope, ptq_wire_get(info, ONNX_INFO_NAME).bytes, &value, err));
    if (!value)
        return ptq_fail(err, PTQ_ERR_MODEL, "an output has no name; export the model again");
    PTQ_PUSH(scope->graph->outputs, scope->reader->arena, err, value);
    PTQ_PUSH(source->outputs, scope->reader->arena, err, info);
    return read_value_info(scope, info, err);
}

ptq_status ptq_onnx_read_graph(ptq_onnx_scope *scope, ptq_bytes record, ptq_error *err)
{
    ptq_onnx_graph *source;

    PTQ_NEW(source, scope->reader->arena, 1, err);
    source->record = record;
    scope->graph->source = source;
    PTQ_EACH_FIELD (tensor, record, ONNX_GRAPH_INITIALIZER)
        PTQ_TRY(read_initializer(scope, tensor.bytes, err));
    PTQ_EACH_FIELD (tensor, record, ONNX_GRAPH_SPARSE_INITIALIZER)
        PTQ_TRY(read_sparse_initializer(scope, tensor.bytes, err));
    PTQ_EACH_FIELD (info, record, ONNX_GRAPH_INPUT)
        PTQ_TRY(read_input(scope, info.bytes, source, err));
    PTQ_TRY(ptq_onnx_read_nodes(scope, record, ONNX_GRAPH_NODE, err));
    PTQ_EACH_FIELD (info, record, ONNX_GRAPH_VALUE_INFO)
        PTQ_TRY(read_value_info(scope, info.bytes, err));
    PTQ_EACH_FIELD (info, record, ONNX_GRAPH_OUTPUT)
        PTQ_TRY(read_output(scope, info.bytes, source, err));
    if (!scope->graph->outputs.count)
        return ptq_fail(err, PTQ_ERR_MODEL, "the graph has no outputs; export the model again");
    return PTQ_OK;
}
