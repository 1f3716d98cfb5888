/* Each record is what the graph says of it, followed by the other fields of its source. */
#include "formats/onnx/writer.h"

#include <string.h>

/* Returns the kind that it wrote. */
static int write_content(ptq_onnx_writer *writer, const ptq_attribute *attribute)
{
    ptq_emitter *out = &writer->out;

    switch (attribute->kind) {
    case PTQ_ATTR_INT:
        ptq_emit_int(out, ONNX_ATTRIBUTE_INT, (uint64_t)attribute->integer);
        return ONNX_KIND_INT;
    case PTQ_ATTR_TYPE:
        ptq_emit_int(out, ONNX_ATTRIBUTE_INT, ptq_onnx_types[attribute->type].code);
        return ONNX_KIND_INT;
    case PTQ_ATTR_INTS:
        for (size_t i = 0; i < attribute->count; i++)
            ptq_emit_int(out, ONNX_ATTRIBUTE_INTS, (uint64_t)attribute->integers[i]);
        return ONNX_KIND_INTS;
    case PTQ_ATTR_FLOAT:
        ptq_emit_float(out, ONNX_ATTRIBUTE_FLOAT, attribute->real);
        return ONNX_KIND_FLOAT;
    case PTQ_ATTR_FLOATS:
        for (size_t i = 0; i < attribute->count; i++)
            ptq_emit_float(out, ONNX_ATTRIBUTE_FLOATS, attribute->reals[i]);
        return ONNX_KIND_FLOATS;
    case PTQ_ATTR_TEXT:
        ptq_emit_text(out, ONNX_ATTRIBUTE_TEXT, attribute->text);
        return ONNX_KIND_TEXT;
    case PTQ_ATTR_TEXTS:
        for (size_t i = 0; i < attribute->count; i++)
            ptq_emit_text(out, ONNX_ATTRIBUTE_TEXTS, attribute->texts[i]);
        return ONNX_KIND_TEXTS;
    case PTQ_ATTR_TENSOR:
        ptq_onnx_write_tensor(out, ONNX_ATTRIBUTE_TENSOR, attribute->tensor);
        return ONNX_KIND_TENSOR;
    case PTQ_ATTR_GRAPH:
        ptq_onnx_write_graph(writer, ONNX_ATTRIBUTE_GRAPH, attribute->graph);
        return ONNX_KIND_GRAPH;
    default:
        return 0; /* an opaque one always has a source */
    }
}

static void write_attribute(ptq_onnx_writer *writer, const ptq_attribute *attribute)
{
    const ptq_onnx_attribute *source = attribute->source;
    ptq_emitter *out = &writer->out;
    const size_t opened = ptq_emit_open(out, ONNX_NODE_ATTRIBUTE);

    ptq_emit_text(out, ONNX_ATTRIBUTE_NAME, attribute->name);
    if (!source) {
        ptq_emit_int(out, ONNX_ATTRIBUTE_KIND, (uint64_t)write_content(writer, attribute));
    } else if (source->field) {
        ptq_emit_bytes(out, source->field, source->record);
        ptq_emit_int(out, ONNX_ATTRIBUTE_KIND,
                     source->field == ONNX_ATTRIBUTE_SPARSE ? ONNX_KIND_SPARSE : ONNX_KIND_TENSOR);
    } else {
        if (attribute->kind == PTQ_ATTR_GRAPH)
            write_content(writer, attribute);
        ptq_emit_others(out, source->record,
                        PTQ_FIELD(ONNX_ATTRIBUTE_NAME) | PTQ_FIELD(ONNX_ATTRIBUTE_GRAPH));
    }
    ptq_emit_close(out, opened);
}

size_t ptq_onnx_domain_length(const ptq_node *node)
{
    const ptq_onnx_node *source = node->source;
    const char *dot = strrchr(node->op, '.');

    if (source && source->op == node->op)
        return source->domain_length; /* the operator's own name may have dots too */
    return dot ? (size_t)(dot - node->op) : 0;
}

static void write_slots(ptq_emitter *out, uint32_t number, const ptq_values *slots)
{
    for (size_t slot = 0; slot < slots->count; slot++)
        ptq_emit_text(out, number, slots->items[slot] ? slots->items[slot]->name : "");
}

static void write_node(ptq_onnx_writer *writer, const ptq_node *node)
{
    const ptq_onnx_node *source = node->source;
    const size_t domain = ptq_onnx_domain_length(node);
    ptq_emitter *out = &writer->out;
    const size_t opened = ptq_emit_open(out, ONNX_GRAPH_NODE);

    write_slots(out, ONNX_NODE_INPUT, &node->inputs);
    write_slots(out, ONNX_NODE_OUTPUT, &node->outputs);
    if (*node->name)
        ptq_emit_text(out, ONNX_NODE_NAME, node->name);
    ptq_emit_text(out, ONNX_NODE_OP, domain ? node->op + domain + 1 : node->op);
    for (size_t i = 0; i < node->attributes.count; i++)
        write_attribute(writer, &node->attributes.items[i]);
    if (domain)
        ptq_emit_bytes(out, ONNX_NODE_DOMAIN, (ptq_bytes){(const uint8_t *)node->op, domain});
    if (source)
        ptq_emit_others(out, source->record,
                        PTQ_FIELD(ONNX_NODE_INPUT) | PTQ_FIELD(ONNX_NODE_OUTPUT) |
                            PTQ_FIELD(ONNX_NODE_NAME) | PTQ_FIELD(ONNX_NODE_OP) |
                            PTQ_FIELD(ONNX_NODE_ATTRIBUTE) | PTQ_FIELD(ONNX_NODE_DOMAIN));
    ptq_emit_close(out, opened);
}

