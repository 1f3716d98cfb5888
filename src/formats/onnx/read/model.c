#include "base/files/mapping.h"
#include "formats/onnx/contrib/contrib.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/read/reader.h"
#include "formats/onnx/upgrade.h"

#include <inttypes.h>

/* Of the producer's name and version, so that the description stays a line. */
enum { LONGEST_PRODUCER = 60 };

/* Serializers write fields in order, and the first is required. */
bool ptq_onnx_recognizes(ptq_bytes file)
{
    return file.size && file.data[0] == (ONNX_MODEL_IR_VERSION << 3 | PTQ_WIRE_VARINT);
}

bool ptq_onnx_is_whole(ptq_bytes file)
{
    if (!ptq_onnx_recognizes(file))
        return false;

    ptq_field field = ptq_wire_first(file);
    while (field.number && field.rest.size)
        field = ptq_wire_first(field.rest);
    return field.number;
}

/* The first import of a domain counts, so the model's come before its functions'. */
static ptq_status read_import(ptq_onnx_reader *reader, ptq_bytes record, ptq_onnx_model *source,
                              ptq_error *err)
{
    const ptq_bytes domain = ptq_wire_get(record, ONNX_IMPORT_DOMAIN).bytes;
    ptq_onnx_import import = {.version = ptq_wire_get(record, ONNX_IMPORT_VERSION).bits};

    if (!ptq_onnx_is_default_domain(domain)) {
        PTQ_TRY(ptq_onnx_read_name(reader->arena, domain, &import.domain, err));
        PTQ_PUSH(source->imports, reader->arena, err, import);
    } else if (!source->opset) {
        if (import.version < ONNX_OLDEST_OPSET || import.version > ONNX_NEWEST_OPSET)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "it uses opset %" PRIu64 "; export it with one from %d to %d",
                            import.version, ONNX_OLDEST_OPSET, ONNX_NEWEST_OPSET);
        source->opset = (int)import.version;
    }
    return PTQ_OK;
}

static ptq_status read_imports(ptq_onnx_reader *reader, ptq_bytes file, ptq_onnx_model *source,
                               ptq_error *err)
{
    PTQ_EACH_FIELD (import, file, ONNX_MODEL_IMPORT)
        PTQ_TRY(read_import(reader, import.bytes, source, err));
    PTQ_EACH_FIELD (function, file, ONNX_MODEL_FUNCTION) {
        PTQ_TRY(ptq_onnx_list_function(reader, function.bytes, err));
        PTQ_EACH_FIELD (import, function.bytes, ONNX_FUNCTION_IMPORT)
            PTQ_TRY(read_import(reader, import.bytes, source, err));
    }
    if (!source->opset)
        source->opset = ONNX_GRAPH_OPSET;
    return PTQ_OK;
}

static const char *append_field(ptq_model *model, const char *text, const char *joint,
                                uint32_t field)
{
    const ptq_bytes given = ptq_wire_get(model->files.items[0], field).bytes;

    if (!text || !given.size)
        return text;
    return ptq_arena_printf(&model->arena, "%s%s%.*s", text, joint,
                            (int)PTQ_MIN(given.size, LONGEST_PRODUCER), given.data);
}

static const char *describe(ptq_model *model, int opset)
{
    const char *format = ptq_arena_printf(&model->arena, "ONNX, opset %d", opset);
    const char *text = append_field(model, format, ", from ", ONNX_MODEL_PRODUCER);

    return text == format ? text : append_field(model, text, " ", ONNX_MODEL_PRODUCER_VERSION);
}

static ptq_status read_model(ptq_onnx_reader *reader, ptq_error *err)
{
    ptq_model *model = reader->model;
    const ptq_bytes file = model->files.items[0];
    const ptq_field graph = ptq_wire_get(file, ONNX_MODEL_GRAPH);
    ptq_onnx_model *source;

    PTQ_TRY(ptq_onnx_verify(file, err));
    if (!graph.number || !ptq_wire_find(file, ONNX_MODEL_IMPORT).number)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it has no %s, so it is truncated or is not an ONNX model; download or "
                        "export it again",
                        graph.number ? "opset" : "graph");
    PTQ_NEW(source, reader->arena, 1, err);
    PTQ_TRY(read_imports(reader, file, source, err));
    model->source = source;
    model->description = describe(model, source->opset);
    PTQ_TRY_MEMORY(model->description, err);

    PTQ_TRY(ptq_graph_create(reader->arena, &model->graph, err));
    ptq_onnx_scope scope = {.reader = reader, .graph = model->graph};
    PTQ_TRY(ptq_onnx_read_graph(&scope, graph.bytes, err));
    PTQ_TRY(ptq_graph_link(model->graph, err));
    PTQ_TRY(ptq_onnx_sort(model->graph, &reader->scratch, err));
    PTQ_TRY(ptq_onnx_expand_layers(model->graph, err));
    PTQ_TRY(ptq_onnx_expand_codes(model->graph, source->opset, err));
    PTQ_TRY(ptq_onnx_upgrade(model->graph, source->opset, &reader->scratch, err));
    PTQ_TRY(ptq_graph_link(model->graph, err));
    ptq_onnx_advise(model->graph);
    return ptq_onnx_expand_blocks(model->graph, err);
}

ptq_status ptq_onnx_read(ptq_model *model, const char *signature, ptq_error *err)
{
    ptq_onnx_reader reader = {
        .model = model,
        .arena = &model->arena,
        .inlining_budget = model->files.items[0].size + PTQ_MOST_INLINED_BYTES,
    };

    if (signature)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "an ONNX model has no signatures, so none is called '%s'; leave it out",
                        signature);
    const ptq_status status = read_model(&reader, err);
    ptq_arena_free(&reader.scratch);
    /* Touching a record brings in the weights around it. */
    ptq_file_release(model->files.items[0]);
    return status;
}