static void write_shape(ptq_emitter *out, const ptq_value *value)
{
    const size_t shape = ptq_emit_open(out, ONNX_TENSOR_TYPE_SHAPE);

    for (int axis = 0; axis < value->shape.rank; axis++) {
        const size_t dim = ptq_emit_open(out, ONNX_SHAPE_DIM);

        if (value->shape.dims[axis] >= 0)
            ptq_emit_int(out, ONNX_DIM_VALUE, (uint64_t)value->shape.dims[axis]);
        else if (value->dim_names[axis])
            ptq_emit_text(out, ONNX_DIM_NAME, value->dim_names[axis]);
        ptq_emit_close(out, dim);
    }
    ptq_emit_close(out, shape);
}

static bool has_new_shape(const ptq_value *value)
{
    const ptq_onnx_value *source = value->source;

    return source && value->has_shape &&
           !(source->has_shape && ptq_shape_equal(&value->shape, &source->shape));
}

/* The value's element type and any new shape, with all the rest as `info` has it. */
static void write_type(ptq_emitter *out, const ptq_value *value, ptq_bytes info)
{
    const bool shaped = info.size ? has_new_shape(value) : value->has_shape;
    const size_t type = ptq_emit_open(out, ONNX_INFO_TYPE);
    const size_t tensor = ptq_emit_open(out, ONNX_TYPE_TENSOR);

    ptq_emit_int(out, ONNX_TENSOR_TYPE_ELEMENT, ptq_onnx_types[value->type].code);
    ptq_emit_others(out, ptq_onnx_tensor_type(info),
                    PTQ_FIELD(ONNX_TENSOR_TYPE_ELEMENT) |
                        (shaped ? PTQ_FIELD(ONNX_TENSOR_TYPE_SHAPE) : 0));
    if (shaped)
        write_shape(out, value);
    ptq_emit_close(out, tensor);
    ptq_emit_others(out, ptq_wire_get(info, ONNX_INFO_TYPE).bytes, PTQ_FIELD(ONNX_TYPE_TENSOR));
    ptq_emit_close(out, type);
}

static void write_info(ptq_emitter *out, uint32_t number, const ptq_value *value, ptq_bytes info)
{
    const ptq_onnx_value *source = value->source;
    const bool stale = source && source->type == PTQ_SEQUENCE && !value->type;
    const bool typed = value->type && value->type != PTQ_SEQUENCE &&
                       (!info.size || ptq_onnx_tensor_type(info).size);
    const size_t opened = ptq_emit_open(out, number);

    ptq_emit_text(out, ONNX_INFO_NAME, value->name);
    if (typed)
        write_type(out, value, info);
    ptq_emit_others(out, info,
                    PTQ_FIELD(ONNX_INFO_NAME) | (typed || stale ? PTQ_FIELD(ONNX_INFO_TYPE) : 0));
    ptq_emit_close(out, opened);
}

/* Records go by place, because an edit may have put a new value in that place. */
static void write_interface(ptq_emitter *out, uint32_t number, const ptq_values *values,
                            const ptq_onnx_records *records)
{
    for (size_t i = 0; i < values->count; i++)
        write_info(out, number, values->items[i],
                   i < records->count ? records->items[i] : (ptq_bytes){0});
}

static bool keeps_value_info(const ptq_value *value)
{
    const ptq_onnx_value *source = value->source;

    return source && !source->constant && value->producer && !value->is_output &&
           value->type == source->type && value->has_shape == source->has_shape &&
           ptq_shape_equal(&value->shape, &source->shape);
}

static void write_values(ptq_onnx_writer *writer, const ptq_graph *graph)
{
    for (size_t id = 0; id < writer->homes.count; id++) {
        const ptq_value *value = graph->root->values.items[id];
        const ptq_onnx_value *source = value->source;

        if (writer->homes.graphs[id] != graph)
            continue;
        if (value->constant && !value->producer)
            ptq_onnx_write_initializer(writer, value);
        else if (keeps_value_info(value))
            write_info(&writer->out, ONNX_GRAPH_VALUE_INFO, value, source->record);
    }
}

void ptq_onnx_write_graph(ptq_onnx_writer *writer, uint32_t number, const ptq_graph *graph)
{
    static const ptq_onnx_graph made = {0};
    const ptq_onnx_graph *source = graph->source ? graph->source : &made;
    const ptq_bytes name = ptq_wire_get(source->record, ONNX_GRAPH_NAME).bytes;
    ptq_emitter *out = &writer->out;
    const size_t opened = ptq_emit_open(out, number);

    PTQ_EACH_NODE (node, graph)
        write_node(writer, node);
    if (name.size)
        ptq_emit_bytes(out, ONNX_GRAPH_NAME, name);
    else
        ptq_emit_text(out, ONNX_GRAPH_NAME, "graph"); /* ONNX requires one */
    write_values(writer, graph);
    write_interface(out, ONNX_GRAPH_INPUT, &graph->inputs, &source->inputs);
    write_interface(out, ONNX_GRAPH_OUTPUT, &graph->outputs, &source->outputs);
    ptq_emit_others(out, source->record,
                    PTQ_FIELD(ONNX_GRAPH_NODE) | PTQ_FIELD(ONNX_GRAPH_NAME) |
                        PTQ_FIELD(ONNX_GRAPH_INITIALIZER) | PTQ_FIELD(ONNX_GRAPH_INPUT) |
                        PTQ_FIELD(ONNX_GRAPH_OUTPUT) | PTQ_FIELD(ONNX_GRAPH_VALUE_INFO) |
                        PTQ_FIELD(ONNX_GRAPH_ANNOTATION) |
                        PTQ_FIELD(ONNX_GRAPH_SPARSE_INITIALIZER));
    ptq_emit_close(out, opened);
}
